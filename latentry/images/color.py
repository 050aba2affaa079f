"""Any of Pillow's modes to 8-bit sRGB. Its own `convert` clips 16 bits and ignores alpha."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_PROFILE_SPACES = {"RGB": "RGB", "L": "GRAY", "CMYK": "CMYK"}
_NEARLY_BLACK = 16


def to_rgb(image: Image.Image, color_profiles: bool) -> tuple[Image.Image, str | None]:
    """The picture, and a warning where it may not be what the user expects."""
    profile = image.info.get("icc_profile") if color_profiles else None
    warning = None
    if image.mode.startswith(("I", "F")):
        image, warning = _to_eight_bits(image)
    base = "L" if image.mode in ("1", "L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode != base:
        image = image.convert(base)
    if profile and (transform := _to_srgb(profile, base)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image, warning


def darkness_warning(brightest: float) -> str | None:
    if brightest >= _NEARLY_BLACK:
        return None
    return f"it is nearly black once scaled to 8 bits: its brightest pixel is {brightest:.0f}"


def _to_eight_bits(image: Image.Image) -> tuple[Image.Image, str | None]:
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= white:
        raise ValueError(f"its values run from {low} to {high}, outside 0 to {white}")
    grey = Image.fromarray((values * np.float32(255 / white) + np.float32(0.5)).astype(np.uint8))
    if isinstance(transparent := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(values != transparent).convert("L"))
    return grey, darkness_warning(float(high) * 255 / white)


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is broken or does not fit the mode."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != _PROFILE_SPACES[mode]:
            return None
        if "sRGB" in (source.profile.profile_description or ""):
            return None
        target = ImageCms.createProfile("sRGB")
        # Threads share the transform, and its one-pixel cache is not theirs to share.
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, TypeError, ValueError, ImageCms.PyCMSError):
        return None
