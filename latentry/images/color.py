"""Convert any Pillow mode to 8-bit sRGB. Pillow's `convert` clips 16 bits and ignores alpha."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_BASE_MODES = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}
_PROFILE_SPACES = {"RGB": "RGB", "L": "GRAY", "CMYK": "CMYK"}
_NEARLY_BLACK = 16


def to_rgb(image: Image.Image, color_profiles: bool) -> Image.Image:
    """Convert an 8-bit image, or any part of one, to sRGB on a white background."""
    profile = image.info.get("icc_profile") if color_profiles else None
    base = _BASE_MODES.get(image.mode, "RGB")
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
    return image


def to_eight_bits(image: Image.Image) -> tuple[Image.Image, str | None]:
    """Scale a 16-bit or float image to 8 bits, with a warning if the result is nearly black."""
    if not image.mode.startswith(("I", "F")):
        return image, None
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= white:
        raise ValueError(f"its values range from {low} to {high}, outside 0 to {white}")
    grey = Image.fromarray((values * np.float32(255 / white) + np.float32(0.5)).astype(np.uint8))
    grey.info["icc_profile"] = image.info.get("icc_profile")
    if isinstance(transparent := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(values != transparent).convert("L"))
    brightest = float(high) * 255 / white
    warning = f"it is nearly black once scaled to 8 bits: its brightest pixel is {brightest:.0f}"
    return grey, warning if brightest < _NEARLY_BLACK else None


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Build the transform from an ICC profile to sRGB.

    Return None if the profile is already sRGB, is broken or does not match the mode.
    """
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != _PROFILE_SPACES[mode]:
            return None
        if "sRGB" in (source.profile.profile_description or ""):
            return None
        target = ImageCms.createProfile("sRGB")
        # Threads share the transform, and its one-pixel cache is not thread-safe.
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, TypeError, ValueError, ImageCms.PyCMSError):
        return None
