"""Decide by their pixels which neighbours are copies of each other.

Latents cannot: a resized copy's latent may be further away than that of a merely similar image.
Every pair is first judged on tiny grey sketches, so that few images have to be read again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.images.decode import Pixels
from latentry.tfrecord.spans import Ints

Mask = NDArray[np.bool_]

# Distances between sketches, as shares of their contrast. Resizing and JPEG barely change one.
_IDENTICAL = 0.025
_SIMILAR = 0.2
# Similar sketches must also be this much closer than the tenth neighbour's is. That tells a copy
# from one of many look-alikes, such as handwritten ones.
_STANDS_OUT = 0.15
_ROUNDING = 0.5
# For the 32-pixel images: their distance as a share of contrast, and a local mark in grey levels.
_SAME_DETAIL = 0.3
_MARK = 32
_BLOCK_ROWS = 8192


def find_copies(
    rows: Ints, neighbours: Ints, sketch: Pixels, read: Callable[[Ints], Pixels]
) -> Mask:
    """Mark the neighbours of each of `rows` that are copies of it. `read` gives small images."""
    is_copy = np.zeros(neighbours.shape, bool)
    for start in range(0, len(rows), _BLOCK_ROWS):
        own, others = rows[start : start + _BLOCK_ROWS], neighbours[start : start + _BLOCK_ROWS]
        likely = _sketches_match(sketch[own][:, None], sketch[others], others[:, -1:] >= 0)
        is_copy[start : start + _BLOCK_ROWS] = likely & (others >= 0)
    places, ranks = np.nonzero(is_copy)
    for start in range(0, len(places), _BLOCK_ROWS):
        place, rank = places[start : start + _BLOCK_ROWS], ranks[start : start + _BLOCK_ROWS]
        pairs = np.stack([rows[place], neighbours[place, rank]])
        needed, where = np.unique(pairs, return_inverse=True)
        blocks = np.array_split(where.reshape(pairs.shape), len(place) // 512 + 1, axis=1)
        images = read(needed)
        is_copy[place, rank] = np.concatenate([_details_match(*images[both]) for both in blocks])
    return is_copy


def _sketches_match(own: Pixels, others: Pixels, has_tenth: Mask) -> Mask:
    distance = _rms(np.subtract(own, others, dtype=np.float32)) - _ROUNDING
    contrast = np.minimum(own.std(-1, np.float32), others.std(-1, np.float32))
    stands_out = ~has_tenth | (distance <= _STANDS_OUT * distance[:, -1:])
    return np.asarray(distance <= np.where(stands_out, _SIMILAR, _IDENTICAL) * contrast)


def _details_match(first: Pixels, second: Pixels) -> Mask:
    """Return which pairs differ only slightly, and all over, unlike one scene with other marks."""
    matches = np.asarray((first == second).all((1, 2, 3)))
    if matches.all():
        return matches
    a, b = first[~matches].astype(np.float32), second[~matches].astype(np.float32)
    distance = _rms((a - b).reshape(len(a), -1))
    contrast = np.minimum(a.std((1, 2)).mean(-1), b.std((1, 2)).mean(-1))
    is_marked = largest_mark(a.mean(3, keepdims=True), b.mean(3, keepdims=True)) > _MARK
    is_marked |= largest_mark(a, b) > _MARK / 2 + 8 * distance  # JPEG smears colours more
    matches[~matches] = (distance <= _SAME_DETAIL * contrast) & ~is_marked
    return matches


def largest_mark(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return how far any pixel lies outside the values around it in the other image.

    Blur, and a shift of less than a pixel, stay within those values.
    """
    from scipy.ndimage import maximum_filter, minimum_filter  # slow to import

    around = (1, 3, 3, 1)
    excess = [
        np.maximum(a - maximum_filter(b, around), minimum_filter(b, around) - a).max((1, 2, 3))
        for a, b in ((first, second), (second, first))
    ]
    return np.asarray(np.maximum(*excess))


def _rms(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", values, values) / values.shape[-1]))
