"""Make the small previews that validation needs, so that each image is decoded only once."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from latentry.images.decode import Pixels
from latentry.images.pictures import thumbnail_uri

# Sketches are for the audit, squares for the report's sample, and thumbnails for its map.
Kind = Literal["sketch", "square", "thumbnail"]
KINDS: tuple[Kind, ...] = get_args(Kind)

SKETCH, SQUARE, THUMBNAIL = 8, 32, 72  # their sides
MAPPED_ROWS = 2000


def previews(kind: Kind, images: Sequence[Pixels]) -> list[bytes]:
    """Make a preview of each image."""
    if kind == "thumbnail":
        return [thumbnail_uri(pixels, THUMBNAIL).encode() for pixels in images]
    small = _squares(np.stack(images))
    return [preview.tobytes() for preview in (sketches(small) if kind == "sketch" else small)]


def first_previews(pixels: Pixels, count: int) -> list[bytes]:
    """Make one image's previews of the first `count` kinds in `KINDS`."""
    small = _squares(pixels[None])
    made = [sketches(small).tobytes(), small.tobytes()][:count]
    return made + previews("thumbnail", [pixels]) if count == len(KINDS) else made


def _squares(images: Pixels) -> Pixels:
    return _shrink(images, min(SQUARE, *images.shape[1:3]))


def sketches(images: Pixels) -> Pixels:
    """Reduce square images to `SKETCH` by `SKETCH` grey pixels."""
    grey = images.sum(3, keepdims=True, dtype=np.uint16)
    return np.asarray(_shrink(grey, SKETCH).reshape(len(images), -1) // 3, np.uint8)


def _shrink(images: NDArray[Any], side: int) -> NDArray[Any]:
    """Resize a batch of images to squares, by averaging boxes of pixels."""
    sums, area = images, np.ones((1, 1), np.uint32)
    for axis in (1, 2):
        if (length := images.shape[axis]) != side:
            starts = np.arange(side) * length // side
            sizes = np.diff(starts, append=length).clip(1)
            if axis == 1 and length % side == 0:  # ten times as fast as reduceat
                boxes = sums.reshape(len(sums), side, length // side, *sums.shape[2:])
                largest = np.iinfo(images.dtype).max * (length // side + 1)
                sums = boxes.sum(2, np.min_scalar_type(largest))  # a narrow type is faster again
            else:
                sums = np.add.reduceat(sums, starts, axis, np.uint32)
            area = area * np.expand_dims(sizes, 2 - axis)
    return np.asarray((sums + area[..., None] // 2) // area[..., None], images.dtype)
