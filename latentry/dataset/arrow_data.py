"""Read a view as Arrow record batches."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.dataset.view import View
from latentry.schemas import ClassLabel, ListOf, Nullable, Tensor, Text
from latentry.schemas.features import Feature, children
from latentry.tfrecord.leaves import Column, leaves_of
from latentry.tfrecord.spans import Ints, boundaries


def record_batches(view: View) -> pa.RecordBatchReader:
    """Stream the view's rows."""
    empty = _without_float16(view.read(np.empty(0, np.int64)))
    schema = arrow_schema(view, list(view.schema.columns), empty)
    blocks = map(_without_float16, view.blocks(np.arange(len(view))))
    return pa.RecordBatchReader.from_batches(
        schema, (record_batch(view, columns, schema) for columns in blocks)
    )


def arrow_schema(view: View, names: Sequence[str], block: Mapping[str, Column]) -> pa.Schema:
    """Return the types of these top-level columns, with class names as `datasets` records them."""
    features = view.schema.columns
    labels = {
        name: {"names": feature.names, "_type": "ClassLabel"}
        for name in names
        if isinstance(feature := features[name], ClassLabel)
    }
    types = {name: _array(features[name], name, block).type for name in names}
    hints = {"huggingface": json.dumps({"info": {"features": labels}})} if labels else None
    return pa.schema(types, hints)


def record_batch(view: View, columns: Mapping[str, Column], schema: pa.Schema) -> pa.RecordBatch:
    arrays = [_array(view.schema.columns[name], name, columns) for name in schema.names]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def without_bfloat16(values: Any) -> Any:
    """Widen bfloat16 to float32, which holds every value exactly."""
    return values.astype(np.float32) if values.dtype.name == "bfloat16" else values


def _without_float16(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Widen float16, because DuckDB refuses a stream that has it in any column."""
    return {
        key: Column(values.astype(np.float32) if values.dtype == np.float16 else values, lengths)
        for key, (values, lengths) in columns.items()
    }


def _array(
    feature: Feature,
    key: str,
    columns: Mapping[str, Column],
    depth: int = 0,
    optional: bool = False,
) -> pa.Array:
    """Build a feature's array from its leaves, which lie inside `depth` lists."""
    if members := children(feature):
        arrays = [
            _array(child, f"{key}/{name}", columns, depth, optional)
            for name, child in members.items()
        ]
        return pa.StructArray.from_arrays(arrays, list(members))
    first, *stored_shape = (columns[leaf.key] for leaf in leaves_of(feature, key, depth))
    if isinstance(feature, ListOf):
        return _lists(_array(feature.item, key, columns, depth + 1, optional), first.lengths[depth])
    if isinstance(feature, Nullable):
        present = first.lengths[depth] > 0
        items = _array(feature.item, key, columns, depth + 1, optional=True)
        return items.take(pa.array(np.cumsum(present) - 1, mask=~present))
    if isinstance(feature, Tensor):
        return _tensors(feature, first, stored_shape, optional)
    if isinstance(feature, ClassLabel):
        return pa.array(first.values)
    return pa.array(first.values, pa.string() if isinstance(feature, Text) else pa.binary())


def _tensors(
    tensor: Tensor, column: Column, stored_shape: list[Column], optional: bool
) -> pa.Array:
    """Nest the values in one list for each axis. Few tools read Arrow's own tensor type."""
    if stored_shape:
        shapes = stored_shape[0].values
    else:
        count = column.lengths[-1] if None in tensor.shape else np.zeros(len(column.values), int)
        sides = [count if side is None else np.full(len(count), side) for side in tensor.shape]
        shapes = np.array(sides, np.int64).T
    array = pa.array(without_bfloat16(column.values).reshape(-1))
    for axis, side in reversed(list(enumerate(tensor.shape))):
        if side and not optional:  # Parquet cannot read a missing list of a fixed size
            array = pa.FixedSizeListArray.from_arrays(array, side)
        else:
            array = _lists(array, np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)))
    return array


def _lists(items: pa.Array, lengths: Ints) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(boundaries(lengths), pa.int32()), items)
