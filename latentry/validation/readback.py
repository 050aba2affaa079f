"""Read an encoded set back, shard by shard, and collect what the checks and findings need."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import ConfigDict

from latentry.compute.local import Compute
from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import latent_tensors
from latentry.errors import DamagedError
from latentry.schemas.base import Model, Stored
from latentry.schemas.latent_key import (
    BUCKET,
    ORIGINAL_SIZE,
    TEXT_EMBEDDING,
    TEXT_POOLED,
    TEXT_TRUNCATED,
)
from latentry.schemas.release import ColumnStats, ReleaseMetadata, Shard
from latentry.store.documents import parse_stored
from latentry.store.fs import locate
from latentry.support.progress import Advance, bar
from latentry.support.threads import cores, thread_map
from latentry.tfrecord.leaves import Column
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.spans import Ints, sum_by
from latentry.validation.statistics import Axes, ColumnMoments, Moments, as_floats


@dataclass
class ReadBack:
    rows: int = 0
    reused: int = 0  # of the rows, those in shards that an earlier run read
    damage: str | None = None
    misplaced: list[str] = field(default_factory=list)  # ids whose record has another id
    not_finite: list[str] = field(default_factory=list)
    spread: float = 0.0  # the largest relative difference between two finite latents of a shard
    stats: dict[str, ColumnStats] = field(default_factory=dict)
    small: dict[str, NDArray[Any]] = field(default_factory=dict)  # whole columns, for the report


class ShardSummary(Stored):
    """One shard's part of a `ReadBack`."""

    document_kind = "cache"
    model_config = ConfigDict(ser_json_inf_nan="constants")

    rows: int
    damage: str | None
    misplaced: list[str]
    not_finite: list[str]
    spread: float
    moments: dict[str, dict[str, Any]]
    small: dict[str, list[Any]]


class _Task(Model):
    number: int
    shard: Shard
    url: str
    is_measured: bool


def summarize(
    compute: Compute, source: IndexedRows, shards: Sequence[int], axes: Axes
) -> dict[int, ShardSummary]:
    """Read and measure these shards, with a task for each."""
    metadata = source.release.metadata
    index = source.table.select(["id", "offset", "length", "crc"])
    measured = measured_split(metadata.splits)

    def part(number: int) -> pa.Table:
        shard, url = metadata.shards[number], source.files[number].url
        task = _Task(number=number, shard=shard, url=url, is_measured=shard.split == measured)
        rows = index.slice(source.shard_edges[number], shard.rows)
        return rows.replace_schema_metadata({"task": task.model_dump_json()})

    # Every task carries the context, so it must not grow with the number of shards.
    context = metadata.model_copy(update={"shards": (), "files": {}, "release_notes": {}}), axes
    total = sum(metadata.shards[number].rows for number in shards)
    with bar("Validating", total) as advance:
        results = list(compute.map(_summarize_shard, context, map(part, shards), advance))
    return {
        result["number"][0].as_py(): parse_stored(ShardSummary, result["json"][0].as_py(), "a task")
        for result in results
    }


def combine(metadata: ReleaseMetadata, shards: Mapping[int, ShardSummary], axes: Axes) -> ReadBack:
    summaries = [shards[number] for number in sorted(shards)]
    readback = ReadBack(
        rows=sum(part.rows for part in summaries),
        damage=next((part.damage for part in summaries if part.damage), None),
        misplaced=[id_ for part in summaries for id_ in part.misplaced],
        not_finite=[id_ for part in summaries for id_ in part.not_finite],
        spread=max(part.spread for part in summaries),
    )
    totals = ColumnMoments(metadata, axes)
    for summary in summaries:
        totals.include(
            {key: Moments.from_fields(fields) for key, fields in summary.moments.items()}
        )
    readback.stats = totals.results(measured_split(metadata.splits))
    for name in () if readback.damage else summaries[0].small:
        readback.small[name] = np.concatenate([part.small[name] for part in summaries])
    return readback


def measured_split(splits: Collection[str]) -> str:
    """Return the split that statistics are taken from."""
    return "train" if "train" in splits else next(iter(splits))


def relative_spread(rows: NDArray[Any], first: NDArray[Any]) -> float:
    """Return the largest difference between the rows and `first`, as a share of its size."""
    with np.errstate(all="ignore"):
        return float(np.abs(rows - first).max()) / max(float(np.abs(first).max()), 1e-30)


