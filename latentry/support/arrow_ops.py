"""Joins, filters and counts on Arrow tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the table with exactly the schema's columns, filling missing ones with nulls."""
    columns = [
        table[field.name] if field.name in table.column_names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def left_join(left: pa.Table, right: pa.Table, key: str) -> pa.Table:
    """Add the columns of each row's first match in `right`.

    Arrow's own join does not keep the row order or support list columns.
    """
    matches = right.drop_columns(key).take(pc.index_in(left[key], right[key]))
    for name in matches.column_names:
        left = left.append_column(name, matches[name])
    return left


def having(table: pa.Table, key: str, values: Any) -> pa.Table:
    """Return the rows whose `key` column is one of `values`."""
    return table.filter(pc.is_in(table[key], _strings(values)))


def without(table: pa.Table, key: str, values: Any) -> pa.Table:
    """Return the rows whose `key` column is not one of `values`."""
    return table.filter(pc.invert(pc.is_in(table[key], _strings(values))))


def positions_in(values: Any, among: Any) -> Any:
    """Return where each value first occurs in `among`, or -1, as a numpy array."""
    return to_numpy(pc.index_in(values, among).fill_null(-1)).astype(np.int64)


def texts_at(column: pa.ChunkedArray, rows: Any) -> list[Any]:
    return list(column.take(np.asarray(rows, np.int64)).to_pylist())


def first_of_each(table: pa.Table, key: str) -> pa.Table:
    """Return the first row for each distinct value of the `key` column."""
    return table.take(pc.index_in(pc.unique(table[key]), table[key]))


def tally(column: pa.ChunkedArray) -> dict[Any, int]:
    """Count how often each value occurs, in order of first appearance."""
    counts = pc.value_counts(column)
    return dict(zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True))


def repeated(column: pa.ChunkedArray) -> list[Any]:
    """Return the non-null values that occur more than once."""
    counts = pc.value_counts(column.drop_null())
    return list(counts.field(0).filter(pc.greater(counts.field(1), 1)).to_pylist())


def slices(table: pa.Table, rows: int) -> Iterator[pa.Table]:
    return (table.slice(start, rows) for start in range(0, len(table), rows))


def to_numpy(numbers: Any) -> Any:
    """Convert a numeric Arrow array to NumPy.

    Arrow's own `to_numpy` imports pandas if it is installed, which takes half a second.
    """
    array = numbers.combine_chunks() if isinstance(numbers, pa.ChunkedArray) else numbers
    return np.from_dlpack(array)


def _strings(values: Any) -> Any:
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return values if is_arrow else pa.array(list(values), pa.string())
