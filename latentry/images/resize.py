"""Resize, crop or pad an image to a recipe's size. Every filter but nearest is antialiased."""

import math
from collections.abc import Callable
from functools import partial

from PIL import Image

from latentry.schemas.recipe import Recipe
from latentry.support.imports import import_simd_resizer

Extent = tuple[int, int]  # width, height: Pillow's order, not the recipe's
Box = tuple[float, float, float, float]
Place = tuple[float, float]  # a crop's x and y position, each in [0, 1) of the free space
Convert = Callable[[Image.Image], Image.Image]

# Above this ratio of resized to cropped area, crop first: a thin image could grow to gigabytes.
_MAX_AREA_RATIO = 64
_TALL_RATIO = 100
_WIDEST_FILTER = 3  # Lanczos reaches this many pixels to each side
_PILLOW_FILTERS = {each.name.lower(): each for each in Image.Resampling}
_SIMD_FILTERS = {
    "box": "box",
    "bilinear": "bilinear",
    "bicubic": "catmull_rom",
    "lanczos": "lanczos3",
}

LARGE_PIXELS = 32_000_000
_STRIP_PIXELS = 2_000_000


def resized_extent(extent: Extent, recipe: Recipe) -> Extent:
    """Return the size of the resized image, before it is cropped or padded."""
    (width, height), (target_height, target_width) = extent, recipe.size
    if isinstance(recipe.resize, tuple):
        return recipe.resize[1], recipe.resize[0]
    if recipe.resize is not None:  # rounded down, as torchvision and transformers do
        shorter = min(extent)
        return int(recipe.resize * width / shorter), int(recipe.resize * height / shorter)
    if recipe.fit in ("center", "exact"):
        return extent
    if recipe.fit == "stretch":
        return target_width, target_height
    scale = (min if recipe.fit == "pad" else max)(target_width / width, target_height / height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def crop_corner(extent: Extent, recipe: Recipe, place: Place | None) -> tuple[int, int]:
    """Return the left and top of the crop in the resized image: at `place`, or in the centre."""
    resized = resized_extent(extent, recipe)
    margins = resized[0] - recipe.size[1], resized[1] - recipe.size[0]
    if place:
        return int(place[0] * (margins[0] + 1)), int(place[1] * (margins[1] + 1))
    # transformers and Keras round the offset down. torchvision, and so timm, round half to even.
    to_pixel = round if recipe.crop_rounding == "nearest" else math.floor
    return to_pixel(margins[0] / 2), to_pixel(margins[1] / 2)


def fit(
    image: Image.Image, recipe: Recipe, convert: Convert, place: Place | None = None
) -> Image.Image:
    """Convert the image to RGB and resize it, then crop or pad it to the recipe's size."""
    height, width = recipe.size
    while recipe.fit == "adm" and image.width >= 2 * width and image.height >= 2 * height:
        half = image.width // 2, image.height // 2
        image, convert = _resize(image, convert, recipe, "box", half), Image.Image.copy
    resize = partial(_resize, image, convert, recipe, recipe.filter)
    resized = resized_extent(image.size, recipe)
    left, top = crop_corner(image.size, recipe, place)
    if recipe.fit == "exact" and resized != (width, height):
        raise ValueError(
            f"it is {image.height}x{image.width}, not {height}x{width}, and the model's processor "
            "does not resize: set size or fit"
        )
    if recipe.fit == "center":
        return convert(image).crop((left, top, left + width, top + height))
    if resized[0] < width or resized[1] < height:
        canvas = Image.new("RGB", (width, height), recipe.background)
        corner = (width - resized[0]) // 2, (height - resized[1]) // 2
        canvas.paste(resize(resized), corner)
        return canvas
    is_fast = recipe.fast or recipe.resizer == "simd"
    if is_fast or resized[0] * resized[1] > _MAX_AREA_RATIO * width * height:
        scale_x, scale_y = image.width / resized[0], image.height / resized[1]
        right = min((left + width) * scale_x, image.width)
        bottom = min((top + height) * scale_y, image.height)
        box = left * scale_x, top * scale_y, right, bottom
        return resize((width, height), box)
    if image.width * image.height > LARGE_PIXELS or _is_very_tall(image, resized):
        return resize(resized).crop((left, top, left + width, top + height))
    corners = left, top, left + width, top + height
    return _crop_of_resized(convert(image), resized, _PILLOW_FILTERS[recipe.filter], corners)


def _crop_of_resized(
    image: Image.Image, size: Extent, resample: Image.Resampling, corners: tuple[int, int, int, int]
) -> Image.Image:
    """Return the pixels of a whole resize and a crop, without resizing what the crop leaves out.

    Pillow's `box` argument would round the filter weights differently.
    """
    (left, top, right, bottom), scale = corners, image.height / size[1]
    reach = _WIDEST_FILTER * max(scale, 1) + 1
    first = max(math.floor(top * scale - reach), 0)
    last = min(math.ceil(bottom * scale + reach), image.height)
    rows = image if last - first == image.height else image.crop((0, first, image.width, last))
    narrow = rows.resize((size[0], rows.height), resample)
    columns = narrow.crop((left, -first, right, image.height - first))  # black beyond those rows
    return columns.resize((right - left, size[1]), resample).crop((0, top, right - left, bottom))


def resize_by_axis(
    image: Image.Image, size: Extent, resample: Image.Resampling, box: Box | None = None
) -> Image.Image:
    """Resize one axis at a time, in an order that does not depend on Pillow's version.

    Each pass rounds to 8 bits, so the order changes the pixels. Pillow 13 chooses it by speed.
    This is the order of Pillow 12.3, with which released latents were made.
    """
    left, top, right, bottom = box or (0, 0, *image.size)
    if _is_very_tall(image, size):
        short = image.resize((image.width, size[1]), resample, (0, top, image.width, bottom))
        return short.resize(size, resample, (left, 0, right, size[1]))
    narrow = image.resize((size[0], image.height), resample, (left, 0, right, image.height))
    return narrow.resize(size, resample, (0, top, size[0], bottom))


def _is_very_tall(image: Image.Image, size: Extent) -> bool:
    return image.height > _TALL_RATIO * image.width and size[1] < image.height


def _resize_with_simd(image: Image.Image, filter_: str, size: Extent, box: Box) -> Image.Image:
    """Resize several times as fast as Pillow, with weights of 16 bits in place of 22."""
    simd, resized = import_simd_resizer(), Image.new("RGB", size)
    options = simd.ResizeOptions(
        simd.ResizeAlg.convolution(simd.FilterType[_SIMD_FILTERS[filter_]]),
        crop_box=simd.CropBox(box[0], box[1], box[2] - box[0], box[3] - box[1]),
    )
    simd.Resizer().resize_pil(image, resized, options)
    return resized


def _resize(
    image: Image.Image,
    convert: Convert,
    recipe: Recipe,
    filter_: str,
    size: Extent,
    box: Box | None = None,
) -> Image.Image:
    """Convert and resize. A large image goes in strips, so that it is never copied whole."""
    left, top, right, bottom = box = box or (0, 0, *image.size)
    resample = _PILLOW_FILTERS[filter_]
    if image.width * image.height <= LARGE_PIXELS:
        if recipe.resizer == "simd" and filter_ in _SIMD_FILTERS:
            return _resize_with_simd(convert(image), filter_, size, box)
        return resize_by_axis(convert(image), size, resample, box)
    narrow, step = Image.new("RGB", (size[0], image.height)), _STRIP_PIXELS // image.width + 1
    for y in range(0, image.height, step):
        strip = convert(image.crop((0, y, image.width, min(y + step, image.height))))
        narrow.paste(
            strip.resize((size[0], strip.height), resample, (left, 0, right, strip.height)), (0, y)
        )
    return narrow.resize(size, resample, (0, top, size[0], bottom))
