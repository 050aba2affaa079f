"""Convert between batches of rows and one flat column for each leaf of the schema."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from latentry.schemas import Bytes, ClassLabel, DictOf, ListOf, Nullable, Tensor, Text, TupleOf
from latentry.schemas.features import Feature, Schema, children
from latentry.tfrecord import values as convert
from latentry.tfrecord.leaves import Column, leaves_of, numpy_dtype, root_key
from latentry.tfrecord.spans import Ints, MalformedError, boundaries, cut
from latentry.tfrecord.values import MismatchError, object_array


@dataclass(frozen=True)
class Columns:
    """A batch of dicts or tuples, stored column by column.

    Any other batch is a list of rows, or an array with the rows on its first axis.
    """

    members: Mapping[str, Any] | tuple[Any, ...]

    def __len__(self) -> int:
        members = self.members.values() if isinstance(self.members, Mapping) else self.members
        return len(next(iter(members), ()))

    def __getitem__(self, rows: slice) -> "Columns":
        if isinstance(self.members, tuple):
            return Columns(tuple(member[rows] for member in self.members))
        return Columns({name: member[rows] for name, member in self.members.items()})


def rows_of(batch: Any) -> list[Any]:
    """Convert any batch to a list of rows."""
    if not isinstance(batch, Columns):
        return list(batch)
    if isinstance(batch.members, tuple):
        return list(zip(*map(rows_of, batch.members), strict=True))
    columns = map(rows_of, batch.members.values())
    return [dict(zip(batch.members, row, strict=True)) for row in zip(*columns, strict=True)]


def by_row(batch: Any) -> Any:
    """Convert `Columns` to a list of rows, and return a list or an array unchanged."""
    return rows_of(batch) if isinstance(batch, Columns) else batch


def shred(schema: Schema, batch: Any, rounding: bool = False) -> dict[str, Column]:
    """Check a batch against the schema, and flatten it to one column per leaf.

    With `rounding`, a Python float may be rounded to a narrower float type that the user declared.
    """
    shredder = _Shredder(rounding)
    shredder.add(schema.features, root_key(schema.features), batch, ())
    for names in schema.equal_lengths:
        shredder.check_lengths(schema, names, len(batch))
    return shredder.columns


class _Shredder:
    def __init__(self, rounding: bool) -> None:
        self.rounding = rounding
        self.columns: dict[str, Column] = {}

    def add(self, feature: Feature, key: str, batch: Any, lengths: tuple[Ints, ...]) -> None:
        """Add the columns of a feature. `lengths` has the lengths of the lists that enclose it."""
        try:
            self._add(feature, key, batch if children(feature) else by_row(batch), lengths)
        except MismatchError as error:
            if error.expected is None:  # the innermost feature sets the key and the row number
                error.key, error.expected = key, feature
                for counts in reversed(lengths):
                    edges = boundaries(counts)
                    error.position = int(np.searchsorted(edges, error.position, "right")) - 1
            raise

    def check_lengths(self, schema: Schema, names: tuple[str, ...], rows: int) -> None:
        """Check that the named columns have the same length in every row."""
        lengths = np.array([self._lengths(schema.columns[name], name, rows) for name in names])
        if len(unequal := np.flatnonzero((lengths != lengths[0]).any(axis=0))):
            pairs = zip(names, lengths[:, unequal[0]], strict=True)
            error = MismatchError(int(unequal[0]), None, ", ".join(f"{n} of {k}" for k, n in pairs))
            error.key, error.expected = ", ".join(names), "equal lengths"
            raise error

    def _lengths(self, feature: Feature, key: str, rows: int) -> Ints:
        if isinstance(feature, Tensor) and feature.shape[0] is not None:
            return np.full(rows, feature.shape[0])
        column = self.columns[leaves_of(feature, key, 0)[-1].key]
        return column.lengths[0] if column.lengths else column.values[:, 0]  # from a stored shape

    def _add(self, feature: Feature, key: str, batch: Any, lengths: tuple[Ints, ...]) -> None:
        match feature:
            case Text() | Bytes():
                self.columns[key] = Column(convert.strings(batch, feature.kind == "text"), lengths)
            case ClassLabel():
                self.columns[key] = Column(convert.label_indices(batch, feature), lengths)
            case Tensor() if None not in feature.shape:
                arrays = convert.fixed_arrays(batch, feature, self.rounding)
                self.columns[key] = Column(arrays, lengths)
            case Tensor():
                self._add_varying(feature, key, batch, lengths)
            case Nullable():
                present = np.array([value is not None for value in batch], np.int64)
                non_null = [value for value in batch if value is not None]
                self.add(feature.item, key, non_null, (*lengths, present))
            case ListOf():
                for position, value in enumerate(batch):
                    if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
                        raise MismatchError(position, value)
                counts = np.array(list(map(len, batch)), np.int64)
                self.add(feature.item, key, list(chain.from_iterable(batch)), (*lengths, counts))
            case _:
                members = zip(children(feature).items(), _members(feature, batch), strict=True)
                for (name, child), column in members:
                    self.add(child, f"{key}/{name}" if key else name, column, lengths)

    def _add_varying(self, tensor: Tensor, key: str, batch: Any, lengths: tuple[Ints, ...]) -> None:
        arrays = convert.row_arrays(batch, tensor, self.rounding)
        leaf, *shape_leaf = leaves_of(tensor, key, len(lengths))
        elements = [array.reshape(-1, *leaf.shape) for array in arrays]
        empty = np.empty((0, *leaf.shape), numpy_dtype(tensor.dtype))
        counts = np.array(list(map(len, elements)), np.int64)
        self.columns[leaf.key] = Column(np.concatenate([empty, *elements]), (*lengths, counts))
        if shape_leaf:
            shapes = np.array([array.shape for array in arrays], np.int64)
            self.columns[shape_leaf[0].key] = Column(shapes.reshape(-1, len(tensor.shape)), lengths)


def _members(feature: Feature, batch: Any) -> list[Any]:
    """Split a batch of dicts or tuples into one column per member."""
    if isinstance(batch, Columns):
        members, names = batch.members, children(feature).keys()
        if isinstance(feature, DictOf) and isinstance(members, Mapping) and members.keys() == names:
            return [members[name] for name in names]
        if feature.kind == "tuple" and isinstance(members, tuple) and len(members) == len(names):
            return list(members)
        batch = rows_of(batch)
    if isinstance(feature, DictOf):
        for position, row in enumerate(batch):
            _check_keys(feature, position, row)
        return [[row.get(name) for row in batch] for name in feature.fields]
    for position, row in enumerate(batch):
        if not isinstance(row, tuple | list) or len(row) != len(children(feature)):
            raise MismatchError(position, row)
    return [[row[item] for row in batch] for item in range(len(children(feature)))]


def _check_keys(feature: DictOf, position: int, row: Any) -> None:
    if not isinstance(row, Mapping):
        raise MismatchError(position, row)
    if row.keys() == feature.fields.keys():
        return
    if extra := [name for name in row if name not in feature.fields]:
        raise MismatchError(position, row, f"the extra field {extra[0]!r}")
    for name, child in feature.fields.items():
        if name not in row and not isinstance(child, Nullable):
            raise MismatchError(position, row, f"no field {name!r}")


def unshred(schema: Schema, columns: Mapping[str, Column]) -> Any:
    """Rebuild a batch, as `Columns` or an array, from the columns of its leaves.

    Values whose size varies between rows are returned in object arrays.
    """
    return unshred_column(schema.features, root_key(schema.features), columns)


def plain(batch: Any) -> Any:
    """Convert `Columns` to the plain dicts and tuples of arrays that users receive."""
    if not isinstance(batch, Columns):
        return batch
    if isinstance(batch.members, tuple):
        return tuple(map(plain, batch.members))
    return {name: plain(member) for name, member in batch.members.items()}


def unshred_column(
    feature: Feature, key: str, columns: Mapping[str, Column], depth: int = 0
) -> Any:
    """Rebuild the batch of one feature, which is stored under `key` inside `depth` lists."""
    if members := children(feature):
        batches = {
            name: unshred_column(child, f"{key}/{name}" if key else name, columns, depth)
            for name, child in members.items()
        }
        if len(set(map(len, batches.values()))) > 1:
            raise MalformedError(f"the fields of {key!r} differ in length")
        return Columns(tuple(batches.values()) if isinstance(feature, TupleOf) else batches)
    if isinstance(feature, ListOf | Nullable):
        items = rows_of(unshred_column(feature.item, key, columns, depth + 1))
        lists = cut(items, columns[leaves_of(feature, key, depth)[0].key].lengths[depth])
        if isinstance(feature, Nullable):
            lists = [optional[0] if optional else None for optional in lists]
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
    except ValueError as error:  # an empty array with a dimension too large for numpy
        raise MalformedError(str(error)) from None
