"""Decode one image to pixels, or report why it cannot be decoded."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, PngImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from latentry.errors import SpecError
from latentry.images.color import to_rgb
from latentry.images.resize import LARGE_PIXELS, Convert, fit, resized_extent
from latentry.images.samples import (
    AS_STORED,
    PixelOptions,
    check_brightness,
    check_opaque,
    has_undeclared_band,
    is_deep_colour,
    low_bytes,
    to_eight_bits,
)
from latentry.images.sniff import HEAD_BYTES, failed_download, image_format
from latentry.schemas.recipe import Recipe
from latentry.support.helpers import exclusively
from latentry.support.imports import install_hint
from latentry.support.limits import MAX_PIXELS, MAX_PNG_CHUNK_BYTES
from latentry.support.messages import first_line
from latentry.support.process_state import SharedScope

T = TypeVar("T")
Pixels = NDArray[np.uint8]
Picture = bytes | Pixels  # an image file's content, or height x width x (1, 3 or 4)

_MP_ENTRIES = 0xB002
_decoding = SharedScope()
_IGNORE_PILLOW: Any = ("ignore", None, Warning, re.compile(r"PIL\."), 0)


class Cutout(NamedTuple):
    """A rectangle of an image that `load_picture` has loaded."""

    image: Image.Image
    corners: tuple[int, int, int, int]  # left, top, right and bottom
    note: str | None


class Decoded(NamedTuple):
    pixels: Pixels | None
    note: str | None = None  # why there are no pixels, or a warning about them


@contextmanager
def pillow_settings() -> Iterator[None]:
    """Apply our limits, refuse cut-off files, and silence warnings, which name no file."""

    def set_up(undo: ExitStack) -> None:
        undo.callback(setattr, Image, "MAX_IMAGE_PIXELS", limit := Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = limit and max(limit, MAX_PIXELS)
        undo.callback(setattr, ImageFile, "LOAD_TRUNCATED_IMAGES", ImageFile.LOAD_TRUNCATED_IMAGES)
        ImageFile.LOAD_TRUNCATED_IMAGES = False
        undo.callback(
            setattr, PngImagePlugin, "MAX_TEXT_CHUNK", chunk := PngImagePlugin.MAX_TEXT_CHUNK
        )
        PngImagePlugin.MAX_TEXT_CHUNK = max(chunk, MAX_PNG_CHUNK_BYTES)
        filters: Any = warnings.filters  # `catch_warnings` is not safe among threads
        filters.insert(0, _IGNORE_PILLOW)
        undo.callback(lambda: _IGNORE_PILLOW in filters and filters.remove(_IGNORE_PILLOW))

    with _decoding.entered(set_up):
        yield


def from_pixels(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def decode(
    picture: Picture | Image.Image | Cutout, recipe: Recipe, options: PixelOptions = AS_STORED
) -> Decoded:
    """Decode, convert and resize an image. A bad image gives a note instead of an exception.

    The options apply to files and Pillow images. An array's pixels have been through them already.
    """

    is_rgb = isinstance(picture, np.ndarray) and picture.shape == (*recipe.size, 3)
    if is_rgb and resized_extent(extent := recipe.size[::-1], recipe) == extent:
        return Decoded(np.asarray(picture))  # Pillow would only copy it

    def render(image: Image.Image, convert: Convert) -> Pixels:
        return np.asarray(fit(image, recipe, convert))

    return Decoded(*decode_with(render, picture, recipe, options))


def stored_area(picture: Picture | Cutout) -> int:
    """Return the number of pixels of an image that is known to decode, from its header."""
    if isinstance(picture, Cutout):
        left, top, right, bottom = picture.corners
        return (right - left) * (bottom - top)
    width, height, _ = upright_size(io.BytesIO(picture) if isinstance(picture, bytes) else picture)
    return width * height


@pillow_settings()
def upright_size(content: IO[bytes] | Pixels) -> tuple[int, int, int]:
    """Return an image's width and height once it is upright, and its EXIF orientation."""
    if isinstance(content, np.ndarray):
        return content.shape[1], content.shape[0], 1
    image, orientation = _open(content), 1
    with suppress(Exception):  # as in `_load_upright`. A PNG's own method would decode it
        orientation = int(Image.Image.getexif(image)[Tag.Orientation])
    is_turned = orientation in (5, 6, 7, 8) and image.format != "TIFF"  # Pillow turns that itself
    return *(image.size[::-1] if is_turned else image.size), orientation


@pillow_settings()
def load_picture(picture: Picture, options: PixelOptions) -> tuple[Image.Image | None, str | None]:
    """Like `decode`, but return the whole image as it is, to cut regions out of."""
    try:
        if isinstance(picture, np.ndarray):
            return from_pixels(picture), None
        image = _open(io.BytesIO(picture))
        with _memory_for(image):
            return load(image, options, picture)
    except Exception as error:
        return None, failure_reason(error)


