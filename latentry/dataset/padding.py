"""Pad values that vary in size, or may be missing, to one array and a mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.schemas.features import ClassLabel, Feature, ListOf, Nullable, Tensor
from latentry.tfrecord.leaves import innermost, numpy_dtype

MASK = "_mask"  # after the name of a padded column

Padded = tuple[NDArray[Any], NDArray[np.bool_]]


def is_dense(feature: Feature) -> bool:
    """Return whether a batch of the feature is one array of numbers."""
    is_fixed = isinstance(feature, Tensor) and None not in feature.shape
    return is_fixed or isinstance(feature, ClassLabel)


def needs_padding(feature: Feature) -> bool:
    return isinstance(innermost(feature), Tensor | ClassLabel) and not is_dense(feature)


def stacked(feature: Feature, values: Sequence[Any]) -> NDArray[Any]:
    """Stack values of a dense feature, even if there are none."""
    tensor = feature if isinstance(feature, Tensor) else Tensor(dtype="int64")
    shape = [side or 0 for side in tensor.shape]
    return np.array(values, numpy_dtype(tensor.dtype)).reshape(len(values), *shape)


def padded(feature: Feature, values: Sequence[Any]) -> Padded:
    """Pad numbers with 0 and labels with -1. The mask ends at the last axis that can vary."""
    if is_dense(feature):
        return stacked(feature, values), np.ones(len(values), bool)
    if isinstance(feature, Tensor):
        return _padded_arrays(feature, values)
    assert isinstance(feature, ListOf | Nullable)
    if isinstance(feature, Nullable):
        present = np.array([value is not None for value in values], bool)
        items = [value for value in values if value is not None]
    else:
        lengths = np.array(list(map(len, values)), np.int64)
        present = np.arange(lengths.max(initial=0)) < lengths[:, None]
        items = [item for value in values for item in value]
    inner, inner_mask = padded(feature.item, items)
    filler = -1 if isinstance(innermost(feature), ClassLabel) else 0
    array = np.full(present.shape + inner.shape[1:], filler, inner.dtype)
    mask = np.zeros(present.shape + inner_mask.shape[1:], bool)
    array[present], mask[present] = inner, inner_mask
    return array, mask


def _padded_arrays(tensor: Tensor, arrays: Sequence[NDArray[Any]]) -> Padded:
    shape = [
        side or max((array.shape[axis] for array in arrays), default=0)
        for axis, side in enumerate(tensor.shape)
    ]
    masked_axes = len(shape) - tensor.shape[::-1].index(None)
    result = np.zeros((len(arrays), *shape), numpy_dtype(tensor.dtype))
    mask = np.zeros((len(arrays), *shape[:masked_axes]), bool)
    for row, array in enumerate(arrays):
        corner: Any = (row, *map(slice, array.shape[:masked_axes]))
        result[corner], mask[corner] = array, True
    return result, mask
