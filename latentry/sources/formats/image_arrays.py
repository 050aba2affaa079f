"""One array that holds images, as pixels or as the bytes of image files."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentry.images.sniff import image_format
from latentry.sources.formats.array_layout import PixelReading
from latentry.tfrecord.shards import block_rows


@dataclass(frozen=True)
class Images:
    """An array that holds pixels, or else the bytes of image files."""

    array: Any
    pixels: PixelReading | None = None
    cell: str | int | None = None  # where in a row the bytes are
    single: bool = False

    def __len__(self) -> int:
        return 1 if self.single else int(self.array.shape[0])

    @property
    def step(self) -> int:
        return block_rows(math.prod(self.array.shape[1:]) * 8) if self.pixels else 32

    def read(self, start: int, stop: int) -> Any:
        rows = (
            self.array[start:stop]
            if not self.single
            else self.array[:]
            if self.array.shape
            else self.array[()]
        )
        if self.pixels:
            return self.pixels.pictures(rows)
        cells = (
            [rows] if self.single else rows if self.cell is None else [r[self.cell] for r in rows]
        )
        return [
            each.tobytes() if isinstance(each, np.ndarray | np.void) else bytes(each)
            for each in cells
        ]


def encoded_images(array: Any) -> Images | None:
    """Where its first row holds the bytes of an image file."""
    if array.shape is None or 0 in array.shape or len(array.shape) > 2:
        return None
    readings = []
    if array.dtype.names:
        readings = [Images(array, cell=name) for name in array.dtype.names] * (
            len(array.shape) == 1
        )
    elif array.dtype.kind in "OSV":
        cells = range(array.shape[1])[::-1] if len(array.shape) == 2 else [None]
        readings = [Images(array, cell=cell, single=not array.shape) for cell in cells[:16]]
    elif array.dtype == np.uint8 and array.shape and array.shape[-1] < 1 << 27:
        readings = [Images(array, single=len(array.shape) == 1)]  # one file, or padded rows
    for images in readings:
        first = array[:1][0] if array.shape and not images.single else None
        value = first if images.cell is None or first is None else first[images.cell]
        is_bytes = images.single or isinstance(value, bytes | np.ndarray | np.void)
        if is_bytes and any(map(image_format, images.read(0, 8))):
            return images
    return None
