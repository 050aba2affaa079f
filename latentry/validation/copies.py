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

SKETCH = 8

# Pixel distances, as shares of the images' contrast.
_IDENTICAL = 0.04
_SIMILAR = 0.2
# Similar images must also be this much closer than the tenth neighbour is. That tells a copy from
# one of many look-alikes, such as handwritten ones.
_STANDS_OUT = 0.15
_SKETCH_MARGIN = 1.5
_BLOCK_ROWS = 8192


def sketches(images: Pixels) -> Pixels:
    """Reduce square images to `SKETCH` by `SKETCH` grey pixels."""
    grey = images.sum(3, keepdims=True, dtype=np.uint16)
    return np.asarray(shrink(grey, SKETCH).reshape(len(images), -1) // 3, np.uint8)


def shrink(images: NDArray[Any], side: int) -> NDArray[Any]:
    """Resize a batch of images to squares, by averaging boxes of pixels."""
    sums, area = images, np.ones((1, 1), np.uint32)
    for axis in (1, 2):
        if (length := images.shape[axis]) != side:
            starts = np.arange(side) * length // side
            sums = np.add.reduceat(sums, starts, axis, np.uint32)
            area = area * np.expand_dims(np.diff(starts, append=length).clip(1), 2 - axis)
    return np.asarray((sums + area[..., None] // 2) // area[..., None], images.dtype)


def find_copies(
    rows: Ints, neighbours: Ints, sketch: Pixels, read: Callable[[Ints], Pixels]
) -> NDArray[np.bool_]:
    """Mark the neighbours of each of `rows` that are copies of it. `read` gives small images."""
    is_copy = np.zeros(neighbours.shape, bool)
    for start in range(0, len(rows), _BLOCK_ROWS):
        own, others = rows[start : start + _BLOCK_ROWS], neighbours[start : start + _BLOCK_ROWS]
        grey = sketch[own][:, None, :, None], sketch[others][..., None]
        likely = _look_copied(*grey, grey[1][:, -1:], others[:, -1:] >= 0, _SKETCH_MARGIN)
        is_copy[start : start + _BLOCK_ROWS] = likely & (others >= 0)
    places, ranks = np.nonzero(is_copy)
    for start in range(0, len(places), _BLOCK_ROWS):
        place, rank = places[start : start + _BLOCK_ROWS], ranks[start : start + _BLOCK_ROWS]
        tenth = neighbours[place, -1]
        triples = np.stack([rows[place], neighbours[place, rank], tenth.clip(0)])
        needed, where = np.unique(triples, return_inverse=True)
        images = read(needed).reshape(len(needed), -1, 3)
        first, second, reference = (images[side] for side in where.reshape(triples.shape))
        is_copy[place, rank] = _look_copied(first, second, reference, tenth >= 0)
    return is_copy


def _look_copied(
    first: Pixels, second: Pixels, tenth: Pixels, has_tenth: NDArray[np.bool_], margin: float = 1
) -> NDArray[np.bool_]:
    """Compare images whose last two axes are pixels and channels."""

    def distance_to(other: Pixels) -> NDArray[Any]:
        differences = np.subtract(first, other, dtype=np.float32)
        squares = np.einsum("...pc,...pc->...", differences, differences)
        return np.asarray(np.sqrt(squares / (first.shape[-2] * first.shape[-1])))

    contrast = np.minimum(*(image.std(-2, np.float32).mean(-1) for image in (first, second)))
    # The margin is also in grey levels, because rounding matters in a sketch with little contrast.
    distance = (distance_to(second) - 2 * (margin - 1)) / margin
    stands_out = ~has_tenth | (distance <= _STANDS_OUT * distance_to(tenth))
    return np.asarray(distance <= np.where(stands_out, _SIMILAR, _IDENTICAL) * contrast)
