"""Turn an image's stored samples into 8-bit channels in RGB order. Pillow would clip 16 bits."""

import io
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag

from latentry.support.digests import digest_values

FOURTH_BAND_ADVICE = "set channel_order to rgba for transparency, or to rgbx to leave it out"

NEARLY_BLACK = 16
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")


class PixelOptions(NamedTuple):
    """The user's options for reading the stored samples: their range and channel order."""

    value_range: tuple[float, float] | None = None
    channel_order: str = "rgb"

    def key(self, file_digest: str) -> str:
        """Return the cache key of an image file that is decoded with these options."""
        return file_digest if self == AS_STORED else digest_values(file_digest, *self)

    def channels(self, count: int) -> list[int]:
        """Return the stored channels to keep, in RGBA order."""
        order = [2, 1, 0, 3] if self.channel_order.startswith("bgr") and count > 2 else range(4)
        return list(order)[: min(count, 3 if self.channel_order.endswith("x") else 4)]


AS_STORED = PixelOptions()


def is_deep_colour(image: Image.Image) -> bool:
    """Return whether an unloaded image has 16-bit colour, of which Pillow keeps the high bytes."""
    return any(_DEEP_COLOUR.search(str(tile.args)) for tile in getattr(image, "tile", ())[:1])


def low_bytes(data: bytes, format_: str) -> Image.Image:
    """Decode the low bytes of a 16-bit colour image, by claiming the opposite byte order."""

    def swapped(match: re.Match[str]) -> str:
        is_big = match[2] == "B" or (match[2] == "N" and sys.byteorder == "big")
        return f"{match[1]};16{'L' if is_big else 'B'}"

    def swap(args: Any) -> Any:
        return (
            _DEEP_COLOUR.sub(swapped, args) if isinstance(args, str) else (swap(args[0]), *args[1:])
        )

    image = Image.open(io.BytesIO(data), formats=[format_])
    image.tile = [tile._replace(args=swap(tile.args)) for tile in image.tile]
    return ImageOps.exif_transpose(image)


def to_eight_bits(
    image: Image.Image, options: PixelOptions, low: Image.Image | None = None
) -> Image.Image:
    """Scale the samples to 8 bits and reorder the channels. `low` comes from `low_bytes`."""
    is_deep = image.mode.startswith(("I", "F"))
    if not is_deep and options == AS_STORED:
        return image
    profile, transparent = image.info.get("icc_profile"), image.info.get("transparency")
    if is_deep:
        values = np.asarray(image)
        default = (0, 1 if image.mode == "F" else 65535)
        result = Image.fromarray(_scaled(values, *options.value_range or default))
        if is_white_zero(image):
            result = ImageOps.invert(result)
        if isinstance(transparent, int):
            result.putalpha(Image.fromarray(values != transparent).convert("L"))
    else:
        values = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        if options.value_range:
            colour = values[..., :3]
            if low:
                colour = colour.astype(np.uint16) << 8 | np.asarray(low)[..., :3]
            elif options.value_range[1] > 255:
                raise ValueError("it decodes to 8 bits, but value_range goes above 255")
            values[..., :3] = _scaled(colour, *options.value_range)
        result = Image.fromarray(values[..., options.channels(values.shape[2])])
    result.info["icc_profile"] = profile
    return result


def is_white_zero(image: Image.Image) -> bool:
    """Return whether a deep TIFF is WhiteIsZero, which Pillow applies only to 8 bits."""
    tags = getattr(image, "tag_v2", {})
    return image.mode.startswith(("I", "F")) and tags.get(Tag.PhotometricInterpretation) == 0


def check_brightness(image: Image.Image, is_blank: Callable[[], bool]) -> None:
    """Raise if a deep image is nearly black in 8 bits, as one of 12 bits stored in 16 is."""
    colour = image.split()[: 3 if image.mode.startswith("RGB") else 1]
    brightest = max(int(np.max(np.asarray(band))) for band in colour)
    if brightest <= NEARLY_BLACK and not is_blank():
        raise ValueError(
            f"it would be nearly black, with no value over {brightest}: set value_range"
        )


def has_undeclared_band(image: Image.Image) -> bool:
    """Return whether a TIFF has a fourth band that it does not declare as transparency."""
    tags = getattr(image, "tag_v2", {})
    has_more = image.mode.startswith("RGB") and tags.get(Tag.SamplesPerPixel, 3) > 3
    return has_more and not any(tags.get(Tag.ExtraSamples, ()))


def check_opaque(image: Image.Image, data: bytes | None) -> None:
    """Raise unless a loaded TIFF's fourth band is opaque. Pillow may have left that band out."""
    if image.mode != "RGBA" and data:
        tiff: Any = Image.open(io.BytesIO(data), formats=["TIFF"])
        tiff.tile = [
            t._replace(args=(t.args[0].replace("X", "A", 1), *t.args[1:])) for t in tiff.tile
        ]
        tiff._mode, image = "RGBA", tiff
    with suppress(ValueError, OSError):
        if image.getchannel("A").getextrema()[0] == 255:
            return
    raise ValueError(f"its fourth band may be transparency or infrared: {FOURTH_BAND_ADVICE}")


def _scaled(values: Any, black: float, white: float) -> Any:
    low, high = values.min(), values.max()
    if not black <= low <= high <= white:
        raise ValueError(
            f"its values range from {low} to {high}, outside {black:g} to {white:g}: "
            "set value_range"
        )
    scaled = values - np.float32(black)
    scaled *= np.float32(255 / (white - black))
    scaled += np.float32(0.5)
    return scaled.astype(np.uint8)
