"""Any change to one weight gives a new digest, and no cosmetic change does."""

import ast
from pathlib import Path
from tempfile import mkdtemp

import ml_dtypes
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from latentry.encoders.backends import observe
from latentry.schemas.project import FunctionSpec
from latentry.store.layout import Store

HELPER = """
import functools
def project(tree, images):
    #1
    flat = images.reshape(len(images), -1)[:, :4]
    return (flat @ tree["layers"][0] + tree["layers"][1][0]).astype(tree["layers"][0].dtype)
"""
FORMS = {
    "function": """
def NAME(images):
    #2
    return project(TREE, images)
encoder = NAME
""",
    "closure": """
def build(tree):
    def NAME(images):
        #2
        return project(tree, images)
    return NAME
encoder = build(TREE)
""",
    "partial": """
def NAME(tree, images):
    #2
    return project(tree, images)
encoder = functools.partial(NAME, TREE)
""",
    "object": """
class NAME:
    def __init__(self, tree):
        self.tree = tree
    def __call__(self, images):
        #2
        return project(self.tree, images)
encoder = NAME(TREE)
""",
}
COSMETIC_EDITS = {
    "comment": lambda source: source.replace("#1", "# Flatten first."),
    "docstring": lambda source: source.replace("#2", '"""Encode a batch."""'),
    "moved down": lambda source: "\n\n\n" + source,
    "line breaks": lambda source: source.replace("project(", "project(\n\n"),
    "reformatted": lambda source: ast.unparse(ast.parse(source)),
    "renamed": lambda source: source.replace("NAME", "Renamed"),
    "annotated": lambda source: source.replace("images):", "images: object):"),
    "unused code": lambda source: source + "\nUNUSED = 3\ndef other(): return UNUSED",
    "line endings": lambda source: source.replace("\n", "\r\n"),
}

forms = st.sampled_from(sorted(FORMS))
dtypes = st.sampled_from([np.float32, ml_dtypes.bfloat16])
seeds = st.integers(0, 1000)


def weights(seed, dtype):
    """Three arrays. The probe cannot see the last one, or most of the second."""
    return np.random.default_rng(seed).normal(size=(3, 4, 5)).astype(dtype)


def digest(source, arrays, name="enc"):
    """In a new store and a new file, so that nothing is remembered."""
    folder = Path(mkdtemp(dir="."))
    (file := folder / "model.py").write_bytes(source.encode())
    tree = {"layers": [arrays[0], arrays[1]], "spare": (arrays[2],)}
    scope = {"__name__": "model", "TREE": tree}
    exec(compile(file.read_bytes(), str(file), "exec"), scope)
    spec = FunctionSpec(function=scope["encoder"], preprocess={"size": 8})
    return observe(Store.at(folder / "store"), name, spec).digest


@settings(max_examples=150)
@given(forms, dtypes, seeds, st.integers(0, 59), st.integers(0, 6))
def test_one_bit_of_one_weight_changes_the_digest(form, dtype, seed, position, bit):
    original = weights(seed, dtype)
    changed = original.copy()
    changed.reshape(-1).view(f"u{original.itemsize}")[position] ^= 1 << bit
    assert digest(HELPER + FORMS[form], changed) != digest(HELPER + FORMS[form], original)


@settings(max_examples=150)
@given(forms, dtypes, seeds, st.lists(st.sampled_from(sorted(COSMETIC_EDITS)), unique=True))
def test_cosmetic_changes_keep_the_digest(form, dtype, seed, edits):
    edited = source = HELPER + FORMS[form]
    for edit in edits:
        edited = COSMETIC_EDITS[edit](edited)
    other_layout = np.asfortranarray(weights(seed, dtype))
    assert digest(edited, other_layout, "renamed") == digest(source, weights(seed, dtype))
