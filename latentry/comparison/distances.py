"""The standard distances between two sets of vectors, as torch-fidelity defines them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.vectors import Vectors
from latentry.schemas.comparison import Estimate

NEIGHBOURHOOD = 3  # the k of precision and recall

_BLOCK_ROWS = 512

Doubles = NDArray[np.float64]


class Moments:
    """The mean and covariance of vectors that arrive in blocks."""

    def __init__(self, origin: Vectors) -> None:
        # Sums of squares cancel badly, unless they are taken around a point near the data.
        self._origin, width = origin.astype(np.float64), len(origin)
        self._count, self._sum, self._products = 0, np.zeros(width), np.zeros((width, width))

    def add(self, vectors: Vectors) -> None:
        offsets = vectors - self._origin
        self._count += len(offsets)
        self._sum += offsets.sum(0)
        self._products += offsets.T @ offsets

    @property
    def mean(self) -> Doubles:
        return self._origin + self._sum / self._count

    @property
    def covariance(self) -> Doubles:
        return (self._products - np.outer(self._sum, self._sum) / self._count) / (self._count - 1)


def frechet_distance(first: Moments, second: Moments) -> float:
    """Return the squared Fréchet distance between two Gaussians (Heusel et al., 2017)."""
    ours, theirs = first.covariance, second.covariance
    values, axes = np.linalg.eigh(ours)
    root = axes * np.sqrt(values.clip(0))
    # This has the eigenvalues of `ours @ theirs`, but is symmetric, so they stay real.
    overlap = np.sqrt(np.linalg.eigvalsh(root.T @ theirs @ root).clip(0)).sum()
    shift = np.square(first.mean - second.mean).sum()
    return max(float(shift + np.trace(ours) + np.trace(theirs) - 2 * overlap), 0)


def kernel_distance(first: Vectors, second: Vectors) -> Estimate:
    """Estimate the squared MMD under a cubic kernel, without bias (Bińkowski et al., 2018)."""
    within = [_kernel_means(each, each)[0] for each in (first, second)]
    across = _kernel_means(first, second)
    # How much more each row is like its own set than like the other.
    witnesses = [own - other for own, other in zip(within, across, strict=True)]
    value = sum(each.mean() for each in witnesses)
    half = 1.96 * np.sqrt(sum(4 * each.var(ddof=1) / len(each) for each in witnesses))
    return Estimate(value=value, low=value - half, high=value + half)


def precision_and_recall(reference: Vectors, other: Vectors) -> tuple[float, float]:
    """Return the share of each set within the other's k-NN balls (Kynkäänniemi et al., 2019)."""
    reference, other = reference - (centre := reference.mean(0)), other - centre
    reference_radii, other_radii = _squared_radii(reference), _squared_radii(other)
    is_precise, is_recalled = np.zeros(len(other), bool), np.zeros(len(reference), bool)
    for rows, distances in _squared_distances(other, reference):
        is_precise[rows] = (distances <= reference_radii).any(1)
        is_recalled |= (distances <= other_radii[rows, None]).any(0)
    return float(is_precise.mean()), float(is_recalled.mean())


def _kernel_means(first: Vectors, second: Vectors) -> tuple[Doubles, Doubles]:
    """Return the kernel's mean for each row of either set, without a row's value for itself."""
    by_row, by_column = np.zeros(len(first)), np.zeros(len(second))
    for rows, products in _products(first, second):
        kernel = products.astype(np.float64) / first.shape[1] + 1
        kernel *= np.square(kernel)
        if first is second:
            np.fill_diagonal(kernel[:, rows], 0)
        by_row[rows] = kernel.sum(1)
        by_column += kernel.sum(0)
    return by_row / (len(second) - (first is second)), by_column / (len(first) - (first is second))


def _squared_radii(vectors: Vectors) -> NDArray[Any]:
    radii = np.zeros(len(vectors), np.float32)
    for rows, distances in _squared_distances(vectors, vectors):
        radii[rows] = np.partition(distances, NEIGHBOURHOOD)[:, NEIGHBOURHOOD]  # 0 is the row
    return radii


def _squared_distances(first: Vectors, second: Vectors) -> Iterator[tuple[slice, Vectors]]:
    ours, theirs = (np.einsum("ij,ij->i", each, each) for each in (first, second))
    for rows, products in _products(first, second):
        yield rows, ours[rows, None] - 2 * products + theirs


def _products(first: Vectors, second: Vectors) -> Iterator[tuple[slice, Vectors]]:
    for start in range(0, len(first), _BLOCK_ROWS):
        yield (rows := slice(start, start + _BLOCK_ROWS)), first[rows] @ second.T
