"""How the numbers of an array become pictures: axes, value range and channel order."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.errors import SpecError
from latentry.images.decode import Pixels
from latentry.schemas.project import ImagesSpec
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
class PixelReading:
    name: str  # for errors
    layout: str
    spec: ImagesSpec
    transposed: bool = False  # MATLAB's axes come reversed

    def pictures(self, block: NDArray[Any]) -> Pixels:
        """(N, height, width, channels) from rows of the array, or from all of a single image."""
        layout = self.layout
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
