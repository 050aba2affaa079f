"""The sample of rows that the rank, the accuracy and the map are estimated from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from latentry.dataset.index import IndexedRows
from latentry.dataset.vectors import Vectors
from latentry.support.arrow_ops import positions_in
from latentry.tfrecord.spans import Ints


@dataclass(frozen=True)
class Sample:
    rows: Ints
    ids: NDArray[Any]
    splits: NDArray[Any]
    labels: Ints  # -1 for an unlabelled row
    vectors: Vectors
    pixels: NDArray[np.uint8]  # low-resolution copies

    def __len__(self) -> int:
        return len(self.ids)


def sample_rows(source: IndexedRows, size: int) -> Ints:
    """Choose up to `size` rows of a set of latents.

    Rows are ordered by hash, so the first rows of a split are a random sample.
    """
    return shared_equally([source.split_rows(s) for s in source.release.metadata.splits], size)


def shared_equally(splits: Sequence[range | Ints], size: int) -> Ints:
    """Take the first rows of each split, `size` in all. Small splits are taken whole."""
    chosen: list[int] = []
    for done, rows in enumerate(sorted(splits, key=len)):
        chosen.extend(rows[: (size - len(chosen)) // (len(splits) - done)])
    return np.sort(np.array(chosen, np.int64))


def label_numbers(index: pa.Table) -> Ints:
    """Number the labels of index rows in the order of their names. An unlabelled row gets -1."""
    names = index["label"].drop_null().unique().sort()
    return np.asarray(positions_in(index["label"], names))


def centred(vectors: NDArray[Any]) -> Vectors:
    """Scale vectors into -1..1, so that squares cannot overflow, then subtract their mean."""
    scaled = vectors / np.float32(np.abs(vectors).max() or 1)
    return np.asarray(scaled - scaled.mean(0), np.float32)


def directions(vectors: NDArray[Any]) -> Vectors:
    """Centre and L2-normalise vectors, because many encoders' latents fall in a narrow cone."""
    offsets = centred(vectors)
    return np.asarray(offsets / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-20))
