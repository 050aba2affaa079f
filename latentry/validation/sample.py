"""The sample of rows that quadratic-time measurements use, and its nearest neighbours."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.images.decode import Pixels
from latentry.tfrecord.spans import Ints

Vectors = NDArray[np.float32]

NEIGHBOURS = 10


@dataclass(frozen=True)
class Sample:
    ids: NDArray[Any]
    splits: NDArray[Any]
    images: NDArray[Any]  # digests
    labels: Ints  # -1 for an unlabelled row
    names: tuple[str, ...]  # class names
    vectors: Vectors
    pixels: Pixels  # low-resolution copies

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def directions(self) -> Vectors:
        return directions(self.vectors)

    @cached_property
    def neighbours(self) -> Ints:
        return nearest_neighbours(self.directions)


def centred(vectors: NDArray[Any]) -> Vectors:
    """Scale vectors into -1..1, so that squares cannot overflow, then subtract their mean."""
    scaled = vectors / np.float32(np.abs(vectors).max() or 1)
    return np.asarray(scaled - scaled.mean(0), np.float32)


def directions(vectors: NDArray[Any]) -> Vectors:
    """Centre and L2-normalise vectors, because many encoders' latents fall in a narrow cone."""
    offsets = centred(vectors)
    return np.asarray(offsets / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-20))


def nearest_neighbours(unit_vectors: Vectors) -> Ints:
    """Return the `NEIGHBOURS` closest other rows for each row, nearest first."""
    from sklearn.neighbors import NearestNeighbors  # slow to import, and not needed by `save`

    if not (count := min(NEIGHBOURS, len(unit_vectors) - 1)):
        return np.empty((1, 0), np.int64)
    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(unit_vectors)
    return np.asarray(search.kneighbors(return_distance=False))
