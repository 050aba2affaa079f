"""Read images from one array, which holds pixels or the bytes of image files."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.errors import SpecError
from latentry.images.decode import Pixels
from latentry.images.samples import FOURTH_BAND_ADVICE, PixelOptions
from latentry.images.sniff import image_format
from latentry.schemas.project import ImagesSpec
from latentry.support.limits import MAX_ARRAY_IMAGES, MAX_MEMBER_BYTES
from latentry.support.messages import byte_size
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.values import is_float, is_numeric

_CHANNELS = (1, 3, 4)
_SHORTEST_SIDE = 5  # when guessing a layout; a shorter axis is more likely a box or a colour
_VALUES_AT_ONCE = 1 << 22
_ROUNDING = 1e-4  # resizing in floats overshoots by about this much


def layouts(shape: tuple[int, ...], dtype: np.dtype[Any], spec: ImagesSpec) -> list[str]:
    """Return the plausible layouts of an array of images. `spec.layout` excludes all others."""
    if not is_numeric(dtype) or not shape or 0 in shape:
        return []
    if spec.shape:
        if math.prod(shape[1:]) != math.prod(spec.shape):
            return []
        shape = (shape[0], *spec.shape)
    if len(shape) > 1 and math.prod(shape[1:]) == 1:  # Caffe's labels are (N, 1, 1, 1)
        return []
    if spec.layout:
        sides = dict(zip(spec.layout, shape, strict=False))
        is_valid = len(spec.layout) == len(shape) and sides.get("C", 1) in _CHANNELS
        return [spec.layout] if is_valid else []

    def fits(layout: str) -> bool:
        sides = dict(zip(layout, shape, strict=True))
        if "N" not in layout and (sides["C"] == 1 or dtype.itemsize > 2) and sides["C"] != 3:
            return False  # (40, 30, 4) integers are boxes
        return sides.get("C", 1) in _CHANNELS and min(sides["H"], sides["W"]) >= _SHORTEST_SIDE

    if len(shape) == 4:
        possible = [axes for axes in ("NHWC", "NCHW") if shape[axes.index("C")] in _CHANNELS]
        return list(filter(fits, possible)) or possible
    return list(filter(fits, ("NHW", "HWC", "CHW"))) if len(shape) == 3 else []


@dataclass(frozen=True)
class ArrayLayout:
    """One way to read an array as pixels: its axis order, such as NCHW, and the options."""

    name: str  # for errors
    axes: str
    spec: ImagesSpec
    transposed: bool = False  # MATLAB stores its axes in reverse order
    band_advice: str = FOURTH_BAND_ADVICE
    range_advice: str = (
        "Set the values of black and white with value_range (--value-range LOW HIGH)."
    )

    def pictures(self, block: NDArray[Any]) -> Pixels:
        """Convert rows of the array, or one whole image, to uint8 (N, height, width, channels)."""
        layout = self.axes
        if self.spec.shape:
            block = block.reshape(len(block), *self.spec.shape)
        for axis in "CN":
            if axis not in layout:
                block, layout = block[None], axis + layout
        order = "NWHC" if self.transposed else "NHWC"
        block = block.transpose([layout.index(axis) for axis in order])
        if self.spec.channel_order != "rgb":
            options = PixelOptions(channel_order=self.spec.channel_order)
            block = block[..., options.channels(block.shape[3])]
        pictures = np.ascontiguousarray(self._scaled(block))
        if len(self.spec.channel_order) == 3 and (pictures[..., 3:] < 255).any():
            raise SpecError(
                f"The fourth band of {self.name} may be transparency or infrared: "
                f"{self.band_advice}."
            )
        return pictures

    def _scaled(self, block: NDArray[Any]) -> Any:
        black, white = self.spec.value_range or (0, _default_white(block.dtype))
        if block.dtype == np.uint8 and (black, white) == (0, 255):
            return block
        low, high, slack = float(block.min()), float(block.max()), (white - black) * _ROUNDING
        if not black - slack <= low <= high <= white + slack:
            raise SpecError(
                f"{self.name} has {block.dtype} values from {low:.4g} to {high:.4g}, outside "
                f"{black:g} to {white:g}. {self.range_advice}"
            )
        scaled = np.empty(block.shape, np.uint8)
        step = max(_VALUES_AT_ONCE // block[:, 0].size, 1)  # a float64 copy of it all may not fit
        for top in range(0, block.shape[1], step):
            values = block[:, top : top + step].astype(np.float64)
            scaled[:, top : top + step] = (values - black) * (255 / (white - black)) + 0.5
        return scaled


def _default_white(dtype: np.dtype[Any]) -> int:
    if is_float(dtype) or dtype.kind == "b":
        return 1
    return int(np.iinfo(dtype).max) if dtype.itemsize == 2 else 255


@dataclass(frozen=True)
class ImageArray:
    """An array that holds pixels or, if it has no layout, the bytes of image files."""

    array: Any
    layout: ArrayLayout | None = None
    cell: str | int | None = None  # the field or column of a row that holds the bytes
    single: bool = False  # the whole array is one image

    def __len__(self) -> int:
        return 1 if self.single else int(self.array.shape[0])

    @property
    def step(self) -> int:
        """The number of rows to read at a time."""
        return (
            block_rows(self._values * 8) if self.layout else min(block_rows(self.image_bytes), 32)
        )

    @property
    def _values(self) -> int:
        return math.prod(self.array.shape[0 if self.single else 1 :])

    @property
    def image_bytes(self) -> int:
        return self._values * int(self.array.dtype.itemsize)

    def check_limits(self, subject: str) -> None:
        """Refuse from the array's shape alone, since a tiny file can declare any shape."""
        if self.image_bytes > MAX_MEMBER_BYTES:
            size = byte_size(self.image_bytes)
            raise SpecError(f"{subject}: each image takes {size}, over the limit of 512 MiB.")
        if len(self) > MAX_ARRAY_IMAGES:
            raise SpecError(
                f"{subject}, over the limit of {MAX_ARRAY_IMAGES:,} images in an array."
            )

    def read(self, start: int, stop: int) -> Any:
        if self.single:
            rows = self.array[:] if self.array.shape else self.array[()]
        else:
            rows = self.array[start:stop]
        if self.layout:
            return self.layout.pictures(rows)
        if self.single:
            return [_to_bytes(rows)]
        return [_to_bytes(row if self.cell is None else row[self.cell]) for row in rows]