def decode_whole(picture: Picture | Cutout, side: int, options: PixelOptions) -> Decoded:
    """Decode an image without cropping it, to at most `side` pixels on each side."""

    def render(image: Image.Image, convert: Convert) -> Pixels:
        if image.width * image.height > LARGE_PIXELS:  # converting it first would copy it
            image.thumbnail((2 * side, 2 * side))
        (converted := convert(image)).thumbnail((side, side))
        return np.asarray(converted)

    return Decoded(*decode_with(render, picture, Recipe(size=side, fast=True), options))


@pillow_settings()
def decode_with(
    render: Callable[[Image.Image, Convert], T],
    picture: Picture | Image.Image | Cutout,
    recipe: Recipe,
    options: PixelOptions,
) -> tuple[T | None, str | None]:
    """Like `decode`, but `render` makes the result from the upright image."""
    convert = partial(to_rgb, color_profiles=recipe.color_profiles)
    try:
        if isinstance(picture, Cutout):
            return render(picture.image.crop(picture.corners), convert), picture.note
        data = picture if isinstance(picture, bytes) else None
        if isinstance(picture, Image.Image):
            image = ImageOps.exif_transpose(picture)  # a copy, so the caller's image stays open
        elif isinstance(picture, bytes):
            image = _open(io.BytesIO(picture), recipe)
        else:
            image = from_pixels(picture)
        with _memory_for(image):
            try:
                is_array = isinstance(picture, np.ndarray)
                eight_bits, warning = (image, None) if is_array else load(image, options, data)
                return render(eight_bits, convert), warning
            finally:
                image.close()  # free it before another starts on a large one
    except SpecError:
        raise
    except Exception as error:  # Pillow's decoders raise almost any exception type on damaged input
        return None, failure_reason(error)


def _memory_for(image: Image.Image) -> AbstractContextManager[None]:
    """Let one large image be decoded at a time, since each takes up to a gigabyte."""
    return exclusively() if image.width * image.height > LARGE_PIXELS else nullcontext()


def failure_reason(error: Exception) -> str:
    """Say why an image cannot be decoded."""
    reasons = {
        MemoryError: "there is not enough memory to decode it",
        UnidentifiedImageError: "its header is damaged",
        Image.DecompressionBombError: "it has more than 256 megapixels",
    }
    return next(
        (text for kind, text in reasons.items() if isinstance(error, kind)), first_line(error)
    )


def load(
    image: Image.Image, options: PixelOptions, data: bytes | None
) -> tuple[Image.Image, str | None]:
    """Load an image upright and in 8 bits, with any warnings. `data` is the file's content."""
    note, has_low_bytes, low = _frames_note(image), is_deep_colour(image), None
    needs_order = has_undeclared_band(image) and len(options.channel_order) == 3
    if data and has_low_bytes and options.value_range:
        low = low_bytes(data, str(image.format))
    _load_upright(image)
    if needs_order:
        check_opaque(image, data)
    eight_bits = to_eight_bits(image, options, low)
    if (has_low_bytes or image.mode.startswith(("I", "F"))) and not options.value_range:
        check_brightness(eight_bits, lambda: _is_blank(image, data if has_low_bytes else None))
    return eight_bits, note


def _is_blank(image: Image.Image, deep_colour: bytes | None) -> bool:
    parts = [image, low_bytes(deep_colour, str(image.format))] if deep_colour else [image]
    return not any(np.asarray(part).any() for part in parts)


def _frames_note(image: Image.Image) -> str | None:
    try:
        if image.format == "MPO":  # cameras also store previews and depth maps this way
            kinds = (entry["Attribute"]["MPType"] for entry in vars(image)["mpinfo"][_MP_ENTRIES])
            has_more = any(kind.startswith("Multi-Frame") for kind in kinds)
        else:
            has_more = getattr(image, "is_animated", False)
    except Exception:  # damage after the first frame should not reject the image
        has_more = True
    return "only the first of its frames or pages is encoded" if has_more else None


def _open(stream: IO[bytes], recipe: Recipe | None = None) -> Image.Image:
    """Read an image's header, and refuse it if it is too large to decode."""
    data = stream.read(HEAD_BYTES)
    if not (format_ := image_format(data)):
        raise ValueError(
            f"the file is {failed_download(data) or 'not in a supported image format'}"
        )
    if format_ == "HEIF" and not _heif_is_available():
        raise ValueError(f"HEIC needs the heif extra: {install_hint('heif')}")
    image = Image.open(stream, formats=[format_])
    tags = getattr(image, "tag_v2", {})
    if Tag.DNGVersion in tags or (Tag.SubIFDs in tags and tags.get(Tag.NewSubfileType) == 1):
        raise ValueError("it is camera raw, of which only the thumbnail can be decoded")
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if recipe and recipe.fast:  # JPEG can decode at a half, a quarter or an eighth of its size
        side = min(resized_extent(image.size, recipe))
        image.draft(None, (side, side))
    return image


def _load_upright(image: Image.Image) -> None:
    image.load()
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except MemoryError:
        raise
    except Exception:  # a broken EXIF block should not reject the image
        return


@cache
def _heif_is_available() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True
