"""Random schemas, random rows for them, and ways to compare values bit for bit."""

from itertools import pairwise

import numpy as np
from hypothesis import strategies as st

import latentry
from latentry.schemas import (
    Bytes,
    ClassLabel,
    DictOf,
    ListOf,
    Nullable,
    Schema,
    Tensor,
    Text,
    TupleOf,
)
from latentry.schemas.features import DType
from latentry.tfrecord.leaves import numpy_dtype

sides = st.sampled_from([None, None, 1, 2, 3])
shapes = st.lists(sides, max_size=3) | st.just([70])
tensors = st.builds(Tensor, dtype=st.sampled_from(DType.__args__), shape=shapes)
features = st.recursive(
    tensors | tensors | st.sampled_from([Text(), Bytes(), ClassLabel(names=("a", "b", "c"))]),
    lambda inner: st.one_of(
        st.builds(ListOf, item=inner),
        st.builds(Nullable, item=inner.filter(lambda each: not isinstance(each, Nullable))),
        st.builds(
            DictOf, fields=st.dictionaries(st.sampled_from(["a", "b", "é x"]), inner, min_size=1)
        ),
        st.builds(TupleOf, items=st.lists(inner, min_size=1, max_size=4)),
    ),
    max_leaves=5,
)
schemas = st.builds(Schema, features=features, compression=st.sampled_from(["none", "zlib"]))


def draw(feature, random):
    """Random bits, so NaN payloads, subnormals and the integers' extremes all occur."""
    match feature:
        case Tensor():
            shape = [random.integers(4) if side is None else side for side in feature.shape]
            dtype = numpy_dtype(feature.dtype)
            bits = random.integers(
                2 if dtype.kind == "b" else 256, size=(*shape, dtype.itemsize), dtype="u1"
            )
            return bits.view(dtype).reshape(shape)[()]
        case Text():
            return "".join("a\0é漢😀 "[n] for n in random.integers(6, size=random.integers(4)))
        case Bytes():
            return random.bytes(random.choice([0, 1, 200]))
        case ClassLabel():
            return np.int64(random.integers(-1, 3))
        case ListOf():
            return [draw(feature.item, random) for _ in range(random.integers(3))]
        case Nullable():
            return draw(feature.item, random) if random.integers(2) else None
        case DictOf():
            return {name: draw(each, random) for name, each in feature.fields.items()}
    return tuple(draw(each, random) for each in feature.items)


def exact(value):
    if isinstance(value, dict):
        return {name: exact(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(exact, value))
    return (value.dtype.name, value.shape, value.tobytes()) if hasattr(value, "dtype") else value


def nested(value):
    """Arrays and ragged tensors alike as nested lists of each element's type and bits."""
    if hasattr(value, "ragged_rank"):
        inner, edges = nested(value.values), value.row_splits.numpy()
        return [inner[start:stop] for start, stop in pairwise(edges)]
    value = value.numpy() if hasattr(value, "numpy") else value
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    if isinstance(value, list) or value.ndim:
        return [nested(each) for each in value]
    return value.dtype.name, value.tobytes()


def saved(schema, seed, store):
    random = np.random.default_rng(seed)
    rows = [draw(schema.features, random) for _ in range(5)]
    return rows, latentry.save(rows, name="data", schema=schema, store=store)
