"""Find how one image maps onto another, from the corners that both show."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.floating[Any]]

_SCALES = 2 ** (-np.arange(5) / 4)  # a patch still matches at a tenth more or less
_CORNERS = 110  # at the largest scale
_GAUSSIAN = np.array([0.05449, 0.2442, 0.40262, 0.2442, 0.05449], np.float32)  # a deviation of 1
_OFFSETS = np.arange(-7, 8, 2)
_REPEATS = 0.93  # the correlation of two patches of a regular pattern
_MATCHES = 100
_TOLERANCE = 2.5  # pixels
_MAX_TURN = 0.35  # radians
_TRIALS = np.random.default_rng(0).random((2, 400))


class Keypoints(NamedTuple):
    places: NDArray[np.complex64]  # x + iy
    patches: Floats  # centred unit vectors, so that a product is a correlation


class Alignment(NamedTuple):
    matrix: Floats  # 3 x 2: (x, y, 1) in the first image, to (x, y) in the second
    places: NDArray[np.complex64]  # of the corners of the first that agree with it


def keypoints(image: Image.Image) -> Keypoints:
    """Return the corners at several scales, without those that a pattern repeats."""
    grey = image.convert("L").convert("F")
    places, patches = map(np.concatenate, zip(*(_corners(grey, s) for s in _SCALES), strict=True))
    one, other = np.divmod(np.flatnonzero(patches @ patches.T > _REPEATS), len(places))
    repeats = one[np.abs(places[one] - places[other]) > 8]
    is_distinct = np.bincount(repeats, minlength=len(places)) < 2
    return Keypoints(places[is_distinct], patches[is_distinct])


def align(first: Keypoints, second: Keypoints) -> Alignment | None:
    """Return the mapping that most corners agree on, by RANSAC. It may mirror the image."""
    if min(len(first.places), len(second.places)) < 3:
        return None
    side = len(_OFFSETS)
    mirrored = first.patches.reshape(-1, side, side)[..., ::-1].reshape(first.patches.shape)
    fits = [
        _consensus(first.places, first.patches, second),
        _consensus(-first.places.conj(), mirrored, second),
    ]
    ours, theirs = max(fits, key=lambda fit: len(fit[0]))
    if len(ours) < 3:
        return None
    source, target = first.places[ours], second.places[theirs]
    rows = np.column_stack([source.real, source.imag, np.ones(len(source))])
    matrix = np.linalg.lstsq(rows, np.column_stack([target.real, target.imag]))[0]
    return Alignment(matrix, source)


def _corners(grey: Image.Image, scale: float) -> tuple[NDArray[np.complex64], Floats]:
    """Return Shi and Tomasi's corners, with the patch around each."""
    size = max(round(grey.width * scale), 2), max(round(grey.height * scale), 2)
    padded = np.pad(np.asarray(grey.resize(size, Image.Resampling.BILINEAR)), 2, "symmetric")
    smooth = _over_windows(padded, lambda *five: sum(map(np.multiply, _GAUSSIAN, five)))[2:-2, 2:-2]
    across, down = np.zeros((2, *smooth.shape), np.float32)
    across[:, 1:-1], down[1:-1] = smooth[:, 2:] - smooth[:, :-2], smooth[2:] - smooth[:-2]
    xx, yy, xy = (
        _over_windows(product, lambda *five: reduce(np.add, five))
        for product in (across * across, down * down, across * down)
    )
    strength = (xx + yy - np.sqrt((xx - yy) ** 2 + 4 * xy**2)) / 100
    is_peak = strength == _over_windows(strength, lambda *five: reduce(np.maximum, five))
    is_peak &= strength > 1
    edge = _OFFSETS[-1]
    inner = is_peak[edge:-edge, edge:-edge]
    y, x = (each + edge for each in np.unravel_index(np.flatnonzero(inner), inner.shape))
    strongest = np.argsort(-strength[y, x], kind="stable")[: round(_CORNERS * scale)]
    y, x = y[strongest], x[strongest]
    around = (_OFFSETS[:, None] * size[0] + _OFFSETS).ravel()
    patches = smooth.take((y * size[0] + x)[:, None] + around)
    patches = patches - patches.mean(1, keepdims=True)
    patches /= np.linalg.norm(patches, axis=1, keepdims=True) + 1e-6
    places = (x + 0.5) * grey.width / size[0] + 1j * (y + 0.5) * grey.height / size[1]
    return places.astype(np.complex64), patches


def _over_windows(image: Floats, combine: Callable[..., Any]) -> Floats:
    """Apply a separable 5 x 5 filter. The two pixels at each edge get meaningless values.

    Shifts of the flattened image are several times as fast as SciPy's filters.
    """
    flat = image.ravel()
    for step in (1, image.shape[1]):
        length, filtered = max(len(flat) - 4 * step, 0), np.zeros_like(flat)
        filtered[2 * step :][:length] = combine(*(flat[n * step :][:length] for n in range(5)))
        flat = filtered
    return flat.reshape(image.shape)


def _consensus(places: Any, patches: Floats, other: Keypoints) -> tuple[Any, Any]:
    """Return the matches that one similarity transform explains, as positions on both sides."""
    correlations = patches @ other.patches.T
    best = correlations.argmax(1)
    highest = correlations[np.arange(len(best)), best]
    ours = np.flatnonzero(correlations.max(0)[best] == highest)
    ours = ours[np.argsort(-highest[ours], kind="stable")[:_MATCHES]]
    source, target = places[ours], other.places[best[ours]]
    one, two = (_TRIALS**2 * len(ours)).astype(int)  # the better matches are drawn more often
    with np.errstate(all="ignore"):
        factors = (target[one] - target[two]) / (source[one] - source[two])
    is_plausible = (np.abs(np.angle(factors)) < _MAX_TURN) & (np.abs(np.abs(factors) - 1.5) < 1.1)
    if not is_plausible.any():
        return ours[:0], ours[:0]
    one, factors = one[is_plausible, None], factors[is_plausible, None]
    agree = np.abs(target[one] + factors * (source - source[one]) - target) < _TOLERANCE
    inliers = agree[agree.sum(1).argmax()]
    rows = np.column_stack([source.real, source.imag, np.ones(len(source))])
    for _ in range(2):  # an affine fit takes in the rest, if the image was also stretched
        fitted = rows @ np.linalg.lstsq(rows[inliers], target[inliers])[0]
        inliers = inliers | (np.abs(fitted - target) < _TOLERANCE)
    return ours[inliers], best[ours[inliers]]
