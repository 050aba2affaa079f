"""Write the data passed to `save` as shards, in one pass and in the order given."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import DataError
from latentry.ingest.infer import infer
from latentry.ingest.natives import size_of
from latentry.ingest.streams import Stream, align_labels
from latentry.schemas.features import DictOf, Feature, Schema, Tensor, Text, check_nesting
from latentry.schemas.release import Shard
from latentry.store.fs import Disk, Location
from latentry.tfrecord import shards
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.leaves import Column
from latentry.tfrecord.shred import plain, rows_of, shred
from latentry.tfrecord.spans import Strings, sizes_of
from latentry.tfrecord.tfds import shard_name
from latentry.tfrecord.values import MismatchError

_SAMPLE_ROWS = 1000
_SAMPLE_BYTES = 64_000_000

Measure = Callable[[str, Mapping[str, Column]], None]  # is given each block, with its split


@dataclass
class TypedSplits:
    """The splits to write, with their final schema.

    If the schema was inferred, `known` (the input's own types) and `sample` are what it was
    inferred from. They are kept so that an error can suggest a wider schema.
    """

    splits: Mapping[str, Stream]
    schema: Schema
    declared: bool
    known: Feature | None = None
    sample: list[Any] = field(default_factory=list)


def with_schema(streams: Mapping[str, Stream], declared: Schema | None) -> TypedSplits:
    """Use the declared schema, or infer one from the first rows of every split."""
    if declared:
        return TypedSplits(streams, declared, True)
    rewound: dict[str, Stream] = {}
    sample: list[Any] = []
    known = next(iter(streams.values())).features
    for split, stream in streams.items():
        consumed, rows = _look_ahead(stream.batches)
        if not rows:
            raise _empty_split_error(split)
        rewound[split] = Stream(chain(consumed, stream.batches), stream.features)
        if stream.features is None or stream.features != known:
            sample += next(align_labels(known, Stream(iter([rows]), stream.features)))
    schema = Schema(features=check_nesting(infer(sample, known)))
    return TypedSplits(rewound, schema, False, known, sample)


def write_splits(
    typed: TypedSplits, name: str, directory: Location, measure: Measure
) -> tuple[list[Shard], pa.Table]:
    """Write every split to `directory`, and return the shards and the index of their rows."""
    written: list[Shard] = []
    indexes = []
    for split in typed.splits:
        ids: list[pa.Array] = []
        files = []
        numbered = _by_shard(_records(typed, split, ids, measure))
        for number, blocks in groupby(numbered, lambda block: block[0]):
            with (directory / f"{split}-{number}").scratch() as path:
                records = (block for _, block in blocks)
                is_disk = isinstance(directory, Disk)
                files.append(shards.write_records(path, records, sync=is_disk))
                (directory / f"{split}-{number}").adopt(path)
        if not files:
            raise _empty_split_error(split)
        for number, (file, rows) in enumerate(files):  # shard names include the final count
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


def _empty_split_error(split: str) -> DataError:
    return DataError(f"The split {split} has no rows. If it is a generator, it may be exhausted.")


def _look_ahead(batches: Iterator[Any]) -> tuple[list[Any], list[Any]]:
    """Read enough batches to infer a schema, and return them with a sample of their rows."""
    consumed: list[Any] = []
    rows: list[Any] = []
    size = 0
    for batch in batches:
        consumed.append(batch)
        rows += rows_of(batch[: _SAMPLE_ROWS - len(rows)])
        size += size_of(plain(batch))
        if len(rows) >= _SAMPLE_ROWS or size >= _SAMPLE_BYTES:
            break
    return consumed, rows


def _records(
    typed: TypedSplits, split: str, ids: list[pa.Array], measure: Measure
) -> Iterator[Strings]:
    """Yield a split's serialised records in blocks, and append each block's ids to `ids`."""
    codec, start = Codec(typed.schema), 0
    for batch in align_labels(typed.schema.features, typed.splits[split]):
        try:
            columns = shred(typed.schema, batch, rounding=typed.declared)
        except MismatchError as error:
            of_split = f" of {split}" if len(typed.splits) > 1 else ""
            where = f"Row {start + error.position}{of_split}"
            row = rows_of(batch[error.position : error.position + 1])
            raise DataError(f"{where}{_describe_mismatch(typed, error, row)}") from None
        ids.append(_ids(typed.schema, columns, len(batch)))
        measure(split, columns)
        start += len(batch)
        yield codec.encode_columns(columns)


def _by_shard(blocks: Iterator[Strings]) -> Iterator[tuple[int, Strings]]:
    """Yield blocks of records with their shard number.

    Shard boundaries depend only on the records, not on how the input was batched.
    """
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
    """Return the ids for `Split.get`: a text or integer `id` column as strings, or else nulls."""
    feature = schema.columns.get("id")
    if feature == Text():
        return pa.array(columns["id"].values.tolist(), pa.binary()).cast(pa.string())
    if isinstance(feature, Tensor) and "int" in feature.dtype and not feature.shape:
        return pa.array(columns["id"].values).cast(pa.string())
    return pa.nulls(rows, pa.string())


def _describe_mismatch(typed: TypedSplits, error: MismatchError, row: list[Any]) -> str:
    """Describe a row that does not match the schema. If that was inferred, suggest another."""
    expected = error.expected
    if isinstance(expected, DictOf):
        expected = f"the fields {', '.join(expected.fields)}"
    field_ = f", field {error.key}" if error.key else ""
    mismatch = f"{field_}: expected {expected!s:.300}, found {error.found}."
    if typed.declared:
        return f"{mismatch} Nothing was saved."
    wider = typed.schema.model_copy(update={"features": infer([*typed.sample, *row], typed.known)})
    advice = "Fix the row, or edit" if wider == typed.schema else "To accept this row, pass"
    return (
        f"{mismatch} The schema was inferred from the first rows. {advice} this schema "
        f"(its classes are in latentry.schemas):\n  schema={wider!r}"
    )
