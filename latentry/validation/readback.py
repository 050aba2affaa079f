"""Read every row of a set back once, and collect what the checks and findings need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import latent_tensors, stored_tensors
from latentry.dataset.vectors import summary_vectors
from latentry.errors import DamagedError
from latentry.schemas.latent_key import (
    BUCKET,
    ORIGINAL_SIZE,
    TEXT_EMBEDDING,
    TEXT_POOLED,
    TEXT_TRUNCATED,
)
from latentry.schemas.release import ColumnStats
from latentry.support.progress import bar
from latentry.support.threads import cores, thread_map
from latentry.tfrecord.leaves import Column, Leaf
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.spans import Ints, sum_by
from latentry.validation.sample import sample_rows
from latentry.validation.statistics import Moments, as_floats


@dataclass
class ReadBack:
    rows: int = 0
    damage: str | None = None
    misplaced: list[str] = field(default_factory=list)  # ids whose record has another id
    not_finite: list[str] = field(default_factory=list)
    spread: float = 0.0  # the largest relative difference between any finite latent and the first
    stats: dict[str, ColumnStats] = field(default_factory=dict)
    small: dict[str, NDArray[Any]] = field(default_factory=dict)  # whole columns, for the report
    sample: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    vectors: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 0), np.float32))


def read_back(source: IndexedRows, sample_size: int, axes: Mapping[str, int]) -> ReadBack:
    """Read and measure all rows. `axes` has the channel axes that are not last, by leaf key."""
    reader = _Reader(source, sample_size, axes)
    metadata = source.release.metadata
    step = block_rows(metadata.size / metadata.rows)
    split_rows = {split: source.split_rows(split) for split in metadata.splits}
    blocks = (
        (split, np.arange(start, min(start + step, rows.stop)))
        for split, rows in split_rows.items()
        for start in rows[::step]
    )
    try:
        with bar("Validating", metadata.rows if reader.is_encoded else 0) as advance:
            for block in thread_map(lambda task: reader.read(*task), blocks, min(cores(), 4)):
                reader.add(block)
                advance(len(block.rows))
    except DamagedError as error:
        reader.readback.damage = str(error)
    return reader.result()


class _Block(NamedTuple):
    rows: Ints
    moments: dict[str, Moments]
    ids: Column | None
    latents: list[NDArray[Any]]  # in one shape
    finite: NDArray[np.bool_]
    small: dict[str, NDArray[Any]]


class _Reader:
    def __init__(self, source: IndexedRows, sample_size: int, axes: Mapping[str, int]) -> None:
        metadata = source.release.metadata
        self.source, self.readback = source, ReadBack()
        self.is_encoded = metadata.lineage.images is not None
        self.measured = "train" if "train" in metadata.splits else next(iter(metadata.splits))
        self.tensors = {t.leaves[0].key: t for t in stored_tensors(metadata, axes).values()}
        self.moments = {
            leaf.key: Moments(self._channels(leaf)) for leaf in source.codec.leaves if leaf.channels
        }
        self.latents = latent_tensors(metadata) if self.is_encoded else []
        encoded = ["latent", *([TEXT_EMBEDDING, TEXT_POOLED] if metadata.lineage.text else [])]
        columns = [name for name in encoded if name in metadata.record_schema.columns]
        self.encoded = source.codec.leaves_for(columns if self.is_encoded else [])
        small = [BUCKET, ORIGINAL_SIZE] if metadata.lineage.buckets else []
        small += [TEXT_TRUNCATED] if metadata.lineage.text else []
        self.small: dict[str, list[NDArray[Any]]] = {name: [] for name in small if self.is_encoded}
        self.first: list[NDArray[Any]] = []
        self.vectors: list[NDArray[np.float32]] = []
        if self.is_encoded:
            self.readback.sample = sample_rows(source, sample_size)

    def _channels(self, leaf: Leaf) -> int:
        tensor = self.tensors.get(leaf.key)
        return tensor.channels if tensor and (tensor.varies or tensor.axis < -1) else leaf.channels

    def read(self, split: str, rows: Ints) -> _Block:
        """Read and measure a block of rows. Unlike `add`, this is thread-safe."""
        columns = self.source.read(rows, self.source.codec.leaves)
        by_channel = {key: t.by_channel(t.rows(columns)) for key, t in self.tensors.items()}
        floats = {key: as_floats(by_channel.get(key, columns[key].values)) for key in self.moments}
        moments = {key: Moments(len(total.mean)) for key, total in self.moments.items()}
        for key, values in floats.items():
            if split == self.measured:
                moments[key].add(values)
            else:
                moments[key].not_finite = int(np.count_nonzero(~np.isfinite(values)))
        latents = [as_floats(each.comparable(each.rows(columns))) for each in self.latents]
        finite = np.ones(len(rows), bool)
        for leaf in self.encoded:
            if leaf.channels and moments[leaf.key].not_finite:
                finite &= _finite_rows(columns[leaf.key])
        small = {name: columns[name].values.copy() for name in self.small}
        return _Block(rows, moments, columns.get("id"), latents, finite, small)

    def add(self, block: _Block) -> None:
        for key, moments in block.moments.items():
            self.moments[key].include(moments)
        if block.latents and block.ids:
            with np.errstate(all="ignore"):
                self._add_latents(block, block.ids)
        for name, values in block.small.items():
            self.small[name].append(values)
        self.readback.rows += len(block.rows)

    def result(self) -> ReadBack:
        for key, moments in self.moments.items():
            axis = self.tensors[key].axis if key in self.tensors else -1
            self.readback.stats[key] = moments.result(self.measured, axis)
        if not self.readback.damage:
            self.readback.small = {name: np.concatenate(x) for name, x in self.small.items()}
        if self.vectors:
            self.readback.vectors = np.concatenate(self.vectors)
        return self.readback

    def _add_latents(self, block: _Block, stored_ids: Column) -> None:
        rows, latents, finite = block.rows, block.latents, block.finite
        ids = np.array(self.source.table["id"].slice(rows[0], len(rows)).to_pylist(), object)
        self.readback.misplaced += ids[ids != stored_ids.values].tolist()
        flat = [values.reshape(len(rows), -1) for values in latents]
        self.readback.not_finite += ids[~finite].tolist()
        if finite.any() and self.readback.spread <= 1e-2:  # stop once the latents clearly differ
            flat = [values[finite] for values in flat]
            self.first = self.first or [values[0].copy() for values in flat]
            for values, first in zip(flat, self.first, strict=True):
                scale = max(float(np.abs(first).max()), 1e-30)
                difference = float(np.abs(values - first).max()) / scale
                self.readback.spread = max(self.readback.spread, difference)
        if (sampled := np.isin(rows, self.readback.sample)).any():
            self.vectors.append(summary_vectors([values[sampled] for values in latents]))


def _finite_rows(column: Column) -> NDArray[np.bool_]:
    faults = ~np.isfinite(as_floats(column.values)).reshape(len(column.values), -1).all(1)
    return np.asarray((sum_by(faults, column.lengths[0]) if column.lengths else faults) == 0)
