"""Read every row of a set back once, and collect what the checks and findings need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.index import IndexedRows
from latentry.dataset.vectors import summary_vectors
from latentry.errors import DamagedError
from latentry.schemas.release import ColumnStats
from latentry.support.progress import bar
from latentry.support.threads import cores, thread_map
from latentry.tfrecord.leaves import Column
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.spans import Ints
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
    latents: list[NDArray[Any]]


class _Reader:
    def __init__(self, source: IndexedRows, sample_size: int, axes: Mapping[str, int]) -> None:
        metadata = source.release.metadata
        self.source, self.readback = source, ReadBack()
        self.is_encoded = metadata.lineage.images is not None
        self.measured = "train" if "train" in metadata.splits else next(iter(metadata.splits))
        self.axes = axes
        self.moments = {
            leaf.key: Moments(
                leaf.shape[self.axes[leaf.key]] if leaf.key in self.axes else leaf.channels
            )
            for leaf in source.codec.leaves
            if leaf.channels
        }
        self.first: list[NDArray[Any]] = []
        self.vectors: list[NDArray[np.float32]] = []
        if self.is_encoded:
            self.readback.sample = sample_rows(source, sample_size)

    def read(self, split: str, rows: Ints) -> _Block:
        """Read and measure a block of rows. Unlike `add`, this is thread-safe."""
        columns = self.source.read(rows, self.source.codec.leaves)
        floats = {
            key: as_floats(np.moveaxis(columns[key].values, self.axes.get(key, -1), -1))
            for key in self.moments
        }
        moments = {key: Moments(len(total.mean)) for key, total in self.moments.items()}
        for key, values in floats.items():
            if split == self.measured:
                moments[key].add(values)
            else:
                moments[key].not_finite = int(np.count_nonzero(~np.isfinite(values)))
        leaves = self.source.codec.leaves_for(["latent"] if self.is_encoded else [])
        return _Block(rows, moments, columns.get("id"), [floats[leaf.key] for leaf in leaves])

    def add(self, block: _Block) -> None:
        for key, moments in block.moments.items():
            self.moments[key].include(moments)
        if block.latents and block.ids:
            with np.errstate(all="ignore"):
                self._add_latents(block.rows, block.ids, block.latents)
        self.readback.rows += len(block.rows)

    def result(self) -> ReadBack:
        for key, moments in self.moments.items():
            self.readback.stats[key] = moments.result(self.measured, self.axes.get(key, -1))
        if self.vectors:
            self.readback.vectors = np.concatenate(self.vectors)
        return self.readback

    def _add_latents(self, rows: Ints, stored_ids: Column, latents: list[NDArray[Any]]) -> None:
        ids = np.array(self.source.table["id"].slice(rows[0], len(rows)).to_pylist(), object)
        self.readback.misplaced += ids[ids != stored_ids.values].tolist()
        flat = [values.reshape(len(rows), -1) for values in latents]
        finite = np.all([np.isfinite(values).all(axis=1) for values in flat], axis=0)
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
