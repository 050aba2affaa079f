"""Puts leaves' columns back together as batches and rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from latentry.schemas.features import Feature, ListOf, Nullable, Schema, Tensor, TupleOf, children
from latentry.tfrecord.leaves import Column, leaves_of
from latentry.tfrecord.shred import Columns, rows_of
from latentry.tfrecord.spans import MalformedError, cut
from latentry.tfrecord.values import object_array


def unshred(schema: Schema, columns: Mapping[str, Column]) -> Any:
    """A batch: `Columns`, or an array. What varies in size from row to row is an object array."""
    return _batch(schema.features, "" if children(schema.features) else "value", 0, columns)


def plain(batch: Any) -> Any:
    """A batch as users get it: dicts and tuples of arrays."""
    if not isinstance(batch, Columns):
        return batch
    if isinstance(batch.members, tuple):
        return tuple(map(plain, batch.members))
    return {name: plain(member) for name, member in batch.members.items()}


def _batch(feature: Feature, key: str, depth: int, columns: Mapping[str, Column]) -> Any:
    if members := children(feature):
        batches = {
            name: _batch(child, f"{key}/{name}" if key else name, depth, columns)
            for name, child in members.items()
        }
        if len(set(map(len, batches.values()))) > 1:
            raise MalformedError(f"the fields of {key!r} differ in length")
        return Columns(tuple(batches.values()) if isinstance(feature, TupleOf) else batches)
    if isinstance(feature, ListOf | Nullable):
        items = rows_of(_batch(feature.item, key, depth + 1, columns))
        lists = cut(items, columns[leaves_of(feature, key, depth)[0].key].lengths[depth])
        if isinstance(feature, Nullable):
            lists = [given[0] if given else None for given in lists]
        return object_array(lists)
    if isinstance(feature, Tensor) and None in feature.shape:
        return object_array(_varying_arrays(feature, key, depth, columns))
    return columns[key].values


def _varying_arrays(
    tensor: Tensor, key: str, depth: int, columns: Mapping[str, Column]
) -> list[Any]:
    values, *stored_shapes = (columns[leaf.key] for leaf in leaves_of(tensor, key, depth))
    arrays = cut(values.values, values.lengths[depth])
    if not stored_shapes:
        return [array.reshape([side or len(array) for side in tensor.shape]) for array in arrays]
    shapes = stored_shapes[0].values
    sizes = list(map(math.prod, shapes.tolist()))
    if (shapes < 0).any() or sizes != list(map(len, arrays)):
        raise MalformedError(f"{key!r} does not have the shape stored with it")
    try:
        return list(map(np.reshape, arrays, shapes))
    except ValueError as error:  # empty, yet with a side too long for numpy
        raise MalformedError(str(error)) from None
