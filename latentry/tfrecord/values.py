"""Convert users' values to arrays of a leaf's type, and reject any that would lose information."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.schemas.features import ClassLabel, Tensor
from latentry.tfrecord.leaves import numpy_dtype


class MismatchError(Exception):
    """The value at `position` does not match its feature."""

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
    """Return a one-dimensional object array, even if the values are sequences."""
    return np.fromiter(values, object, len(values))


def strings(values: Any, text: bool) -> NDArray[Any]:
    """Convert values to byte strings. If `text`, they must be valid UTF-8."""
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
    """Convert class names or indices to indices. -1 is allowed and means unlabelled."""
    if not (isinstance(values, np.ndarray) and is_numeric(values.dtype)):
        indices = {name: index for index, name in enumerate(label.names)}
        values = [
            indices.get(value, value) if isinstance(value, str) else value for value in values
        ]
    numbers = fixed_arrays(values, Tensor(dtype="int64"), rounding=False)
    if len(invalid := np.flatnonzero((numbers < -1) | (numbers >= len(label.names)))):
        raise MismatchError(int(invalid[0]), numbers[invalid[0]])
    return numbers


def fixed_arrays(values: Any, tensor: Tensor, rounding: bool) -> NDArray[Any]:
    """Convert fixed-shape values to one array, with the rows on its first axis."""
    dtype = numpy_dtype(tensor.dtype)
    if isinstance(values, np.ndarray) and values.shape[1:] == tensor.shape:
        stacked = _cast(values, dtype, rounding=False)
    else:
        stacked = None if tensor.shape else _cast_scalars(values, dtype, rounding)
    if stacked is not None:
        return stacked
    shape = [side or 0 for side in tensor.shape]
    return np.array(row_arrays(values, tensor, rounding), dtype).reshape(len(values), *shape)


def row_arrays(values: Any, tensor: Tensor, rounding: bool) -> list[NDArray[Any]]:
    """Convert each value to a separate array of the tensor's dtype, and check its shape."""
    dtype = numpy_dtype(tensor.dtype)
    arrays = []
    for position, value in enumerate(values):
        array = _array(value, dtype, rounding)
        if array is not None and isinstance(value, list | tuple) and not value:
            array = array.reshape(0, *(side or 0 for side in tensor.shape[1:]))
        if array is None or not fits(array.shape, tensor.shape):
            raise MismatchError(position, value)
        arrays.append(array)
    return arrays


def fits(shape: tuple[int, ...], pattern: tuple[int | None, ...]) -> bool:
    return shape == pattern or (
        len(shape) == len(pattern)
        and all(wanted in (None, side) for side, wanted in zip(shape, pattern, strict=True))
    )


def _array(value: Any, dtype: np.dtype[Any], rounding: bool) -> NDArray[Any] | None:
    """Convert one value to an array of `dtype`, or return None if it does not fit."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return _cast(value, dtype, rounding=False)
    if not isinstance(value, list | tuple | np.ndarray):
        return _cast(np.asarray(value), dtype, rounding and type(value) is float)
    if (stacked := _cast_scalars(value, dtype, rounding)) is not None:
        return stacked
    # Item by item, because numpy would round [2**60 + 1, 0.5] to a common type.
    items = [_array(item, dtype, rounding) for item in value]
    if any(item is None for item in items) or len(set(map(np.shape, items))) > 1:  # type: ignore[arg-type]
        return None
    return np.array(items, dtype)


def _cast_scalars(values: Any, dtype: np.dtype[Any], rounding: bool) -> NDArray[Any] | None:
    """Cast numbers that all have the same type in one step. Return None for anything else."""
    types = set(map(type, values))
    if len(types) != 1 or not issubclass(type_ := types.pop(), int | float | np.generic):
        return None
    array = np.array(list(values))
    if type_ is int and array.dtype.kind not in "iu":
        return None
    return _cast(array, dtype, rounding and type_ is float)


def _cast(array: NDArray[Any], dtype: np.dtype[Any], rounding: bool) -> NDArray[Any] | None:
    """Cast an array, or return None if that would change a value.

    With `rounding`, floats may be rounded but must not overflow.
    """
    if array.dtype == dtype:
        return array
    if not is_numeric(array.dtype) or (array.dtype.kind == "b") != (dtype.kind == "b"):
        return None
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if rounding and is_float(dtype):
            preserved = np.isfinite(cast) == np.isfinite(array)
        else:
            preserved = (cast.astype(array.dtype) == array) & ((cast < 0) == (array < 0))
            preserved |= np.isnan(array) & np.isnan(cast)
    return cast if preserved.all() else None
