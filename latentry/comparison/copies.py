"""Find the rows of one set that are likely copies of another's, from their latents alone."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.vectors import Vectors, unit_length
from latentry.tfrecord.spans import Ints
from latentry.validation.neighbours import Cells, as_float16, nearest_among

_WIDTH = 128
_BLOCK_ROWS = 4096
# A copy is this much nearer to its original than to the tenth nearest row of the reference.
_RATIO = 1 / 3

Halves = NDArray[np.float16]


def projected(vectors: Vectors, centre: Vectors) -> Halves:
    """Shrink vectors by a random projection, so that every row of a large set fits in memory."""
    offsets = vectors - centre
    return as_float16(unit_length(offsets @ _projection(len(centre))))


def originals(reference: Halves, other: Halves) -> Ints:
    """Return the row of the reference that each other row is a likely copy of, or -1."""
    vectors, found = np.concatenate([reference, other]), np.full(len(other), -1)
    rows = np.arange(len(vectors))
    is_reference = rows < len(reference)
    nearest = nearest_among(vectors, Cells.untrained(vectors), rows[~is_reference], is_reference)
    for block in np.array_split(np.arange(len(other)), len(other) // _BLOCK_ROWS + 1):
        near = nearest[block]
        distances = np.linalg.norm(vectors[near].astype(np.float32) - other[block, None], axis=2)
        is_copy = distances[:, 0] <= _RATIO * np.where(near >= 0, distances, 0).max(1)
        found[block[is_copy]] = near[is_copy, 0]
    return found


@cache
def _projection(width: int) -> Vectors:
    gaussian = np.random.default_rng(0).normal(size=(width, min(width, _WIDTH)))
    return np.linalg.qr(gaussian).Q.astype(np.float32)
