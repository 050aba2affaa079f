"""Convert metadata to Arrow columns that a record can store."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from latentry.ingest.arrow import table_features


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
    """Squeeze (N, 1) to (N,). Caffe and MATLAB store one number per row that way."""
    return np.squeeze(values, 1) if values.shape[1:] == (1,) else values
