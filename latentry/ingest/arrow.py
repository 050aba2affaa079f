"""Convert Arrow data to features and batches, using Hugging Face type metadata if present."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from latentry.errors import DataError
from latentry.schemas import Bytes, ClassLabel, DictOf, ListOf, Nullable, Tensor, Text
from latentry.schemas.features import MAX_DEPTH, Feature
from latentry.tfrecord.shred import Columns, by_row
from latentry.tfrecord.spans import cut

_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}


def _hugging_face_features(schema: pa.Schema) -> dict[str, Any]:
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the class names of each column that Hugging Face metadata marks as a label."""
    hints = _hugging_face_features(schema).items()
    return {key: hint["names"] for key, hint in hints if isinstance(hint, dict) and "names" in hint}


def null_paths(tables: Iterable[Any]) -> set[str]:
    """Return the paths of the fields that contain nulls, such as `a/b` or `a[]`.

    Arrow marks nearly every field as nullable, so this has to be determined from the data.
    """
    paths: set[str] = set()

    def visit(array: Any, path: str) -> None:
        array = _storage(array)
        if array.null_count:
            paths.add(path)
            array = array.drop_null()
        if _is_list(array.type):
            visit(array.flatten(), f"{path}[]")
        elif types.is_struct(array.type):
            for field, child in zip(array.type, array.flatten(), strict=True):
                visit(child, f"{path}/{field.name}")

    for table in tables:
        for name, column in zip(table.schema.names, table.columns, strict=True):
            for chunk in getattr(column, "chunks", [column]):
                visit(chunk, name)
    return paths


def table_features(schema: pa.Schema, nullable: set[str]) -> dict[str, Feature]:
    """Return the feature of each column. `nullable` is the result of `null_paths`."""
    if len(set(schema.names)) < len(schema.names):
        raise DataError(f"Two columns have the same name in {schema.names}. Rename one.")
    hints = _hugging_face_features(schema)
    return {
        field.name: _feature(field.type, field.name, hints.get(field.name), nullable, 0)
        for field in schema
    }


def column_batches(table: Any) -> dict[str, Any]:
    """Convert each column of a table to a batch that `shred` accepts."""
    return dict(zip(table.schema.names, map(_batch, table.columns), strict=True))


def _is_list(type_: pa.DataType) -> bool:
    checks = (types.is_list, types.is_large_list, types.is_fixed_size_list)
    return any(check(type_) for check in checks)


def _is_number(type_: pa.DataType) -> bool:
    return bool(types.is_integer(type_) or types.is_floating(type_) or types.is_boolean(type_))


def _storage(array: Any) -> Any:
    """Return a column as one plain array, without chunks, extension type or dictionary."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    return array.dictionary_decode() if types.is_dictionary(array.type) else array


def _feature(type_: Any, path: str, hint: Any, nullable: set[str], depth: int) -> Feature:
    """Return the feature for an Arrow type. `hint` is its Hugging Face description, if any."""
    if depth > MAX_DEPTH:
        raise DataError(f"The column {path} is nested more than {MAX_DEPTH} deep. Flatten it.")
    feature = _non_null_feature(type_, path, hint, nullable, depth)
    return Nullable(item=feature) if path in nullable else feature


def _non_null_feature(type_: Any, path: str, hint: Any, nullable: set[str], depth: int) -> Feature:
    hint = {"feature": hint[0]} if isinstance(hint, list) and hint else hint
    hint = hint if isinstance(hint, Mapping) else {}
    if isinstance(type_, pa.FixedShapeTensorType):
        shape = tuple(type_.shape[axis] for axis in _axis_order(type_))
        return Tensor(dtype=_dtype(type_.value_type), shape=shape)
    type_ = getattr(type_, "storage_type", type_)
    if types.is_dictionary(type_):
        type_ = type_.value_type
    if hint.get("_type") == "ClassLabel" and hint.get("names"):
        return ClassLabel(names=hint["names"])
    if str(hint.get("_type")).startswith("Array") and "shape" in hint:
        return Tensor(dtype=hint["dtype"], shape=hint["shape"])
    if _is_number(type_):
        return Tensor(dtype=_dtype(type_))
    if "string" in str(type_).partition("<")[0] or types.is_null(type_):
        return Text()
    if "binary" in str(type_).partition("<")[0]:
        return Bytes()
    if types.is_struct(type_):
        # Older versions of `datasets` store a Sequence of dicts as a struct of lists.
        inner = {k: [v] for k, v in hint["feature"].items()} if "feature" in hint else hint
        fields = {
            f.name: _feature(f.type, f"{path}/{f.name}", inner.get(f.name), nullable, depth + 1)
            for f in type_
        }
        return DictOf(fields=fields)
    if _is_list(type_):
        item = _feature(type_.value_type, f"{path}[]", hint.get("feature"), nullable, depth + 1)
        if isinstance(item, Tensor) and None not in item.shape:
            length = getattr(type_, "list_size", 0) or None
            return Tensor(dtype=item.dtype, shape=(length, *item.shape))
        return ListOf(item=item)
    raise DataError(
        f"The column {path} has the type {type_}, which cannot be stored. "
        "Cast it to text or to a number first."
    )


def _dtype(type_: pa.DataType) -> Any:
    return _FLOATS.get(str(type_), str(type_))


def _axis_order(type_: pa.FixedShapeTensorType) -> list[int]:
    """Return the transposition that gives a stored tensor its intended order of axes."""
    axes = type_.permutation or list(range(len(type_.shape)))
    # pyarrow's from_numpy_ndarray records the inverse of what Arrow's specification says.
    if np.argsort(axes).tolist() != axes:
        raise DataError(
            f"Arrow tensors with the permutation {axes} can be read in two ways. Make the column "
            "from np.ascontiguousarray(array)."
        )
    return axes


def _batch(column: Any) -> Any:
    if isinstance(column.type, pa.FixedShapeTensorType):
        shape, axes, rows = column.type.shape, _axis_order(column.type), _batch(_storage(column))
        return [row if row is None else row.reshape(shape).transpose(axes) for row in rows]
    array = _storage(column)
    if array.null_count:
        present = iter(by_row(_batch(array.drop_null())) if array.null_count < len(array) else ())
        return [next(present) if valid else None for valid in array.is_valid().to_pylist()]
    if _is_number(array.type):
        return array.to_numpy(zero_copy_only=False)
    if types.is_struct(array.type):
        members = zip(array.type, array.flatten(), strict=True)
        return Columns({field.name: _batch(child) for field, child in members})
    if not _is_list(array.type):
        return array.to_pylist()
    items = _batch(array.flatten())
    if types.is_fixed_size_list(array.type):
        if isinstance(items, np.ndarray):
            return items.reshape(len(array), array.type.list_size, *items.shape[1:])
        return cut(by_row(items), np.full(len(array), array.type.list_size))
    return cut(by_row(items), np.diff(array.offsets.to_numpy()))
