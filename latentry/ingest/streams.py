"""Turn rows or columns of values into a stream of batches of bounded size."""

import math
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
from latentry.tfrecord.leaves import innermost
from latentry.tfrecord.shards import BLOCK_BYTES, BLOCK_ROWS, block_rows
from latentry.tfrecord.shred import Columns, plain, rows_of

ColumnNames = list[str] | None  # the columns to keep, or None for all

_NOT_DICTS = "columns= selects fields of dicts, but these rows are not dicts."


class Stream(NamedTuple):
    batches: Iterator[Any]
    features: Feature | None = None  # set if the input declares its own types


def item_batches(items: Iterable[Any], batched: bool) -> Iterator[Any]:
    """Regroup an iterable of rows, or of batches if `batched`, into batches of bounded size."""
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
    """Yield batches of bounded size from an array, or from a dict or tuple of columns.

    Columns are sliced lazily, so memory maps and HDF5 datasets are never read in full.
    """
    lengths = dict(_lengths(data, ""))
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {rows:,}" for name, rows in lengths.items())
        raise DataError(f"The columns must have the same number of rows, but {counts}.")
    if not lengths:
        raise DataError("The data has no columns. Add at least one.")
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


def pick_columns(row: Any, columns: ColumnNames) -> Any:
    """Return only these columns of a mapping, or `row` unchanged if none are named."""
    if not columns:
        return row
    if not isinstance(row, Mapping):
        raise SpecError(_NOT_DICTS)
    check_columns(columns, row)
    return {name: row[name] for name in columns}


def select_columns(stream: Stream, columns: ColumnNames) -> Stream:
    """Return a stream with only these columns, or `stream` unchanged if none are named."""
    if not columns:
        return stream

    def pick(batch: Any, first: bool) -> Any:
        if isinstance(batch, Columns):
            return Columns(pick_columns(batch.members, columns))
        if not all(isinstance(row, Mapping) for row in batch):
            raise SpecError(_NOT_DICTS)
        if first:  # any row may lack a field, so only check that the first batch has each one
            check_columns(columns, ChainMap(*batch))
        return [{name: row[name] for name in columns if name in row} for row in batch]

    fields = getattr(stream.features, "fields", None)
    known = stream.features and DictOf(fields=pick_columns(fields, columns))
    return Stream((pick(batch, n == 0) for n, batch in enumerate(stream.batches)), known)


def _lengths(data: Any, path: str) -> Iterator[tuple[str, int]]:
    """Yield the path and the number of rows of each column."""
    check_depth(path.count("/"))
    if isinstance(data, Mapping | tuple):
        for name, member in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from _lengths(member, f"{path}/{name}")
    elif isinstance(data, list | pa.Array | pa.ChunkedArray):
        yield path[1:], len(data)
    elif len(getattr(data, "shape", ())):
        if itemsize := getattr(getattr(data, "dtype", None), "itemsize", None):
            check_record_size(math.prod(data.shape[1:]) * itemsize)  # before any row is read
        yield path[1:], data.shape[0]
    else:
        raise DataError(
            f"{path[1:] or 'The data'} is a single {type(data).__name__}, not a column with one "
            "value per row. To save one row, put it in a list."
        )


def _sliced(data: Any, rows: slice, copy: bool) -> Any:
    if isinstance(data, Mapping):
        return Columns({name: _sliced(member, rows, copy) for name, member in data.items()})
    if isinstance(data, tuple):
        return Columns(tuple(_sliced(member, rows, copy) for member in data))
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return column_batches(pa.table({"value": data[rows]}))["value"]
    values = native(data[rows], copy)
    return _sliced(values, slice(None), False) if isinstance(values, dict) else values


def align_labels(target: Feature | None, stream: Stream) -> Iterator[Any]:
    """Return the batches, with class names instead of indices if the types differ from `target`.

    Splits and chunks can number the same classes differently, so classes are matched by name.
    """
    source = stream.features
    if source is None or source == target or not _has_classes(source):
        return stream.batches
    batches = map(rows_of, stream.batches)
    return ([_name_labels(row, source, target) for row in rows] for rows in batches)


def _has_classes(feature: Feature) -> bool:
    inner = innermost(feature)
    return isinstance(inner, ClassLabel) or any(map(_has_classes, children(inner).values()))


def _name_labels(value: Any, source: Any, target: Any) -> Any:
    """Replace the class indices in a value by their names, unless `target` stores a number."""
    source, target = (f.item if isinstance(f, Nullable) else f for f in (source, target))
    if value is None or isinstance(value, str) or isinstance(target, Tensor):
        return value
    if isinstance(source, ClassLabel):
        return source.names[value] if 0 <= value < len(source.names) else value
    if isinstance(source, ListOf):
        return [_name_labels(item, source.item, getattr(target, "item", None)) for item in value]
    if isinstance(source, DictOf):
        fields = getattr(target, "fields", {})
        return {k: _name_labels(v, source.fields.get(k), fields.get(k)) for k, v in value.items()}
    return value
