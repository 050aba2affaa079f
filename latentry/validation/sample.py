"""The rows that all quadratic work is done on, and their nearest neighbours."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.images.decode import Pixels
from latentry.tfrecord.spans import Ints

Vectors = NDArray[np.float32]

NEIGHBOURS = 10

_QUERIES_AT_ONCE = 512


@dataclass(frozen=True)
class Sample:
    ids: NDArray[Any]
    splits: NDArray[Any]
    images: NDArray[Any]  # digests
    labels: Ints  # -1 where there is none
    names: tuple[str, ...]
    vectors: Vectors
    pixels: Pixels  # small

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def directions(self) -> Vectors:
        return directions(self.vectors)

    @cached_property
    def neighbours(self) -> Ints:
        return nearest(self.directions, None, NEIGHBOURS)[0]


def centred(vectors: NDArray[Any]) -> Vectors:
    """And scaled into -1..1, so that no square overflows."""
    scaled = vectors / np.float32(np.abs(vectors).max() or 1)
    return np.asarray(scaled - scaled.mean(0), np.float32)


def directions(vectors: NDArray[Any]) -> Vectors:
    """Centred first: many encoders put all their latents in one narrow cone."""
    offsets = centred(vectors)
    return np.asarray(offsets / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-20))


def nearest(keys: Vectors, queries: Vectors | None, count: int) -> tuple[Ints, Vectors]:
    """The best keys for each query by dot product, and those. Without queries, the other keys."""
    asking = keys if queries is None else queries
    count = min(count, len(keys) - (queries is None))
    indices, scores = [], []
    for start in range(0, len(asking), _QUERIES_AT_ONCE):
        products = asking[start : start + _QUERIES_AT_ONCE] @ keys.T
        if queries is None:
            np.fill_diagonal(products[:, start:], -np.inf)
        best = np.argpartition(-products, max(count - 1, 0), axis=1)[:, :count]
        order = np.argsort(-np.take_along_axis(products, best, 1), axis=1, kind="stable")
        indices.append(np.take_along_axis(best, order, 1))
        scores.append(np.take_along_axis(products, indices[-1], 1))
    return np.concatenate(indices), np.concatenate(scores)