def _summarize_shard(
    context: tuple[ReleaseMetadata, Axes], index: pa.Table, advance: Advance
) -> pa.Table:
    (metadata, axes), task = context, _Task.model_validate_json(index.schema.metadata[b"task"])
    shard, damage = task.shard, None
    reader = _Reader(
        IndexedRows.of_shard(metadata, shard, locate(task.url), index), task.is_measured, axes
    )
    step = block_rows(shard.size / shard.rows)
    blocks = (
        np.arange(start, min(start + step, shard.rows)) for start in range(0, shard.rows, step)
    )
    try:
        for block in thread_map(reader.read, blocks, min(cores(), 4)):
            reader.add(block)
            advance(len(block.rows))
    except DamagedError as error:
        damage = str(error)
    return pa.table({"number": [task.number], "json": [reader.summary(damage).model_dump_json()]})


class _Block(NamedTuple):
    rows: Ints
    moments: dict[str, Moments]
    ids: NDArray[Any]  # as the records have them
    latents: list[NDArray[Any]]  # one array for each output, with rows of equal shape
    finite: NDArray[np.bool_]
    small: dict[str, NDArray[Any]]


class _Reader:
    """Reads the blocks of one shard, and adds them up to its summary."""

    def __init__(self, source: IndexedRows, is_measured: bool, axes: Axes) -> None:
        metadata = source.release.metadata
        self.source, self.is_measured, self.readback = source, is_measured, ReadBack()
        self.totals = ColumnMoments(metadata, axes)
        self.latents = latent_tensors(metadata)
        encoded = ["latent", *([TEXT_EMBEDDING, TEXT_POOLED] if metadata.lineage.text else [])]
        columns = [name for name in encoded if name in metadata.record_schema.columns]
        self.encoded = source.codec.leaves_for(columns)
        small = [BUCKET, ORIGINAL_SIZE] if metadata.lineage.buckets else []
        small += [TEXT_TRUNCATED] if metadata.lineage.text else []
        self.small: dict[str, list[Any]] = {name: [] for name in small}
        self.first: list[NDArray[Any]] = []

    def read(self, rows: Ints) -> _Block:
        """Read and measure a block of rows. Unlike `add`, this is thread-safe."""
        columns = self.source.read(rows, self.source.codec.leaves)
        moments = self.totals.measure(columns, self.is_measured)
        latents = [as_floats(tensor.comparable(tensor.rows(columns))) for tensor in self.latents]
        finite = np.ones(len(rows), bool)
        for leaf in self.encoded:
            if leaf.channels and moments[leaf.key].not_finite:
                finite &= _finite_rows(columns[leaf.key])
        small = {name: columns[name].values.copy() for name in self.small}
        return _Block(rows, moments, columns["id"].values, latents, finite, small)

    def add(self, block: _Block) -> None:
        self.totals.include(block.moments)
        rows, finite = block.rows, block.finite
        ids = np.array(self.source.table["id"].slice(rows[0], len(rows)).to_pylist(), object)
        self.readback.rows += len(rows)
        self.readback.misplaced += ids[ids != block.ids].tolist()
        self.readback.not_finite += ids[~finite].tolist()
        for name, values in block.small.items():
            self.small[name] += values.tolist()
        if finite.any() and self.readback.spread <= 1e-2:  # stop once the latents clearly differ
            flat = [values.reshape(len(rows), -1)[finite] for values in block.latents]
            self.first = self.first or [values[0].copy() for values in flat]
            for values, first in zip(flat, self.first, strict=True):
                self.readback.spread = max(self.readback.spread, relative_spread(values, first))

    def summary(self, damage: str | None) -> ShardSummary:
        moments = {key: moments.fields() for key, moments in self.totals.moments.items()}
        return ShardSummary(
            **vars(self.readback) | {"damage": damage, "moments": moments, "small": self.small}
        )


def _finite_rows(column: Column) -> NDArray[np.bool_]:
    faults = ~np.isfinite(as_floats(column.values)).reshape(len(column.values), -1).all(1)
    return np.asarray((sum_by(faults, column.lengths[0]) if column.lengths else faults) == 0)
