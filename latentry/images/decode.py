"""Decode one image to pixels, or report why it cannot be decoded."""

import io
import warnings
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from latentry.images.color import to_rgb
from latentry.images.resize import fit, resized_extent
from latentry.images.sniff import failed_download, image_format
from latentry.schemas.recipe import Recipe
from latentry.support.imports import install_hint
from latentry.support.messages import first_line

MAX_PIXELS = 256_000_000

Pixels = NDArray[np.uint8]
Picture = bytes | Pixels  # an image file's content, or height x width x (1, 3 or 4)

# Pillow's own limit is lower than ours, and its EXIF warnings do not name the file.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


class Decoded(NamedTuple):
    pixels: Pixels | None
    note: str | None = None  # why there are no pixels, or a warning about them


def from_pixels(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def decode(picture: Picture, recipe: Recipe) -> Decoded:
    """Decode, convert and resize an image. A bad image gives a note instead of an exception."""
    try:
        image = _open(picture, recipe) if isinstance(picture, bytes) else from_pixels(picture)
        image, warning = to_rgb(image, recipe.color_profiles)
        return Decoded(np.asarray(fit(image, recipe)), warning)
    except MemoryError:
        raise
    except UnidentifiedImageError:
        return Decoded(None, "its header is damaged")
    except Image.DecompressionBombError:
        return Decoded(None, "it has more than 256 megapixels")
    except Exception as error:  # Pillow's decoders raise almost any exception type on damaged input
        return Decoded(None, first_line(error))


def _open(data: bytes, recipe: Recipe) -> Image.Image:
    if not (format_ := image_format(data)):
        raise ValueError(
            f"the file is {failed_download(data) or 'not in a supported image format'}"
        )
    if format_ == "HEIF" and not _heif_is_available():
        raise ValueError(f"HEIC needs the heif extra: {install_hint('heif')}")
    image = Image.open(io.BytesIO(data), formats=[format_])
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if recipe.fast:  # JPEG can decode at a half, a quarter or an eighth of its size
        side = min(resized_extent(image.size, recipe))
        image.draft(None, (side, side))
    image.load()
    with suppress(Exception):  # a broken EXIF block should not reject the image
        ImageOps.exif_transpose(image, in_place=True)
    return image


@cache
def _heif_is_available() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True
