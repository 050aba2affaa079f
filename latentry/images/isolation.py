"""Decode files in helper processes, so that decoding scales with the cores and survives a crash."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from PIL import Image

from latentry.images.decode import Cutout, Decoded, Picture, Pixels, decode_whole, load_picture
from latentry.images.resize import LARGE_PIXELS
from latentry.images.samples import PixelOptions
from latentry.support.helpers import CrashError, in_helper

T = TypeVar("T")
Loaded = tuple[Image.Image | None, str | None]


def decode_each(decode: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Call `decode` with each job's arguments. It returns a result or None, and a note.

    A job's first argument is its image, or the reason that it cannot be read. Images that are
    pixels already stay in this process, where they cost less than sending them would.
    """
    if not any(isinstance(job[0], bytes) for job in jobs):
        return _decode_here(decode, jobs)
    try:
        return in_helper(_decode_here, decode, jobs)
    except CrashError:
        return [_decode_alone(decode, job) for job in jobs]


def load_whole(picture: Picture | str, options: PixelOptions) -> Loaded:
    """Call `load_picture` in a helper.

    A large image is too costly to send back, so once the helper survives it, it is loaded here.
    """
    [(image, note)] = decode_each(_load_if_small, [(picture, options)])
    if isinstance(picture, bytes) and not (image or note):
        return load_picture(picture, options)
    return image, note


def made_from_whole(
    picture: Picture | Cutout, side: int, options: PixelOptions, use: Callable[[Pixels], T]
) -> tuple[T | None, str | None]:
    """Like `decode_whole`, but return what `use` makes of the pixels."""
    pixels, note = decode_whole(picture, side, options)
    return None if pixels is None else use(pixels), note


def _decode_here(decode: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
    return [Decoded(None, job[0]) if isinstance(job[0], str) else decode(*job) for job in jobs]


def _decode_alone(decode: Callable[..., Any], job: tuple[Any, ...]) -> Any:
    try:
        return in_helper(_decode_here, decode, [job])[0]
    except CrashError as error:
        return Decoded(None, f"its decoder crashed ({error.cause})")


def _load_if_small(picture: Picture, options: PixelOptions) -> Loaded:
    image, note = load_picture(picture, options)
    if image and isinstance(picture, bytes):
        # A plain copy, since the subclass of each file format pickles in its own way.
        return (None, None) if image.width * image.height > LARGE_PIXELS else (image.copy(), note)
    return image, note
