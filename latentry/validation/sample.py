"""The sample of rows that the rank, the accuracy and the map are estimated from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from latentry.dataset.index_files import HASH
from latentry.dataset.vectors import Vectors
from latentry.support.arrow_ops import positions_in, tally, to_numpy
from latentry.tfrecord.spans import Ints


@dataclass(frozen=True)
class Sample:
    rows: Ints
    ids: NDArray[Any]
    splits: NDArray[Any]
    labels: Ints  # -1 for an unlabelled row
    vectors: Vectors
    pixels: NDArray[np.uint8]  # low-resolution copies
    groups: Ints | None = None

    def __len__(self) -> int:
        return len(self.ids)


def sample_rows(index: pa.Table, size: int) -> Ints:
    """Choose up to `size` rows of an index, and return them by split and then by hash.

    They are those with the lowest hashes, so the order of the shards makes no difference.
    """
    has_hashes = HASH in index.column_names  # an index without them is in their order
    hashes = to_numpy(index[HASH]) if has_hashes else np.arange(len(index))
    sizes, splits = list(tally(index["split"]).values()), []
    for start, count in zip(np.cumsum([0, *sizes]), sizes, strict=False):
        own = hashes[start : start + count]
        lowest = np.argpartition(own, size)[:size] if size < count else np.arange(count)
        splits.append(start + lowest[np.argsort(own[lowest])])
    return shared_equally(splits, size)


def shared_equally(splits: Sequence[Ints], size: int) -> Ints:
    """Take the first rows of each split, `size` in all. Small splits are taken whole."""
    counts: dict[int, int] = {}
    for number in sorted(range(len(splits)), key=lambda number: len(splits[number])):
        share = (size - sum(counts.values())) // (len(splits) - len(counts))
        counts[number] = min(share, len(splits[number]))
    return np.concatenate([rows[: counts[number]] for number, rows in enumerate(splits)])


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
