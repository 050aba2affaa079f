"""Joins, filters and counts on Arrow tables.

Arrow's own kernels copy whole columns and hash all keys at once. These work on a block of rows or
a share of the keys at a time, and spill their results, so they hold a few integers for each row.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentry.support.spill import concat_spilling
from latentry.support.threads import cores, thread_map

BLOCK_ROWS = 1 << 18  # taken or hashed at once


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the table with exactly the schema's columns, filling missing ones with nulls."""
    columns = [
        table[field.name] if field.name in table.column_names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def take_rows(table: pa.Table, rows: Any) -> pa.Table:
    """Return the rows at these positions. A position of -1 gives a row of nulls."""
    rows = np.asarray(rows, np.int64)
    if max(len(table), len(rows)) <= BLOCK_ROWS or not (len(table) and len(rows)):
        return table.take(pa.array(rows, mask=rows < 0))
    batches = table.to_batches()
    edges = np.cumsum([0, *map(len, batches)])

    def take_block(start: int) -> pa.Table:
        block = rows[start : start + BLOCK_ROWS]
        ascending, places = np.unique(block.clip(0), return_inverse=True)
        cuts = pairwise(np.searchsorted(ascending, edges))
        parts = [
            batch.take(ascending[first:stop] - edge)
            for batch, edge, (first, stop) in zip(batches, edges[:-1], cuts, strict=True)
            if first < stop
        ]
        return pa.Table.from_batches(parts).take(pa.array(places, mask=block < 0))

    return concat_spilling(thread_map(take_block, range(0, len(rows), BLOCK_ROWS), *_threads()))


def filter_rows(table: pa.Table, keep: Any) -> pa.Table:
    """Return the rows that a numpy mask keeps."""
    if keep.all():
        return table
    blocks = (slice(start, start + BLOCK_ROWS) for start in range(0, len(table), BLOCK_ROWS))
    return concat_spilling(table[block].filter(keep[block]) for block in blocks)


def left_join(left: pa.Table, right: pa.Table, key: str) -> pa.Table:
    """Add the columns of each row's first match in `right`.

    Arrow's own join does not keep the row order or support list columns.
    """
    matches = take_rows(right.drop_columns(key), positions_in(left[key], right[key]))
    for name in matches.column_names:
        left = left.append_column(name, matches[name])
    return left


def having(table: pa.Table, key: str, values: Any) -> pa.Table:
    """Return the rows whose `key` column is one of `values`."""
    return filter_rows(table, positions_in(table[key], _strings(values)) >= 0)


def without(table: pa.Table, key: str, values: Any) -> pa.Table:
    """Return the rows whose `key` column is not one of `values`."""
    return filter_rows(table, positions_in(table[key], _strings(values)) < 0)


def positions_in(values: Any, among: Any) -> Any:
    """Return where each value first occurs in `among`, or -1, as a numpy array."""
    count = min(math.ceil(min(len(values), len(among)) / BLOCK_ROWS), 64)
    if count <= 1 or not values.type == among.type == pa.string():
        return _positions_in(values, among)
    ours = _partitions(values, count)
    theirs = ours if among is values else _partitions(among, count)
    positions = np.empty(len(values), np.int64)

    def match(number: int) -> None:
        wanted, offered = ours == number, theirs == number
        found = _positions_in(values.filter(wanted), among.filter(offered))
        positions[wanted] = np.append(np.flatnonzero(offered), -1)[found]

    list(thread_map(match, range(count), *_threads()))
    return positions


def first_positions(column: Any) -> Any:
    """Return where each of the column's values first occurs in it."""
    return positions_in(column, column)


def earlier_repeats(numbers: NDArray[Any]) -> NDArray[np.int64]:
    """Count the earlier occurrences of each number: [5, 7, 5, 5] gives [0, 0, 1, 2]."""
    order = np.argsort(numbers, kind="stable")
    counts = np.empty(len(numbers), np.int64)
    counts[order] = np.arange(len(numbers)) - np.searchsorted(numbers[order], numbers[order])
    return counts


def first_of_each(table: pa.Table, key: str) -> pa.Table:
    """Return the first row for each distinct value of the `key` column."""
    return filter_rows(table, first_positions(table[key]) == np.arange(len(table)))


def repeated(column: pa.ChunkedArray) -> list[Any]:
    """Return the non-null values that occur more than once."""
    first = first_positions(column := column.drop_null())
    return texts_at(column, np.unique(first[first != np.arange(len(first))]))


def differs(first: pa.ChunkedArray, second: pa.ChunkedArray) -> Any:
    """Return which rows of two columns differ, as a numpy mask. Nulls equal each other."""
    unequal = pc.coalesce(pc.not_equal(first, second), pc.xor(first.is_null(), second.is_null()))
    return to_numpy(unequal)


def texts_at(column: pa.ChunkedArray, rows: Any) -> list[Any]:
    return list(take_rows(pa.table({"text": column}), rows)["text"].to_pylist())


def tally(column: pa.ChunkedArray) -> dict[Any, int]:
    """Count how often each value occurs, in order of first appearance."""
    counts = pc.value_counts(column)
    return dict(zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True))


