"""Finds a schema: from example rows, or from a pydantic class."""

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
    """The narrowest feature that holds the values, and all that `known` holds.

    Where no feature holds them all, the first value decides, and writing names the odd row.
    """
    present = [value for value in values if value is not None]
    if isinstance(known, Nullable) or len(present) < len(values):
        return Nullable(
            item=infer(present, known.item if isinstance(known, Nullable) else known, path)
        )
    if not values:
        return known or Text()
    sequences = [
        each for each in values if isinstance(each, list | tuple) or getattr(each, "shape", None)
    ]
    match known or _kind_of(values[0], set(map(len, sequences)), path):
        case DictOf() | "dict":
            rows = [each for each in values if isinstance(each, Mapping)]
            return _dict(rows, getattr(known, "fields", {}), path)
        case TupleOf() | "tuple":
            items = getattr(known, "items", None) or [None] * len(values[0])
            fitting = [each for each in sequences if len(each) == len(items)]
            columns = ([row[n] for row in fitting] for n in range(len(items)))
            return TupleOf(items=list(map(infer, columns, items, [path] * len(items))))
        case ListOf() | "list":
            flat = [item for each in sequences for item in each]
            return ListOf(item=infer(flat, getattr(known, "item", None), path))
        case ClassLabel(names=names):
            further = (each for each in values if isinstance(each, str))
            return ClassLabel(names=list(dict.fromkeys([*names, *further])))
        case Tensor() | "tensor":
            numbers = list(filter(_is_number, values))
            return _tensor(numbers, known if isinstance(known, Tensor) else None)
    return known or (Text() if isinstance(values[0], str) else Bytes())


def _kind_of(value: Any, lengths: set[int], path: str) -> str:
    if isinstance(value, Mapping):
        return "dict"
    if isinstance(value, list | tuple):
        return "tuple" if isinstance(value, tuple) and value and len(lengths) == 1 else "list"
    if _is_number(value):
        return "tensor"
    if isinstance(value, str | bytes | bytearray):
        return "string"
    raise DataError(
        f"{path or 'A row'} is {summarize_value(value)}, which a record cannot hold. "
        "Convert it to numbers, text or bytes."
    )


def _dict(rows: list[Mapping[Any, Any]], fields: dict[str, Feature], path: str) -> DictOf:
    names = list({**fields, **{name: None for row in rows for name in row}})
    if not names:
        raise DataError(f"{path or 'The data'} has no columns. Give each row at least one field.")
    if odd := [name for name in names if not (isinstance(name, str) and name)]:
        raise DataError(f"A field is named {odd[0]!r}. Names must be text, and not empty.")
    inferred = {}
    for name in names:
        absent_before = [None] if fields and name not in fields else []
        values = [row.get(name) for row in rows] + absent_before
        inferred[name] = infer(values, fields.get(name), f"{path}/{name}".lstrip("/"))
    return DictOf(fields=inferred)


def _is_number(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return (
        isinstance(value, int | float)
        if dtype is None
        else (is_numeric(dtype) and dtype.name in typing.get_args(DType))
    )


def _tensor(numbers: list[Any], known: Tensor | None) -> Tensor:
    typed = [each.dtype for each in numbers if hasattr(each, "dtype")]
    dtypes = list(dict.fromkeys([numpy_dtype(known.dtype), *typed] if known else typed))
    plain = [each for each in numbers if not hasattr(each, "dtype")]
    if plain and not dtypes and isinstance(plain[0], bool):
        dtypes = [np.dtype(bool)]
    if any(isinstance(each, float) for each in plain):
        dtypes.append(np.dtype(np.float64))
    elif plain and not any(map(is_float, dtypes)):  # a whole number in a float column is a float
        dtypes.append(np.dtype(np.uint64 if max(plain) >= 2**63 else np.int64))
    shapes = [known.shape] if known else []
    shapes += dict.fromkeys(getattr(each, "shape", ()) for each in numbers)
    sides = zip(*(shape for shape in shapes if len(shape) == len(shapes[0])), strict=True)
    shape = [each[0] or None if len(set(each)) == 1 else None for each in sides]
    if len(shape) > MAX_DEPTH:
        raise DataError(f"An array has more than {MAX_DEPTH} axes. Reshape it.")
    return Tensor(dtype=reduce(_wider, dtypes).name, shape=shape)


def _wider(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    if first == second or "b" in (first.kind, second.kind):
        return first
    if {first.name, second.name} == {"int64", "uint64"}:
        return np.dtype(np.uint64)
    return np.result_type(
        *(np.float32 if each.name == "bfloat16" else each for each in (first, second))
    )


def from_annotation(annotation: Any, depth: int = 0) -> Feature:
    """For a pydantic class whose fields are plain Python types."""
    if depth > MAX_DEPTH:
        raise SpecError(f"The schema nests more than {MAX_DEPTH} deep. Flatten it.")
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return _one_of(arguments)
    if origin is list or (origin is tuple and arguments[1:] == (...,)):
        return ListOf(item=from_annotation(arguments[0], depth + 1))
    if origin is tuple:
        return TupleOf(items=[from_annotation(each, depth + 1) for each in arguments])
    if (
        origin in (typing.Union, types.UnionType)
        and len(arguments) == 2
        and type(None) in arguments
    ):
        [item] = set(arguments) - {type(None)}
        return Nullable(item=from_annotation(item, depth))
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return _one_of([member.value for member in annotation])
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields.items()
        return DictOf(fields={name: from_annotation(f.annotation, depth + 1) for name, f in fields})
    if annotation not in _ANNOTATIONS:
        raise SpecError(
            f"A record cannot hold {annotation}. For arrays, declare a Schema of Tensors."
        )
    return _ANNOTATIONS[annotation]


def _one_of(values: Sequence[Any]) -> Feature:
    """Names are classes. Numbers stay numbers, which a class's index would change."""
    is_text = all(isinstance(each, str) for each in values)
    return ClassLabel(names=values) if is_text else infer(values)
