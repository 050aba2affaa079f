"""Convert metadata to Arrow columns that a record can store."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from latentry.errors import SpecError
from latentry.ingest.arrow import table_features
from latentry.sources.entries import METADATA_PREFIX, with_column
from latentry.support.messages import first_line, some

LARGE_BYTES = 1 << 30


def columns_of_rows(
    rows: Sequence[Mapping[str, Any]], source: object
) -> tuple[dict[str, pa.Array], list[str]]:
    """Convert JSON objects to columns. Also return a warning for each one kept as JSON text."""
    columns, warnings = {}, []
    for name in {name: None for row in rows for name in row if name}:
        values = [row.get(name) for row in rows]
        try:
            columns[name] = pa.array(values)
            table_features(pa.schema({name: columns[name].type}), set())
        except (pa.ArrowException, ValueError, OverflowError, TypeError):
            warnings.append(
                f"{source}: {name} has a mixed or unsupported type, so it is kept as JSON."
            )
            texts = [None if value is None else json.dumps(value) for value in values]
            columns[name] = pa.array(texts)
    return columns, warnings


def with_common_lists(tables: list[pa.Table]) -> list[pa.Table]:
    """Make a column a list in every table if it is one in any.

    TFRecord does not tell a value from a list of one, so one shard may show only the former.
    """
    lists = {f.name for table in tables for f in table.schema if pa.types.is_list(f.type)}

    def wrapped(name: str, column: Any) -> Any:
        if name not in lists or pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            return column
        values = column.combine_chunks()
        offsets = pa.array(np.arange(len(values) + 1, dtype=np.int32))
        return pa.ListArray.from_arrays(offsets, values, mask=values.is_null())

    return [pa.table({n: wrapped(n, table[n]) for n in table.column_names}) for table in tables]


def stacked(tables: list[pa.Table], warnings: list[str]) -> pa.Table:
    """Concatenate tables, with nulls for missing columns. One whose types clash becomes text."""
    fields: dict[str, dict[Any, None]] = {}
    for field in (field for table in tables for field in table.schema):
        fields.setdefault(field.name, {})[field.type] = None
    for name, types in fields.items():
        try:
            pa.unify_schemas([pa.schema({name: t}) for t in types], promote_options="permissive")
        except pa.ArrowException:
            warnings.append(
                f"The column {name.removeprefix(METADATA_PREFIX)} has several types in the "
                f"source's files ({some(types)}), so it is kept as text."
            )
            tables = [_as_text(table, name) for table in tables]
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        reason = first_line(error)
        raise SpecError(f"The source's files disagree on a column's type: {reason}") from None


def with_large_types(table: pa.Table) -> pa.Table:
    """Give large metadata columns 64-bit offsets. Arrow cannot reorder over 2 GiB without them."""
    large = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if (
            name.startswith(METADATA_PREFIX)
            and column.type in large
            and column.nbytes > LARGE_BYTES
        ):
            table = with_column(table, name, column.cast(large[column.type]))
    return table


def _as_text(table: pa.Table, name: str) -> pa.Table:
    if name not in table.column_names:
        return table
    texts = [
        value if value is None or isinstance(value, str) else json.dumps(value, default=repr)
        for value in table[name].to_pylist()
    ]
    return with_column(table, name, pa.array(texts, pa.string()))


def column_of_array(values: NDArray[Any]) -> pa.Array | None:
    """Convert an array to a column, or return None if it holds neither numbers nor strings."""
    if values.ndim > 1:
        inner = column_of_array(values.reshape(-1, *values.shape[2:])) if values.shape[1] else None
        return None if inner is None else pa.FixedSizeListArray.from_arrays(inner, values.shape[1])
    try:
        if values.dtype.kind in "biuf":
            return pa.array(values.astype(values.dtype.newbyteorder("=")))
        return text_if_possible(pa.array(values.tolist())) if values.dtype.kind in "OSU" else None
    except (pa.ArrowException, TypeError):
        return None


def text_if_possible(column: Any) -> Any:
    """Cast bytes, dates and decimals to text, and leave the column unchanged if that fails.

    HDF5 and TFRecord do not distinguish text from bytes, and a record has no type for dates.
    """
    type_ = column.type
    try:
        if pa.types.is_list(type_) and pa.types.is_binary(type_.value_type):
            return column.cast(pa.list_(pa.string()))
        is_other = pa.types.is_temporal(type_) or pa.types.is_decimal(type_)
        return column.cast(pa.string()) if is_other or pa.types.is_binary(type_) else column
    except pa.ArrowInvalid:
        return column


def scalars(values: NDArray[Any]) -> NDArray[Any]:
    """Squeeze (N, 1) or (N, 1, 1, 1) to (N,). Caffe and MATLAB store one number a row that way."""
    return values.reshape(-1) if set(values.shape[1:]) == {1} else values
