"""Find the rows of one set that are likely copies of another's, from their latents alone."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.vectors import Vectors, unit_length
from latentry.tfrecord.spans import Ints
from latentry.validation.neighbours import Cells, as_float16, nearest_among

_WIDTH = 128
_BLOCK_ROWS = 4096
_CALIBRATION_ROWS = 2000
_LARGEST_RATIO = 0.5

Halves = NDArray[np.float16]


def projected(vectors: Vectors, centre: Vectors) -> Halves:
    """Shrink vectors by a random projection, so that every row of a large set fits in memory."""
    offsets = vectors - centre
    return as_float16(unit_length(offsets @ _projection(len(centre))))


def originals(reference: Halves, other: Halves) -> Ints:
    """Return the row of the reference that each other row is a likely copy of, or -1.

    A copy is much nearer to its original than to its tenth nearest row of the reference.
    """
    vectors, rows = np.concatenate([reference, other]), np.arange(len(reference) + len(other))
    is_reference, cells = rows < len(reference), Cells.untrained(vectors)
    own = rows[is_reference][:: len(reference) // _CALIBRATION_ROWS + 1]
    queries = np.concatenate([own, rows[~is_reference]])
    nearest = nearest_among(vectors, cells, queries, is_reference)
    blocks = np.array_split(np.arange(len(queries)), len(queries) // _BLOCK_ROWS + 1)
    ratios = np.concatenate([_ratios(vectors, queries[block], nearest[block]) for block in blocks])
    # Chance gives low ratios in few dimensions. In any number of them, about one unrelated row in
    # 4,000 falls below the fourth power of the median.
    limit = min(np.median(ratios[: len(own)]) ** 4, _LARGEST_RATIO)
    return np.where(ratios <= limit, nearest[:, 0], -1)[len(own) :]


def _ratios(vectors: Halves, queries: Ints, nearest: Ints) -> Vectors:
    """Divide each query's distance to its nearest neighbour by that to its farthest one."""
    offsets = vectors[nearest].astype(np.float32) - vectors[queries, None]
    distances = np.where(nearest >= 0, np.linalg.norm(offsets, axis=2), 0)
    return np.asarray(distances[:, 0] / distances.max(1).clip(1e-9))


@cache
def _projection(width: int) -> Vectors:
    gaussian = np.random.default_rng(0).normal(size=(width, min(width, _WIDTH)))
    return np.linalg.qr(gaussian).Q.astype(np.float32)
