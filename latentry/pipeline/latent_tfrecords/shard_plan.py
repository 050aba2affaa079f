"""Divide a set's rows into shards. With `shards: append`, keep those of the last release."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from latentry.dataset.index import IndexedRows
from latentry.dataset.index_files import TEXT
from latentry.errors import DamagedError
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet, latent_bytes
from latentry.schemas.features import Nullable, Schema
from latentry.schemas.release import ReleaseMetadata
from latentry.store.releases import Release
from latentry.store.verification import changed_files
from latentry.store.versions import renumbered
from latentry.support.arrow_ops import differs, filter_rows, positions_in, take_rows, tally
from latentry.support.messages import byte_size, counted
from latentry.support.progress import log
from latentry.tfrecord import shards
from latentry.tfrecord.spans import Ints
from latentry.tfrecord.tfds import shard_name

MAX_SMALL_SHARDS = 8  # in a split. A small shard is under half the usual size
LARGE_REWRITE_BYTES = 10**9

_SMALL_CHANGE = 0.1
_IN_A_RECORD = ["id", "split", "image", "label", "metadata_crc", TEXT]


class PlannedShard(NamedTuple):
    name: str
    split: str
    rows: int
    kept: int | None  # its number in the previous release, unless it has to be written


class ShardPlan(NamedTuple):
    shards: list[PlannedShard]
    rows: pa.Table  # those of the shards to write, in their order


def plan_shards(
    latents: LatentSet, rows: pa.Table, schema: Schema, previous: Release | None
) -> ShardPlan:
    """Plan the shards of the rows, which are sorted by split and then by hash.

    In each split, the shards that are kept come first.
    """
    per_shard, sizes = shards.SHARD_BYTES / latent_bytes(latents), tally(rows["split"])
    intact = {}
    if previous and latents.spec.shards == "append":
        intact = _intact_shards(latents, rows, schema, previous)
    planned, to_write = [], np.ones(len(rows), bool)
    for split, count in sizes.items():
        own = {n: len(intact[n]) for n in intact if rows["split"][intact[n][0]].as_py() == split}
        kept = _worth_keeping(own, count - sum(own.values()), per_shard)
        for number in kept:
            to_write[intact[number]] = False
        new = _equal_parts(count - sum(kept.values()), per_shard)
        parts = [*((size, n) for n, size in kept.items()), *((size, None) for size in new)]
        planned += [
            PlannedShard(shard_name(latents.name, split, number, len(parts)), split, *part)
            for number, part in enumerate(parts)
        ]
    return ShardPlan(planned, filter_rows(rows, to_write))


def explain_rewrite(
    latents: LatentSet, rows: pa.Table, written: ReleaseMetadata, previous: Release | None
) -> None:
    """Say why a set with the same latents as its last release was written whole."""
    if not previous or previous.metadata.fingerprint.key != latents.key.digest:
        return
    if written.appends:
        if reason := _other_encoding(written.record_schema, previous.metadata):
            log.warning(f"No shard is shared with {previous.metadata.ref}, because {reason}.")
    elif written.size > LARGE_REWRITE_BYTES and not previous.metadata.appends:
        _suggest_append(latents, rows, written, previous)


def _suggest_append(
    latents: LatentSet, rows: pa.Table, written: ReleaseMetadata, previous: Release
) -> None:
    unchanged = int((_same_rows(latents, rows, written.record_schema, previous) >= 0).sum())
    if (changed := max(len(rows), previous.metadata.rows) - unchanged) <= _SMALL_CHANGE * len(rows):
        log.warning(
            f"All {byte_size(written.size)} of {latents.name} were written again for a change to "
            f"{counted(changed, 'row')}. With shards: append (--shards append), a release shares "
            "its unchanged shards with the one before it."
        )


def _intact_shards(
    latents: LatentSet, rows: pa.Table, schema: Schema, previous: Release
) -> dict[int, Ints]:
    """Return the positions in `rows` of each earlier shard whose file and rows are unchanged."""
    edges = IndexedRows(previous).shard_edges
    by_shard = np.split(_same_rows(latents, rows, schema, previous), edges[1:-1])
    same = {n: positions for n, positions in enumerate(by_shard) if positions.min() >= 0}
    names = {previous.metadata.shards[number].name: number for number in same}
    for name in changed_files(latents.store, previous, names):
        del same[names[name]]
    return same


def _same_rows(latents: LatentSet, rows: pa.Table, schema: Schema, previous: Release) -> Ints:
    """Return where each earlier row is in `rows`, or -1 unless its record would be the same."""
    with suppress(DamagedError):  # a damaged release must not block its replacement
        is_comparable = previous.metadata.fingerprint.key == latents.key.digest
        if is_comparable and not _other_encoding(schema, previous.metadata):
            before = IndexedRows(previous).columns(_IN_A_RECORD)
            positions: Ints = positions_in(before["id"], rows["id"])
            now = take_rows(rows.select(before.drop_columns("id").column_names), positions)
            for name in now.column_names:
                positions[differs(before[name], now[name])] = -1
            return positions
    return np.full(previous.metadata.rows, -1)


def _other_encoding(schema: Schema, earlier: ReleaseMetadata) -> str | None:
    """Return why an unchanged image's record would differ. Appending a class is harmless."""
    before, now = earlier.record_schema.columns, schema.columns
    for name in {**before, **now}:
        if name not in before or name not in now:
            return f"the column {name} was {'added' if name in now else 'removed'}"
        if name != "label" and before[name] != now[name]:
            gaps = [isinstance(column, Nullable) for column in (before[name], now[name])]
            change = f"{'now has' if gaps[1] else 'no longer has'} missing values"
            return f"the column {name} {change if gaps[0] != gaps[1] else 'has another type'}"
    if renumbered(earlier.classes, getattr(now.get("label"), "names", ()), {}):
        return "the classes were renumbered or renamed"
    return None


def _worth_keeping(sizes: dict[int, int], new_rows: int, per_shard: float) -> dict[int, int]:
    """Return the shards to keep. If too many are small, some are merged with the new rows.

    Only shards of a similar size are merged, so a row is rewritten a logarithmic number of times.
    """
    small = sorted((n for n in sizes if sizes[n] < per_shard / 2), key=sizes.__getitem__)
    kept = dict(sizes)
    if new_rows and len(small) >= MAX_SMALL_SHARDS:
        for place, number in enumerate(small):
            if place and sizes[number] > 2 * new_rows:
                break
            new_rows += kept.pop(number)
    return kept


def _equal_parts(rows: int, per_shard: float) -> Iterator[int]:
    total = min(math.ceil(rows / per_shard), rows)
    return (rows * (n + 1) // total - rows * n // total for n in range(total))
