"""Writes users' own data as a candidate set: one pass, in the order given."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import DataError
from latentry.ingest.infer import infer
from latentry.ingest.natives import size_of
from latentry.ingest.streams import Stream, in_terms_of
from latentry.schemas.features import DictOf, Feature, Schema, Tensor, Text, check_nesting
from latentry.schemas.release import Shard
from latentry.store.fs import Location
from latentry.tfrecord import shards
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.leaves import Column
from latentry.tfrecord.shred import plain, rows_of, shred
from latentry.tfrecord.spans import Strings, sizes_of
from latentry.tfrecord.tfds import shard_name
from latentry.tfrecord.values import MismatchError

SAMPLE_ROWS = 1000
SAMPLE_BYTES = 64_000_000


@dataclass
class Typed:
    """Splits whose schema is settled."""

    splits: dict[str, Iterator[Any]]
    schema: Schema
    declared: bool
    known: Feature | None = None
    sample: list[Any] = field(default_factory=list)


def with_schema(streams: Mapping[str, Stream], declared: Schema | None) -> Typed:
    if declared:
        return Typed(_agreeing(streams, declared), declared, True)
    rewound: dict[str, Stream] = {}
    sample: list[Any] = []
    known = next(iter(streams.values())).features
    for split, stream in streams.items():
        ahead, rows = _look_ahead(stream.batches)
        if not rows:
            raise _no_rows(split)
        rewound[split] = Stream(chain(ahead, stream.batches), stream.features)
        if stream.features is None or stream.features != known:
            sample += next(in_terms_of(known, Stream(iter([rows]), stream.features)))
    schema = Schema(features=check_nesting(infer(sample, known)))
    return Typed(_agreeing(rewound, schema), schema, False, known, sample)


def _agreeing(streams: Mapping[str, Stream], schema: Schema) -> dict[str, Iterator[Any]]:
    return {split: in_terms_of(schema.features, each) for split, each in streams.items()}


def write_splits(typed: Typed, name: str, directory: Location) -> tuple[list[Shard], pa.Table]:
    """Returns the shards and their index."""
    written: list[Shard] = []
    indexes = []
    for split, batches in typed.splits.items():
        ids: list[pa.Array] = []
        files = []
        for number, blocks in groupby(
            _by_shard(_records(typed, split, batches, ids)), lambda b: b[0]
        ):
            with (directory / f"{split}-{number}").scratch() as path:
                files.append(shards.write_records(path, (records for _, records in blocks)))
                (directory / f"{split}-{number}").adopt(path)
        if not files:
            raise _no_rows(split)
        for number, (file, rows) in enumerate(files):  # only now is their number known
            final = shard_name(name, split, number, len(files))
            (directory / f"{split}-{number}").rename(directory / final)
            written.append(Shard(name=final, split=split, rows=len(rows), **dict(file)))
        places = pa.concat_tables(rows for _, rows in files)
        names = [pa.repeat(shard.name, shard.rows) for shard in written[-len(files) :]]
        indexes.append(
            places.append_column("shard", pa.chunked_array(names))
            .append_column("split", pa.repeat(split, len(places)))
            .append_column("id", pa.chunked_array(ids))
        )
    return written, pa.concat_tables(indexes)


def _no_rows(split: str) -> DataError:
    return DataError(f"The split {split} has no rows. If it is a generator, it may be used up.")


def _look_ahead(batches: Iterator[Any]) -> tuple[list[Any], list[Any]]:
    ahead: list[Any] = []
    rows: list[Any] = []
    size = 0
    while (
        len(rows) < SAMPLE_ROWS
        and size < SAMPLE_BYTES
        and (batch := next(batches, None)) is not None
    ):
        ahead.append(batch)
        rows += rows_of(batch[: SAMPLE_ROWS - len(rows)])
        size += size_of(plain(batch))
    return ahead, rows


def _records(
    typed: Typed, split: str, batches: Iterator[Any], ids: list[pa.Array]
) -> Iterator[Strings]:
    codec, start = Codec(typed.schema), 0
    for batch in batches:
        try:
            columns = shred(typed.schema, batch, rounding=typed.declared)
        except MismatchError as error:
            where = f"Row {start + error.position}" + f" of {split}" * (len(typed.splits) > 1)
            row = rows_of(batch[error.position : error.position + 1])
            raise DataError(f"{where}{_complaint(typed, error, row)}") from None
        ids.append(_ids(typed.schema, columns, len(batch)))
        start += len(batch)
        yield codec.encode_columns(columns)


def _by_shard(blocks: Iterator[Strings]) -> Iterator[tuple[int, Strings]]:
    """Cuts between the same two records however the input was batched."""
    number = size = 0
    for records in blocks:
        while len(records):
            if size >= shards.SHARD_BYTES:
                number, size = number + 1, 0
            ends = size + np.cumsum(sizes_of(records))
            count = min(int(np.searchsorted(ends, shards.SHARD_BYTES)) + 1, len(records))
            yield number, records[:count]
            size, records = int(ends[count - 1]), records[count:]


def _ids(schema: Schema, columns: Mapping[str, Column], rows: int) -> pa.Array:
    """A column `id` of text or integers makes `get` work."""
    feature = schema.columns.get("id")
    if feature == Text():
        return pa.array(columns["id"].values.tolist(), pa.binary()).cast(pa.string())
    if isinstance(feature, Tensor) and "int" in feature.dtype and not feature.shape:
        return pa.array(columns["id"].values).cast(pa.string())
    return pa.nulls(rows, pa.string())


def _complaint(typed: Typed, error: MismatchError, row: list[Any]) -> str:
    expected = error.expected
    if isinstance(expected, DictOf):
        expected = f"the fields {', '.join(expected.fields)}"
    field_ = f", field {error.key}" if error.key else ""
    complaint = f"{field_}: expected {expected!s:.300}, found {error.found}."
    if typed.declared:
        return f"{complaint} Nothing was saved."
    wider = typed.schema.model_copy(update={"features": infer([*typed.sample, *row], typed.known)})
    advice = "Mend the row, or change" if wider == typed.schema else "To take it too, declare"
    return (
        f"{complaint} The schema was inferred from the first rows. {advice} it, with the classes "
        f"of latentry.schemas:\n  schema={wider!r}"
    )
