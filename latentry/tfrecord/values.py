"""Turns users' values into arrays of a leaf's type, exactly or not at all."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.schemas.features import ClassLabel, Tensor
from latentry.tfrecord.leaves import numpy_dtype


class MismatchError(Exception):
    """The value at `position` does not fit its feature."""

    def __init__(self, position: int, value: object, found: str | None = None) -> None:
        self.position = position
        self.found = found or summarize_value(value)
        self.key = ""
        self.expected: object = None


def summarize_value(value: object) -> str:
    if isinstance(value, np.ndarray) and value.ndim:
        return f"an array of {value.dtype} with shape {value.shape}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else f"{type(value).__name__} {value!s:.60}"


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype.name == "bfloat16"


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def object_array(values: Sequence[Any]) -> NDArray[Any]:
    """One-dimensional, whatever the values are."""
    return np.fromiter(values, object, len(values))


def strings(values: Any, text: bool) -> NDArray[Any]:
    encoded = []
    for position, value in enumerate(values.tolist() if isinstance(values, np.ndarray) else values):
        try:
            if text and isinstance(value, str):
                encoded.append(value.encode())
            elif isinstance(value, bytes | bytearray):
                encoded.append(value.decode().encode() if text else bytes(value))
            else:
                raise MismatchError(position, value)
        except UnicodeError:
            raise MismatchError(position, value, f"{value!a:.60}, which is not UTF-8") from None
    return object_array(encoded)


def label_indices(values: Any, label: ClassLabel) -> NDArray[Any]:
    if not (isinstance(values, np.ndarray) and is_numeric(values.dtype)):
        indices = {name: index for index, name in enumerate(label.names)}
        values = [
            indices.get(value, value) if isinstance(value, str) else value for value in values
        ]
    numbers = fixed_arrays(values, Tensor(dtype="int64"), rounding=False)
    if len(outside := np.flatnonzero((numbers < -1) | (numbers >= len(label.names)))):
        raise MismatchError(int(outside[0]), numbers[outside[0]])
    return numbers


def fixed_arrays(values: Any, tensor: Tensor, rounding: bool) -> NDArray[Any]:
    """One array with the rows on its first axis."""
    dtype = numpy_dtype(tensor.dtype)
    if isinstance(values, np.ndarray) and values.shape[1:] == tensor.shape:
        whole = _cast(values, dtype, rounding=False)
    else:
        whole = None if tensor.shape else _cast_scalars(values, dtype, rounding)
    if whole is not None:
        return whole
    shape = [side or 0 for side in tensor.shape]
    return np.array(each_array(values, tensor, rounding), dtype).reshape(len(values), *shape)


def each_array(values: Any, tensor: Tensor, rounding: bool) -> list[NDArray[Any]]:
    dtype = numpy_dtype(tensor.dtype)
    arrays = []
    for position, value in enumerate(values):
        array = _array(value, dtype, rounding)
        if array is not None and isinstance(value, list | tuple) and not value:
            array = array.reshape(0, *(side or 0 for side in tensor.shape[1:]))
        if array is None or not _fits(array.shape, tensor.shape):
            raise MismatchError(position, value)
        arrays.append(array)
    return arrays


def _fits(shape: tuple[int, ...], pattern: tuple[int | None, ...]) -> bool:
    return shape == pattern or (
        len(shape) == len(pattern)
        and all(wanted in (None, side) for side, wanted in zip(shape, pattern, strict=True))
    )


def _array(value: Any, dtype: np.dtype[Any], rounding: bool) -> NDArray[Any] | None:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return _cast(value, dtype, rounding=False)
    if not isinstance(value, list | tuple | np.ndarray):
        return _cast(np.asarray(value), dtype, rounding and type(value) is float)
    if (whole := _cast_scalars(value, dtype, rounding)) is not None:
        return whole
    # Item by item, since numpy would round [2**60 + 1, 0.5] to a common type.
    items = [_array(item, dtype, rounding) for item in value]
    if any(item is None for item in items) or len(set(map(np.shape, items))) > 1:  # type: ignore[arg-type]
        return None
    return np.array(items, dtype)


def _cast_scalars(values: Any, dtype: np.dtype[Any], rounding: bool) -> NDArray[Any] | None:
    """The quick way, for numbers that are all of one type."""
    types = set(map(type, values))
    if len(types) != 1 or not issubclass(only := types.pop(), int | float | np.generic):
        return None
    array = np.array(list(values))
    if only is int and array.dtype.kind not in "iu":
        return None
    return _cast(array, dtype, rounding and only is float)


def _cast(array: NDArray[Any], dtype: np.dtype[Any], rounding: bool) -> NDArray[Any] | None:
    if array.dtype == dtype:
        return array
    if not is_numeric(array.dtype) or (array.dtype.kind == "b") != (dtype.kind == "b"):
        return None
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if rounding and is_float(dtype):
            kept = np.isfinite(cast) == np.isfinite(array)
        else:
            kept = (cast.astype(array.dtype) == array) & ((cast < 0) == (array < 0))
            kept |= np.isnan(array) & np.isnan(cast)
    return cast if kept.all() else None