def constant(value: str | bytes, rows: int) -> pa.ChunkedArray:
    """Return a column with one value, whose chunks all share their memory."""
    chunk = pa.repeat(value, min(rows, BLOCK_ROWS))
    return pa.chunked_array([chunk] * (rows // BLOCK_ROWS + 1)).slice(0, rows)


def slices(table: pa.Table, rows: int) -> Iterator[pa.Table]:
    return (table.slice(start, rows) for start in range(0, len(table), rows))


def to_numpy(numbers: Any) -> Any:
    """Convert an Arrow array of numbers or booleans, with no nulls, to NumPy.

    Arrow's own `to_numpy` imports pandas if it is installed, which takes half a second.
    """
    array = numbers.combine_chunks() if isinstance(numbers, pa.ChunkedArray) else numbers
    if pa.types.is_boolean(array.type):  # DLPack has no type for single bits
        return np.from_dlpack(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def _positions_in(values: Any, among: Any) -> Any:
    if pa.types.is_dictionary(values.type):  # or Arrow would decode the whole column
        found = (
            pc.index_in(chunk.dictionary, among).take(chunk.indices) for chunk in values.chunks
        )
        return to_numpy(pa.chunked_array(found, pa.int32()).fill_null(-1)).astype(np.int64)
    if len(among) > max(2 * len(values), BLOCK_ROWS):  # hash the shorter side
        is_wanted = pc.is_in(among, values)
        rows = np.append(np.flatnonzero(to_numpy(is_wanted)), -1)
        return rows[to_numpy(pc.index_in(values, among.filter(is_wanted)).fill_null(-1))]
    return to_numpy(pc.index_in(values, among).fill_null(-1)).astype(np.int64)


def _partitions(texts: Any, count: int) -> Any:
    """Assign each text to one of `count` partitions by its byte sum. Equal texts get the same."""
    parts = []
    for chunk in filter(len, getattr(texts, "chunks", [texts])):
        _, offsets, data = (chunk.fill_null("") if chunk.null_count else chunk).buffers()
        first = 0 if chunk.null_count else chunk.offset
        edges = np.frombuffer(offsets, np.int32)[first : first + len(chunk) + 1]
        sums = np.zeros(edges[-1] - edges[0] + 1, np.uint8)
        np.cumsum(np.frombuffer(data, np.uint8)[edges[0] : edges[-1]], dtype=np.uint8, out=sums[1:])
        parts.append(np.diff(sums[edges - edges[0]]) % count)
    return np.concatenate(parts)


def _threads() -> tuple[int, int]:
    """Return `thread_map`'s threads and lookahead. More would cost memory for little speed."""
    return min(cores(), 4), min(cores(), 4)


def _strings(values: Any) -> Any:
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return values if is_arrow else pa.array(list(values), pa.string())
