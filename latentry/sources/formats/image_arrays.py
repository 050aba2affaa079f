"""Read images from one array, which holds pixels or the bytes of image files."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.errors import SpecError
from latentry.images.decode import Pixels
from latentry.images.sniff import image_format
from latentry.schemas.project import ImagesSpec
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.values import is_float, is_numeric

_CHANNELS = (1, 3, 4)
_SHORTEST_SIDE = 5  # in a guess; anything shorter is more likely a box or a colour
_ROUNDING = 1e-4  # resizing in floats overshoots by about this much


def layouts(shape: tuple[int, ...], dtype: np.dtype[Any], spec: ImagesSpec) -> list[str]:
    """The sensible ways to read an array as images. The user's own word is the only one."""
    if not is_numeric(dtype) or not shape or 0 in shape:
        return []
    if spec.shape:
        if math.prod(shape[1:]) != math.prod(spec.shape):
            return []
        shape = (shape[0], *spec.shape)
    if spec.layout:
        sides = dict(zip(spec.layout, shape, strict=False))
        return [spec.layout] * (len(spec.layout) == len(shape) and sides.get("C", 1) in _CHANNELS)

    def fits(layout: str) -> bool:
        sides = dict(zip(layout, shape, strict=True))
        if "N" not in layout and (sides["C"] == 1 or dtype.itemsize > 2) and sides["C"] != 3:
            return False  # (40, 30, 4) integers are boxes
        return sides.get("C", 1) in _CHANNELS and min(sides["H"], sides["W"]) >= _SHORTEST_SIDE

    if len(shape) == 4:
        possible = [each for each in ("NHWC", "NCHW") if shape[each.index("C")] in _CHANNELS]
        return list(filter(fits, possible)) or possible
    return list(filter(fits, ("NHW", "HWC", "CHW"))) if len(shape) == 3 else []


@dataclass(frozen=True)
class ArrayLayout:
    name: str  # for errors
    axes: str
    spec: ImagesSpec
    transposed: bool = False  # MATLAB's axes come reversed

    def pictures(self, block: NDArray[Any]) -> Pixels:
        """(N, height, width, channels) from rows of the array, or from all of a single image."""
        layout = self.axes
        if self.spec.shape:
            block = block.reshape(len(block), *self.spec.shape)
        for axis in "CN":
            if axis not in layout:
                block, layout = block[None], axis + layout
        block = block.transpose(
            [layout.index(axis) for axis in ("NWHC" if self.transposed else "NHWC")]
        )
        if self.spec.channel_order == "bgr" and block.shape[3] >= 3:
            block = block[..., [2, 1, 0, 3][: block.shape[3]]]
        return np.ascontiguousarray(self._scaled(block))

    def _scaled(self, block: NDArray[Any]) -> Any:
        black, white = self.spec.value_range or (0, _usual_white(block.dtype))
        if block.dtype == np.uint8 and (black, white) == (0, 255):
            return block
        low, high, slack = float(block.min()), float(block.max()), (white - black) * _ROUNDING
        if not black - slack <= low <= high <= white + slack:
            raise SpecError(
                f"{self.name} has {block.dtype} values from {low:.4g} to {high:.4g}, outside "
                f"{black:g} to {white:g}. Give the values of black and white as value_range "
                "(--value-range LOW HIGH)."
            )
        return ((block.astype(np.float64) - black) * (255 / (white - black)) + 0.5).astype(np.uint8)


def _usual_white(dtype: np.dtype[Any]) -> int:
    if is_float(dtype) or dtype.kind == "b":
        return 1
    return int(np.iinfo(dtype).max) if dtype.itemsize == 2 else 255


@dataclass(frozen=True)
class ImageArray:
    """An array that holds pixels, or else the bytes of image files."""

    array: Any
    layout: ArrayLayout | None = None
    cell: str | int | None = None  # where in a row the bytes are
    single: bool = False

    def __len__(self) -> int:
        return 1 if self.single else int(self.array.shape[0])

    @property
    def step(self) -> int:
        return block_rows(math.prod(self.array.shape[1:]) * 8) if self.layout else 32

    def read(self, start: int, stop: int) -> Any:
        rows = (
            self.array[start:stop]
            if not self.single
            else self.array[:]
            if self.array.shape
            else self.array[()]
        )
        if self.layout:
            return self.layout.pictures(rows)
        cells = (
            [rows] if self.single else rows if self.cell is None else [r[self.cell] for r in rows]
        )
        return [
            each.tobytes() if isinstance(each, np.ndarray | np.void) else bytes(each)
            for each in cells
        ]


def encoded_images(array: Any) -> ImageArray | None:
    """Where its first row holds the bytes of an image file."""
    if array.shape is None or 0 in array.shape or len(array.shape) > 2:
        return None
    readings = []
    if array.dtype.names:
        readings = [ImageArray(array, cell=name) for name in array.dtype.names] * (
            len(array.shape) == 1
        )
    elif array.dtype.kind in "OSV":
        cells = range(array.shape[1])[::-1] if len(array.shape) == 2 else [None]
        readings = [ImageArray(array, cell=cell, single=not array.shape) for cell in cells[:16]]
    elif array.dtype == np.uint8 and array.shape and array.shape[-1] < 1 << 27:
        readings = [ImageArray(array, single=len(array.shape) == 1)]  # one file, or padded rows
    for images in readings:
        first = array[:1][0] if array.shape and not images.single else None
        value = first if images.cell is None or first is None else first[images.cell]
        is_bytes = images.single or isinstance(value, bytes | np.ndarray | np.void)
        if is_bytes and any(map(image_format, images.read(0, 8))):
            return images
    return None
