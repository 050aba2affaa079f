"""Convert other libraries' values to plain Python and numpy, without importing the libraries."""

import sys
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from enum import Enum
from typing import Any

import numpy as np
from pydantic import BaseModel

from latentry.errors import DataError
from latentry.schemas.features import MAX_DEPTH
from latentry.tfrecord.leaves import numpy_dtype

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH + 2:  # allow for a batch around a row; the schema checks the exact limit
        raise DataError(f"The data is nested more than {MAX_DEPTH} deep. Flatten it.")


def to_array(value: Any) -> Any:
    """Convert a TensorFlow, JAX or PyTorch tensor to a numpy array with the same bits."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # PyTorch cannot convert it to numpy
            return value.view(sys.modules["torch"].int16).numpy().view(numpy_dtype("bfloat16"))
    if hasattr(value, "ragged_rank"):
        return value.numpy()
    return np.asarray(value) if hasattr(value, "__array__") else value


def native(value: Any, copy: bool, depth: int = 0) -> Any:
    """Convert a value, recursively, to plain Python containers, scalars and numpy arrays.

    Set `copy` if the result will be kept, because a generator may reuse one buffer for every row.
    """
    if type(value) in _SCALARS or isinstance(value, np.generic):
        return value
    check_depth(depth)
    if isinstance(value, Mapping):
        return {key: native(item, copy, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        simple = _SCALARS.issuperset(map(type, value))
        items = value if simple else (native(item, copy, depth + 1) for item in value)
        return list(items) if isinstance(value, list) else tuple(items)
    if isinstance(value, BaseModel):
        return native(dict(value), copy, depth)
    if is_dataclass(value) and not isinstance(value, type):
        return native(asdict(value), copy, depth)
    if isinstance(value, Enum):
        return native(value.value, copy, depth + 1)
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        return [native(item, copy, depth + 1) for item in value] if value.ndim else None
    if not isinstance(array := to_array(value), np.ndarray):
        return value
    if array.dtype.names:
        return {name: native(array[name], copy, depth + 1) for name in array.dtype.names}
    if array.dtype.kind in "OSUT":
        return native(array.tolist(), copy, depth)
    if copy or not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="), copy=copy)
    return array if array.ndim else array[()]


def size_of(value: Any, depth: int = 0) -> int:
    """Estimate the size of a value in bytes."""
    if isinstance(size := getattr(value, "nbytes", None), int):
        return size
    if hasattr(value, "numpy"):
        return size_of(to_array(value))
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, Mapping | list | tuple):
        check_depth(depth)
        items = value.values() if isinstance(value, Mapping) else value
        return 8 + sum(size_of(item, depth + 1) for item in items)
    return 8
