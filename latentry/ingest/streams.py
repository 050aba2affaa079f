"""Rows and columns of plain values, as a stream of batches of a bounded size."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from latentry.errors import DataError, SpecError
from latentry.ingest.arrow import column_batches
from latentry.ingest.natives import check_depth, native, size_of
from latentry.schemas import ClassLabel, DictOf, ListOf, Nullable, Tensor
from latentry.schemas.features import Feature, children
from latentry.support.messages import choices
from latentry.tfrecord.codec import check_record_size
from latentry.tfrecord.shards import BLOCK_BYTES, BLOCK_ROWS, block_rows
from latentry.tfrecord.shred import Columns, plain, rows_of

Wanted = list[str] | None  # the columns to keep

_NO_DICTS = "columns= picks fields of dicts, and these rows are no dicts."


class Stream(NamedTuple):
    batches: Iterator[Any]
    features: Feature | None = None  # where the input has types of its own


def item_batches(items: Iterable[Any], batched: bool) -> Iterator[Any]:
    if batched:
        for item in items:
            yield from column_blocks(item, copy=True)
        return
    rows, size = [], 0
    for item in items:
        check_record_size(row_size := size_of(item))
        rows.append(native(item, copy=True))
        if (size := size + row_size) >= BLOCK_BYTES or len(rows) >= BLOCK_ROWS:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def column_blocks(data: Any, copy: bool = False) -> Iterator[Any]:
    """Slices columns as it goes, so memory maps and HDF5 datasets are never read whole."""
    lengths = dict(_lengths(data, ""))
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {rows:,}" for name, rows in lengths.items())
        raise DataError(f"The columns must have the same number of rows, but {found}.")
    if not lengths:
        raise DataError("The data has no columns. Give at least one.")
    total, start, step = next(iter(lengths.values())), 0, 1
    while start < total:
        block = _sliced(data, slice(start, start + step), copy)
        yield block
        start, step = start + step, block_rows(size_of(plain(block)) / len(block))


def check_columns(wanted: list[str], present: Iterable[str]) -> None:
    names = list(map(str, present))
    for name in wanted:
        if name not in names:
            raise SpecError(f"Unknown column {name!r}. {choices(name, names, 'columns')}")


def picked(row: Any, columns: list[str]) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise SpecError(_NO_DICTS)
    check_columns(columns, row)
    return {name: row[name] for name in columns}


def with_columns(stream: Stream, columns: Wanted) -> Stream:
    def pick(batch: Any, wanted: list[str], first: bool) -> Any:
        if isinstance(batch, Columns):
            return Columns(picked(batch.members, wanted))
        if not all(isinstance(row, Mapping) for row in batch):
            raise SpecError(_NO_DICTS)
        if first:  # later rows may lack a field, as the first may
            check_columns(wanted, ChainMap(*batch))
        return [{name: row[name] for name in wanted if name in row} for row in batch]

    if not columns:
        return stream
    known = stream.features and DictOf(
        fields=picked(getattr(stream.features, "fields", None), columns)
    )
    return Stream((pick(each, columns, n == 0) for n, each in enumerate(stream.batches)), known)


def _lengths(data: Any, path: str) -> Iterator[tuple[str, int]]:
    check_depth(path.count("/"))
    if isinstance(data, Mapping | tuple):
        for name, member in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from _lengths(member, f"{path}/{name}")
    elif isinstance(data, list | pa.Array | pa.ChunkedArray):
        yield path[1:], len(data)
    elif len(getattr(data, "shape", ())):
        yield path[1:], data.shape[0]
    else:
        raise DataError(
            f"{path[1:] or 'The data'} is one {type(data).__name__}, where a column with a value "
            "for each row should be. To save one row, put it in a list."
        )


def _sliced(data: Any, rows: slice, copy: bool) -> Any:
    if isinstance(data, Mapping):
        return Columns({name: _sliced(each, rows, copy) for name, each in data.items()})
    if isinstance(data, tuple):
        return Columns(tuple(_sliced(each, rows, copy) for each in data))
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return column_batches(pa.table({"value": data[rows]}))["value"]
    values = native(data[rows], copy)
    return _sliced(values, slice(None), False) if isinstance(values, dict) else values


def in_terms_of(target: Feature | None, stream: Stream) -> Iterator[Any]:
    """Its batches, with classes by name where its types are not those of `target`."""
    own = stream.features
    if own is None or own == target or not _has_classes(own):
        return stream.batches
    return ([_named(row, own, target) for row in rows_of(batch)] for batch in stream.batches)


def _has_classes(feature: Feature) -> bool:
    if isinstance(feature, ListOf | Nullable):
        return _has_classes(feature.item)
    return isinstance(feature, ClassLabel) or any(map(_has_classes, children(feature).values()))


def _named(value: Any, own: Any, target: Any) -> Any:
    own, target = (each.item if isinstance(each, Nullable) else each for each in (own, target))
    if value is None or isinstance(value, str) or isinstance(target, Tensor):
        return value
    if isinstance(own, ClassLabel):
        return own.names[value] if 0 <= value < len(own.names) else value
    if isinstance(own, ListOf):
        return [_named(each, own.item, getattr(target, "item", None)) for each in value]
    if isinstance(own, DictOf):
        fields = getattr(target, "fields", {})
        return {k: _named(each, own.fields.get(k), fields.get(k)) for k, each in value.items()}
    return value
