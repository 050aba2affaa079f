"""Decode the images that are passed to `Latents.embed`, as those of the release were decoded."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from latentry.errors import DataError, SpecError
from latentry.images.decode import Picture, Pixels, decode
from latentry.images.samples import AS_STORED, PixelOptions
from latentry.images.views import Frame, Frames, decode_views
from latentry.ingest.natives import to_array
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.project import ImagesSpec
from latentry.schemas.recipe import Recipe
from latentry.schemas.release import ImagesLineage
from latentry.sources.entries import picture_digest
from latentry.sources.formats.image_arrays import ArrayLayout, layouts
from latentry.sources.image_files import is_image
from latentry.sources.listing import walk_files
from latentry.store.fs import Location, locate
from latentry.support.ordering import natural_order
from latentry.support.progress import log
from latentry.support.threads import thread_map

_ONE_IMAGE = (str, os.PathLike, bytes, bytearray, memoryview, Image.Image, Mapping)
_RANGE_ADVICE = "Pass pixels that are not normalised: uint8, or like the set's own arrays."

T = TypeVar("T")
Query = tuple[str, Picture | Image.Image]  # with a name for messages


def query_pixels(images: Any, source: ImagesLineage, recipe: Recipe) -> Iterator[Pixels]:
    """Yield the pixels of one image, an array of images, or an iterable of either."""
    return _decoded(images, source, lambda picture, options: decode(picture, recipe, options))


def query_views(images: Any, source: ImagesLineage, key: LatentKey) -> Iterator[list[Frame]]:
    """Like `query_pixels`, with every view that a set of this key stores."""

    def views(picture: Picture | Image.Image, options: PixelOptions) -> Frames:
        digest = ""
        if key.views and key.views.crops:
            content = np.asarray(picture) if isinstance(picture, Image.Image) else picture
            digest = picture_digest(content, options)
        return decode_views(picture, digest, key, key.view_names, options)

    return _decoded(images, source, views)


def _decoded(
    images: Any,
    source: ImagesLineage,
    use: Callable[[Picture | Image.Image, PixelOptions], tuple[T | None, str | None]],
) -> Iterator[T]:
    """Decode each image with `use`, and raise if one fails.

    The source's options describe its own images. So those of an array source, such as BGR order,
    are not applied to a file.
    """
    keys = ("layout", "shape", "channel_order", "value_range")
    spec = ImagesSpec(path="", **{key: source.source[key] for key in keys if key in source.source})
    for_files = PixelOptions(spec.value_range, spec.channel_order)
    if for_files != AS_STORED and "array_dtypes" not in source.model_fields_set:
        log.warning(
            "This release does not record whether its source held files or arrays, so its "
            "channel_order and value_range are applied to both."
        )

    def decode_one(query: Query) -> T:
        name, picture = query
        result, note = use(picture, AS_STORED if source.array_dtypes else for_files)
        if result is None:
            is_closed = getattr(picture, "fp", True) is None and getattr(picture, "tile", None)
            reason = "its file was closed before it was loaded" if is_closed else note
            raise DataError(f"{name} cannot be decoded: {reason}.")
        if note:
            log.warning(f"{name}: {note}.")
        return result

    return thread_map(decode_one, _queries(images, spec, source.array_dtypes))


def _queries(images: Any, spec: ImagesSpec, dtypes: tuple[str, ...]) -> Iterator[Query]:
    is_list = isinstance(images, Iterable) and not _is_one_input(images)
    for number, image in enumerate(images if is_list else [images]):
        name, image = f"images[{number}]" if is_list else "images", _unwrapped(image)
        if isinstance(image, str | os.PathLike):
            yield from ((str(file), file.read()) for file in _image_files(locate(image)))
        elif isinstance(image, bytes | Image.Image):
            yield name, image
        elif hasattr(image, "shape"):
            is_single = is_list or hasattr(image, "detach")  # a PyTorch image has three axes
            pictures = _pictures(name, to_array(image), is_single, spec, dtypes)
            yield from ((name, picture) for picture in pictures)
        else:
            raise SpecError(
                f"{name} has the type {type(image).__name__}. Pass paths, files, PIL images or "
                "arrays of pixels."
            )


def _image_files(path: Location) -> list[Location]:
    """Return the file, or the images in the folder and below it, in the order of their paths."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise SpecError(f"{path} is not a file or a folder. Pass the path of an image, or text=.")
    names = natural_order(walk_files(path))
    if not (names := [n for n in names if is_image(n, b"") or is_image(n, (path / n).head())]):
        raise SpecError(f"{path} holds no image files.")
    return [path / name for name in names]


def _is_one_input(value: Any) -> bool:
    """Return whether an iterable is one image or one array of pixels, and not a list."""
    if isinstance(value, _ONE_IMAGE) or hasattr(value, "read"):
        return True
    if not hasattr(value, "shape"):
        return False
    return len(value.shape) == 0 or to_array(value).dtype.kind not in "OSUT"


def _unwrapped(image: Any) -> Any:
    """Return the content of a buffer, an open file or a scalar tensor."""
    if hasattr(image, "read"):
        return image.getvalue() if hasattr(image, "getvalue") else image.read()
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    return np.asarray(image).item() if getattr(image, "shape", None) == () else image


def _pictures(
    name: str, array: NDArray[Any], is_single: bool, spec: ImagesSpec, dtypes: tuple[str, ...]
) -> Pixels:
    """Convert one image or a batch to uint8 NHWC. With `is_single`, three axes are one image."""
    shape = array.shape
    if spec.shape and array.ndim <= 2 and shape[-1:] == (math.prod(spec.shape),):
        array = array.reshape(-1, *spec.shape)
    elif array.ndim == 2 or (is_single and array.ndim == 3):
        array = array[None]
    value_range = spec.value_range if _has_source_range(array.dtype, spec, dtypes) else None
    is_16_bit = array.dtype.kind in "iu" and array.itemsize == 2
    if is_16_bit and not (value_range or array.dtype.name in dtypes) and 0 < array.max() < 4096:
        raise SpecError(
            f"{name} would be nearly black as {array.dtype} pixels. Convert it to uint8."
        )
    unstated = spec.model_copy(update={"layout": None, "shape": None, "value_range": value_range})
    possible = layouts(array.shape, array.dtype, unstated)
    axes = (spec.layout or "").removeprefix("N")
    for stated in (axes, f"N{axes}") if axes else ():
        fits = layouts(array.shape, array.dtype, unstated.model_copy(update={"layout": stated}))
        if fits and ("C" in stated or stated in possible or not possible):
            possible = fits
    if len(possible) != 1:
        problem = f"may be {' or '.join(possible)}" if possible else "is not that of images"
        raise SpecError(
            f"{name} has the shape {shape}, which {problem}. Pass a list of images, such as "
            "[image], each with 1, 3 or 4 channels."
        )
    advice = "leave it out, or pass an RGBA image of Pillow's", _RANGE_ADVICE
    return ArrayLayout(name, possible[0], unstated, False, *advice).pictures(array)


def _has_source_range(dtype: np.dtype[Any], spec: ImagesSpec, dtypes: tuple[str, ...]) -> bool:
    """Return whether an array is of the source's kind, so that its `value_range` applies."""
    if not dtypes:  # the source held files
        return dtype != np.uint8 or not spec.value_range or spec.value_range[1] <= 255
    return dtype.name in dtypes or ("float" in dtype.name and "float" in "".join(dtypes))
