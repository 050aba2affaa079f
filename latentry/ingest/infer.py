"""Infer a schema from sample rows or from a pydantic class."""

import types
import typing
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import reduce
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from latentry.errors import DataError, SpecError
from latentry.schemas import Bytes, ClassLabel, DictOf, ListOf, Nullable, Tensor, Text, TupleOf
from latentry.schemas.features import MAX_DEPTH, DType, Feature
from latentry.tfrecord.leaves import numpy_dtype
from latentry.tfrecord.values import is_float, is_numeric, summarize_value

_ANNOTATIONS: dict[Any, Feature] = {
    str: Text(),
    bytes: Bytes(),
    bool: Tensor(dtype="bool"),
    int: Tensor(dtype="int64"),
    float: Tensor(dtype="float64"),
}


def infer(values: Sequence[Any], known: Feature | None = None, path: str = "") -> Feature:
    """Return the narrowest feature that holds `values` and everything that `known` holds.

    If no feature holds them all, the first value decides, and writing later reports the row that
    does not match.
    """
    present = [value for value in values if value is not None]
    if isinstance(known, Nullable) or len(present) < len(values):
        inner = known.item if isinstance(known, Nullable) else known
        return Nullable(item=infer(present, inner, path))
    if not values:
        return known or Text()
    sequences = [v for v in values if isinstance(v, list | tuple) or getattr(v, "shape", None)]
    match known or _kind_of(values[0], set(map(len, sequences)), path):
        case DictOf() | "dict":
            rows = [value for value in values if isinstance(value, Mapping)]
            return _dict(rows, getattr(known, "fields", {}), path)
        case TupleOf() | "tuple":
            items = getattr(known, "items", None) or [None] * len(values[0])
            same_length = [row for row in sequences if len(row) == len(items)]
            columns = ([row[n] for row in same_length] for n in range(len(items)))
            return TupleOf(items=list(map(infer, columns, items, [path] * len(items))))
        case ListOf() | "list":
            flat = [item for sequence in sequences for item in sequence]
            return ListOf(item=infer(flat, getattr(known, "item", None), path))
        case ClassLabel(names=names):
            new_names = (value for value in values if isinstance(value, str))
            return ClassLabel(names=list(dict.fromkeys([*names, *new_names])))
        case Tensor() | "tensor":
            numbers = list(filter(_is_number, values))
            return _tensor(numbers, known if isinstance(known, Tensor) else None)
    return known or (Text() if isinstance(values[0], str) else Bytes())


def _kind_of(value: Any, lengths: set[int], path: str) -> str:
    """Classify a value. A tuple counts as a list if the column's `lengths` differ."""
    if isinstance(value, Mapping):
        return "dict"
    if isinstance(value, list | tuple):
        return "tuple" if isinstance(value, tuple) and value and len(lengths) == 1 else "list"
    if _is_number(value):
        return "tensor"
    if isinstance(value, str | bytes | bytearray):
        return "string"
    raise DataError(
        f"{path or 'A row'} is {summarize_value(value)}, which cannot be stored. "
        "Convert it to numbers, text or bytes."
    )


def _dict(rows: list[Mapping[Any, Any]], fields: dict[str, Feature], path: str) -> DictOf:
    names = list({**fields, **{name: None for row in rows for name in row}})
    if not names:
        raise DataError(f"{path or 'The data'} has no columns. Add at least one field to each row.")
    if invalid := [name for name in names if not (isinstance(name, str) and name)]:
        raise DataError(f"Invalid field name {invalid[0]!r}. Names must be non-empty strings.")
    inferred = {}
    for name in names:
        absent_before = [None] if fields and name not in fields else []
        values = [row.get(name) for row in rows] + absent_before
        inferred[name] = infer(values, fields.get(name), f"{path}/{name}".lstrip("/"))
    return DictOf(fields=inferred)


def _is_number(value: Any) -> bool:
    if (dtype := getattr(value, "dtype", None)) is None:
        return isinstance(value, int | float)
    return is_numeric(dtype) and dtype.name in typing.get_args(DType)


def _tensor(numbers: list[Any], known: Tensor | None) -> Tensor:
    """Return a tensor type for the numbers and `known`. An axis whose size varies is None."""
    typed = [number.dtype for number in numbers if hasattr(number, "dtype")]
    dtypes = list(dict.fromkeys([numpy_dtype(known.dtype), *typed] if known else typed))
    plain = [number for number in numbers if not hasattr(number, "dtype")]
    if plain and not dtypes and isinstance(plain[0], bool):
        dtypes = [np.dtype(bool)]
    if any(isinstance(number, float) for number in plain):
        dtypes.append(np.dtype(np.float64))
    elif plain and not any(map(is_float, dtypes)):  # integers in a float column become floats
        dtypes.append(np.dtype(np.uint64 if max(plain) >= 2**63 else np.int64))
    shapes = [known.shape] if known else []
    shapes += dict.fromkeys(getattr(number, "shape", ()) for number in numbers)
    axes = zip(*(shape for shape in shapes if len(shape) == len(shapes[0])), strict=True)
    shape = [sizes[0] or None if len(set(sizes)) == 1 else None for sizes in axes]
    if len(shape) > MAX_DEPTH:
        raise DataError(f"An array has more than {MAX_DEPTH} axes. Reshape it.")
    return Tensor(dtype=reduce(_wider, dtypes).name, shape=shape)


def _wider(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    """Return the common dtype of two dtypes. If either is bool, the first one is kept."""
    if first == second or "b" in (first.kind, second.kind):
        return first
    if {first.name, second.name} == {"int64", "uint64"}:
        return np.dtype(np.uint64)
    dtypes = (np.float32 if dtype.name == "bfloat16" else dtype for dtype in (first, second))
    return np.result_type(*dtypes)


def from_annotation(annotation: Any, depth: int = 0) -> Feature:
    """Return the feature for a pydantic class, or for an annotation of plain Python types."""
    if depth > MAX_DEPTH:
        raise SpecError(f"The schema is nested more than {MAX_DEPTH} deep. Flatten it.")
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return _one_of(arguments)
    if origin is list or (origin is tuple and arguments[1:] == (...,)):
        return ListOf(item=from_annotation(arguments[0], depth + 1))
    if origin is tuple:
        return TupleOf(items=[from_annotation(argument, depth + 1) for argument in arguments])
    is_union = origin in (typing.Union, types.UnionType)
    if is_union and len(arguments) == 2 and type(None) in arguments:
        [item] = set(arguments) - {type(None)}
        return Nullable(item=from_annotation(item, depth))
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return _one_of([member.value for member in annotation])
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields.items()
        return DictOf(fields={name: from_annotation(f.annotation, depth + 1) for name, f in fields})
    if annotation not in _ANNOTATIONS:
        raise SpecError(f"Cannot store {annotation}. For arrays, declare a Schema of Tensors.")
    return _ANNOTATIONS[annotation]


def _one_of(values: Sequence[Any]) -> Feature:
    """Return the feature for the values of a `Literal` or an `Enum`.

    Strings become class labels. Numbers stay numbers, because a class index would change them.
    """
    is_text = all(isinstance(value, str) for value in values)
    return ClassLabel(names=values) if is_text else infer(values)