def _to_bytes(cell: Any) -> bytes:
    return cell.tobytes() if isinstance(cell, np.ndarray | np.void) else bytes(cell)


def encoded_images(array: Any) -> ImageArray | None:
    """Return the array as an ImageArray if its first rows hold the bytes of image files."""
    if 0 in array.shape or len(array.shape) > 2:
        return None
    candidates = []
    if array.dtype.names:
        if len(array.shape) == 1:
            candidates = [ImageArray(array, cell=name) for name in array.dtype.names]
    elif array.dtype.kind in "OSV":
        cells = range(array.shape[1])[::-1] if len(array.shape) == 2 else [None]
        candidates = [ImageArray(array, cell=cell, single=not array.shape) for cell in cells[:16]]
    elif array.dtype == np.uint8 and array.shape and array.shape[-1] < 1 << 27:
        candidates = [ImageArray(array, single=len(array.shape) == 1)]  # one file, or padded rows
    for images in candidates:
        if images.image_bytes > MAX_MEMBER_BYTES:
            continue
        first = array[:1][0] if array.shape and not images.single else None
        value = first if images.cell is None or first is None else first[images.cell]
        is_bytes = images.single or isinstance(value, bytes | np.ndarray | np.void)
        rows = (images.read(row, row + 1)[0] for row in range(min(len(images), 8)))
        if is_bytes and any(map(image_format, rows)):
            return images
    return None
