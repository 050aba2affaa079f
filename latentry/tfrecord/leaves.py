"""The mapping from a schema to the keys and encodings of an Example.

These rules define the storage format, so changing any of them requires a new format version.

Every schema flattens to leaves. A leaf holds elements of one fixed shape, nested in `depth` lists.
A missing value is stored as an empty list, and an array's unknown dimension is stored as a list.
Keys and encodings are the ones that TFDS would choose for the same features.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentry.errors import SpecError
from latentry.schemas import Bytes, ClassLabel, ListOf, Nullable, Schema, Tensor, Text
from latentry.schemas.features import Feature, children
from latentry.tfrecord.example import Kind
from latentry.tfrecord.spans import Ints

# Integer arrays up to this size count as metadata and stay readable by plain `parse_example`.
_MAX_NATIVE_INTEGERS = 64
MAX_CHANNELS = 1 << 16


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  (adds bfloat16 to numpy, and takes over a second)
    return np.dtype(name)


@dataclass(frozen=True)
class Leaf:
    key: str
    dtype: str  # a numeric dtype, "text" or "bytes"
    depth: int
    shape: tuple[int, ...] = ()
    encoding: str = "none"  # TFDS's terms: "none" for a native list, "bytes" or "zlib"
    channels: int = 0  # the number of means in its statistics; 0 for labels, shapes and strings

    @property
    def is_string(self) -> bool:
        return self.dtype in ("text", "bytes")

    @property
    def kind(self) -> Kind:
        if self.is_string or self.encoding != "none":
            return Kind.BYTES
        return Kind.FLOAT if self.dtype == "float32" else Kind.INT64

    @property
    def repeated(self) -> bool:
        """Whether each element is a separate string. Otherwise a record has one payload."""
        return self.kind is Kind.BYTES and self.depth > (0 if self.is_string else 1)

    @property
    def element_size(self) -> int:
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return self.element_size * numpy_dtype(self.dtype).itemsize

    @property
    def values_key(self) -> str:
        return self.key if self.depth < 2 else f"{self.key}/ragged_flat_values"

    @property
    def length_keys(self) -> list[str]:
        return [f"{self.key}/ragged_row_lengths_{level}" for level in range(self.depth - 1)]

    @property
    def wire_keys(self) -> list[str]:
        """Every Example key that this leaf is stored under."""
        return [self.values_key, *self.length_keys]


class Column(NamedTuple):
    """A leaf's elements for a batch of records, and the lengths of its lists, outermost first."""

    values: NDArray[Any]
    lengths: tuple[Ints, ...] = ()

    @property
    def rows(self) -> int:
        return len(self.lengths[0] if self.lengths else self.values)


def _stores_shape(tensor: Tensor, depth: int) -> bool:
    """Return whether a tensor's shape is stored next to its values.

    It is stored if the number of values is not enough to restore it, in Latentry or in TFDS.
    """
    unknown = tensor.shape.count(None)
    return unknown > 1 or (unknown == 1 and depth > 0 and tensor.shape[0] is not None)


def root_key(row: Feature) -> str:
    """Return the key of a whole row. Only one that is a single value has a name."""
    return "" if children(row) else "value"


def innermost(feature: Feature) -> Feature:
    """Return what a feature holds inside any lists and nullables."""
    return innermost(feature.item) if isinstance(feature, ListOf | Nullable) else feature


def leaves_of(feature: Feature, key: str, depth: int, zlib: bool = False) -> list[Leaf]:
    """Flatten a feature that is stored under `key` and nested in `depth` lists."""
    match feature:
        case Text() | Bytes():
            return [Leaf(key, feature.kind, depth)]
        case ClassLabel():
            return [Leaf(key, "int64", depth)]
        case ListOf() | Nullable():
            return leaves_of(feature.item, key, depth + 1, zlib)
        case Tensor():
            return _tensor_leaves(feature, key, depth, zlib)
    members = {f"{key}/{name}": child for name, child in children(feature).items()}
    return [leaf for path, child in members.items() for leaf in leaves_of(child, path, depth, zlib)]


def schema_leaves(schema: Schema) -> dict[str, list[Leaf]]:
    """Return the leaves of each top-level column, and check that their keys are unique."""
    zlib = schema.compression == "zlib"
    leaves = {name: leaves_of(feature, name, 0, zlib) for name, feature in schema.columns.items()}
    keys = Counter(key for group in leaves.values() for leaf in group for key in leaf.wire_keys)
    if clashes := [key for key, count in keys.items() if count > 1]:
        raise SpecError(f"Two fields would both be stored under {clashes[0]!r}. Rename one.")
    return leaves


def _tensor_leaves(tensor: Tensor, key: str, depth: int, zlib: bool) -> list[Leaf]:
    if _stores_shape(tensor, depth):
        encoding = _encoding(tensor, depth, zlib, ())
        return [
            Leaf(f"{key}/value", tensor.dtype, depth + 1, (), encoding, channels=1),
            Leaf(f"{key}/shape", "int64", depth, (len(tensor.shape),)),
        ]
    fixed = tuple(side for side in tensor.shape if side is not None)
    encoding = _encoding(tensor, depth, zlib, fixed)
    last_axis = (tensor.shape or (1,))[-1] or 1
    channels = last_axis if last_axis <= MAX_CHANNELS else 1
    return [Leaf(key, tensor.dtype, depth + (None in tensor.shape), fixed, encoding, channels)]


def _encoding(tensor: Tensor, depth: int, zlib: bool, element: tuple[int, ...]) -> str:
    """Choose a tensor's TFDS encoding. `element` is the shape of one element of its leaf."""
    if tensor.dtype == "uint32":  # TensorFlow cannot decode it from bytes
        return "none"
    one_payload = depth + (None in tensor.shape) == 1
    if zlib and (element or one_payload):
        return "zlib"
    native_would_round = tensor.dtype in ("float16", "bfloat16", "float64")
    tfds_needs_bytes = depth == 0 and _stores_shape(tensor, depth)
    is_large = tensor.dtype != "float32" and math.prod(element) > _MAX_NATIVE_INTEGERS
    return "bytes" if native_would_round or tfds_needs_bytes or is_large else "none"
