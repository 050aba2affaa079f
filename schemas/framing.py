"""Aspect buckets and views: the sizes and parts of an image that a set encodes."""

from functools import cache
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from latentry.schemas.base import Model, option
from latentry.support.limits import MAX_SIDE

PLAIN, FLIP = "plain", "flip"

Size = tuple[int, int]  # height, width


class BucketsSpec(Model):
    """Sizes with sides that are multiples of `step`, and an area of up to `size` squared."""

    size: Annotated[int, Field(gt=0, le=MAX_SIDE)]
    step: PositiveInt = option("Bucket sides are multiples of this.", "", 64, name="bucket_step")
    upscale: bool = option("Enlarge images to fill their buckets.", default=True)

    @model_validator(mode="before")
    @classmethod
    def _from_size(cls, fields: Any) -> Any:
        return {"size": fields} if isinstance(fields, int) else fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.size % self.step:
            raise ValueError(f"size {self.size} must be a multiple of step ({self.step})")
        return self

    def __str__(self) -> str:
        return f"{self.size} in steps of {self.step}" + ("" if self.upscale else ", no upscaling")

    @property
    def sizes(self) -> list[Size]:
        return _bucket_sizes(self.size, self.step)

    def size_for(self, height: int, width: int) -> Size:
        """Return an image's bucket. Without `upscale`, it shrinks until the image covers it."""
        bucket = min(self.sizes, key=lambda size: abs(size[1] / size[0] - width / height))
        if self.upscale:
            return bucket
        if min(height, width) < self.step:
            raise ValueError(f"it is {height}x{width}, under the buckets' step, and upscale is off")
        tallest, widest = (side - side % self.step for side in (height, width))
        return min(bucket[0], tallest), min(bucket[1], widest)


@cache
def _bucket_sizes(size: int, step: int) -> list[Size]:
    """Return the buckets that kohya's sd-scripts makes, with sides from half to twice `size`."""
    widths = (width for width in range(step, 2 * size + 1, step) if 2 * width >= size)
    pairs = [(min(size * size // width // step * step, 2 * size), width) for width in widths]
    both_ways = {bucket for h, w in pairs if 2 * h >= size for bucket in ((h, w), (w, h))}
    return sorted(both_ways, key=lambda bucket: bucket[::-1])


class ViewsSpec(Model):
    """The views of each image that are stored after the plain one."""

    flip: bool = option("Also store each image's mirror image.", default=False)
    crops: Annotated[int, Field(ge=0, le=32)] = option("Also store this many random crops.", "", 0)
    seed: Annotated[int, Field(ge=0)] = option("The seed of those crops.", "", 0, name="crop_seed")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.seed and not self.crops:
            raise ValueError("seed is for the crops, so set crops too")
        return self

    def __str__(self) -> str:
        return ", ".join(self.names)

    @property
    def names(self) -> list[str]:
        """Each view's name, in stored order. It says all that defines the view."""
        seed = f" with seed {self.seed}" if self.seed else ""
        crops = [f"crop {number}{seed}" for number in range(1, self.crops + 1)]
        return [PLAIN, *([FLIP] if self.flip else []), *crops]


class Buckets(BucketsSpec):
    """Buckets as a lineage stores them. Keys from a later Latentry are kept."""

    model_config = ConfigDict(extra="allow", from_attributes=True)


class Views(ViewsSpec):
    model_config = ConfigDict(extra="allow", from_attributes=True)
