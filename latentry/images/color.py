"""Convert any 8-bit Pillow mode to sRGB. Pillow's `convert` ignores alpha and colour profiles."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_BASE_MODES = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}
_PROFILE_SPACES = {"RGB": "RGB", "L": "GRAY", "CMYK": "CMYK"}
_GREY = 128
_GREY_TOLERANCE = 16  # variants of sRGB differ by a few levels, and a linear one by 60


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


@lru_cache(maxsize=32)
def is_misnamed_srgb(profile: bytes | None) -> bool:
    """Return whether a profile has sRGB in its name but other tones, as a linear one does."""
    if not (profile and any(_to_srgb(profile, mode) for mode in _PROFILE_SPACES)):
        return False
    return "sRGB" in (
        ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile.profile_description or ""
    )


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Build the transform from an ICC profile to sRGB.

    Return None if the profile is already sRGB, is broken or does not match the mode.
    """
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != _PROFILE_SPACES[mode]:
            return None
        target = ImageCms.createProfile("sRGB")
        # Threads share the transform, and its one-pixel cache is not thread-safe.
        transform = ImageCms.buildTransform(
            source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
        grey = np.asarray(transform.apply(Image.new(mode, (1, 1), "grey")))
        keeps_grey = abs(grey.mean() - _GREY) < _GREY_TOLERANCE
        is_srgb = keeps_grey and "sRGB" in (source.profile.profile_description or "")
        return None if is_srgb else transform
    except (OSError, TypeError, ValueError, ImageCms.PyCMSError):
        return None
