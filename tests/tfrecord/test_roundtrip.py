"""Any schema and any data come back bit for bit: through numpy, `to_tf` and stock TFDS."""

import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from any_data import exact, nested, saved, schemas
from latentry.schemas import ListOf, Nullable
from latentry.schemas.features import children
from support import SCALE


def paths(feature):
    """The members to follow to each leaf."""
    if isinstance(feature, ListOf | Nullable):
        return paths(feature.item)
    return [
        (name, *path) for name, child in children(feature).items() for path in paths(child)
    ] or [()]


def member(value, name):
    return value[int(name[5:])] if isinstance(value, tuple) else value[name]


def along(feature, value, path, at_leaf=lambda leaf: leaf):
    """One leaf of a row as TensorFlow shows it: lists move inwards, and None is an empty list."""
    if isinstance(feature, ListOf | Nullable):
        items = value if isinstance(feature, ListOf) else [] if value is None else [value]
        return [along(feature.item, each, path, at_leaf) for each in items]
    if not path:
        return at_leaf(value)
    return along(children(feature)[path[0]], member(value, path[0]), path[1:], at_leaf)


def follow(value, path):
    return follow(member(value, path[0]), path[1:]) if path else value


@settings(max_examples=50 * SCALE)
@given(schemas, st.integers(0, 2**16))
def test_numpy_reader(schema, seed):
    with tempfile.TemporaryDirectory() as store:
        rows, latents = saved(schema, seed, store)
        assert exact(list(latents["train"])) == exact(rows)
        assert exact(latents["train"][3]) == exact(rows[3])


@pytest.mark.extended
@settings(max_examples=20 * SCALE)
@given(schemas, st.integers(0, 2**16))
def test_to_tf_and_stock_tfds(tfds, schema, seed):
    with tempfile.TemporaryDirectory() as store:
        rows, latents = saved(schema, seed, store)
        [batch] = latents["train"].to_tf(8)
        singles = list(latents["train"].to_tf())
        stock = list(tfds.builder_from_directory(latents.path).as_dataset(split="train"))
    for path in paths(schema.features):
        expected = nested([along(schema.features, row, path) for row in rows])
        assert nested(follow(batch, path)) == expected
        assert [nested(follow(row, path)) for row in singles] == expected
        found = [
            follow(row, path if children(schema.features) else ("value", *path)) for row in stock
        ]
        if isinstance(found[0], dict):  # an array that TFDS has no type for
            for key, part in (("value", np.ravel), ("shape", lambda each: np.array(each.shape))):
                expected = nested([along(schema.features, row, path, part) for row in rows])
                assert [nested(each[key]) for each in found] == expected
        else:
            assert list(map(nested, found)) == expected
