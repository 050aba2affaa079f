"""Turn the settings of an image processor into a recipe, and check the recipe against it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageChops

from latentry.encoders.batching import model_input
from latentry.encoders.huggingface.repository import Settings
from latentry.encoders.probe import probe_pixels
from latentry.errors import SpecError
from latentry.images.decode import Pixels, decode
from latentry.images.resize import resize_by_axis, resized_extent
from latentry.schemas.recipe import Normalization, Preprocess, Recipe, Resize
from latentry.support.messages import first_line

_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # in Pillow's order
_CONVNEXT_STRETCHES_FROM = 384
_TEST_SIZES = ((301, 450), (517, 233), (50, 61), (333, 333))
_NO_FIXED_SIZE = "the size of its output follows the image's proportions"
_LEVELS_APART = 1.5  # a processor that resizes floats skips Pillow's two roundings to 8 bits

# What a processor's class supplies when its file leaves a key out. With these, the models that
# Latentry's own ViT runs need no transformers. `square` says how an integer `size` is read.
_COMMON = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
    "size": 224,
    "square": True,
    "resample": 3,
    "rescale_factor": 1 / 255,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_CLIP = {
    "square": False,
    "do_center_crop": True,
    "crop_size": 224,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
CLASS_DEFAULTS: dict[str, Settings] = {
    "ViT": {**_COMMON, "resample": 2},
    "Beit": {**_COMMON, "crop_size": 224},
    "DeiT": {**_COMMON, "size": 256, "do_center_crop": True, "crop_size": 224},
    "Siglip": {**_COMMON, "size": (224, 224), "square": False},
    "ConvNext": {**_COMMON, "size": 384, "square": False, "crop_pct": 0.875},
    "Bit": {**_COMMON, **_CLIP},
    "CLIP": {**_COMMON, **_CLIP},
}


def class_name(settings: Settings) -> str:
    """Return the processor's class without its suffixes, such as ViT, or else an empty string."""
    name = str(settings.get("image_processor_type") or settings.get("feature_extractor_type") or "")
    return name.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]


def _replaces_geometry(choices: Preprocess) -> bool:
    return bool(choices.size and (choices.fit or choices.resize))


def unsupported(reason: str) -> SpecError:
    return SpecError(
        f"Latentry cannot reproduce the model's image processor: {reason}. If only its resizing is "
        "at fault, choose your own with size and fit. Otherwise wrap the model in a py: encoder."
    )


def transformers_recipe(
    name: str, settings: Settings, model_size: Any, choices: Preprocess
) -> Recipe:
    """Return the recipe of a transformers processor, given all its settings and its class name.

    `model_size` is the size of the images that a processor which does not resize must be given.
    """
    try:
        geometry = {"size": choices.size}
        try:
            geometry = _geometry(name, settings, model_size)
        except SpecError:
            if not _replaces_geometry(choices):
                raise
        is_bgr = settings.get("do_flip_channel_order")
        return Recipe(
            **geometry,
            filter=_FILTERS[settings.get("resample", 2)],
            channels="bgr" if is_bgr else "rgb",
            normalize=_normalization(settings),
        )
    except SpecError:
        raise
    except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        raise unsupported(f"its settings are not understood ({first_line(error)})") from None


def _normalization(settings: Settings) -> Normalization:
    mean, std = np.zeros(3), np.ones(3)
    if settings.get("do_normalize"):
        mean, std = mean + settings["image_mean"], std * settings["image_std"]
    if settings.get("include_top"):  # EfficientNet's divides a second time
        std = std * settings["image_std"]
    if settings.get("do_rescale") and settings.get("rescale_offset"):
        mean = mean + 1
    unit = 1 / settings["rescale_factor"] if settings.get("do_rescale") else 1
    return Normalization(mean=mean.tolist(), std=std.tolist()).times(unit)


def _geometry(name: str, settings: Settings, model_size: Any) -> Settings:
    crop = _extent(settings["crop_size"], True) if settings.get("do_center_crop") else None
    if settings.get("do_pad") and settings.get("pad_size"):
        raise unsupported("it pads")
    if not settings.get("do_resize"):
        return {"size": crop, "fit": "center"} if crop else {"size": model_size, "fit": "exact"}
    resize = _extent(settings.get("size", {}), settings.get("square", True))
    if name == "ConvNext" and isinstance(resize, int):
        side, crop = resize, crop or (resize, resize)
        is_large = side >= _CONVNEXT_STRETCHES_FROM
        resize = (side, side) if is_large else int(side / settings["crop_pct"])
    elif name in ("Levit", "PoolFormer") and isinstance(resize, int):
        resize = int(resize / settings.get("crop_pct", 0.875))
    if isinstance(resize, int) and not crop:
        raise unsupported(_NO_FIXED_SIZE)
    fit = "crop" if isinstance(resize, int) else "stretch"
    geometry = {"size": crop or resize, "fit": fit, "resize": resize}
    if not Recipe(**geometry).resize_covers_size:
        raise unsupported("it crops beyond the resized image")
    return geometry


def _extent(size: Any, square: bool) -> Resize:
    """Read a size in any of transformers' forms."""
    if isinstance(size, dict):
        size = {key: value for key, value in size.items() if value}
    match size:
        case {"shortest_edge": side, **others} if not others:
            return int(side)
        case {"height": height, "width": width} | [height, width]:
            return int(height), int(width)
        case int() | float():
            return (int(size), int(size)) if square else int(size)
    raise unsupported(_NO_FIXED_SIZE)


def timm_recipe(settings: Settings) -> Recipe:
    """Return the recipe of timm's evaluation transform, given its resolved data config."""
    size = tuple(settings["input_size"][1:])
    resize = tuple(math.floor(side / settings["crop_pct"]) for side in size)
    stretches = settings["crop_mode"] == "squash"
    if settings["input_size"][0] != 3 or len(settings["mean"]) != 3:
        raise SpecError("The model does not take RGB images. Wrap it in a py: encoder.")
    if settings["interpolation"] not in _FILTERS:
        raise unsupported(f"Pillow has no filter {settings['interpolation']}")
    return Recipe(
        size=size,
        fit="stretch" if stretches else "crop",
        resize=resize if stretches else min(resize),
        filter=settings["interpolation"],
        crop_rounding="nearest",
        normalize=Normalization(mean=settings["mean"], std=settings["std"]).times(255),
    )


def check_recipe(
    recipe: Recipe, process: Callable[[Image.Image], Any], choices: Preprocess
) -> None:
    """Raise unless the recipe gives the pixel values that the processor gives.

    If the user has replaced its geometry, only the colour of a plain image is compared.
    """
    only_colour = _replaces_geometry(choices)
    for size in [recipe.size] if recipe.fit == "exact" else _TEST_SIZES:
        pixels = probe_pixels(size)[0] // 2 + 64  # far from black and white, where filters clip
        if only_colour:
            pixels[:] = pixels[0, 0]
        try:
            inputs = process(Image.fromarray(pixels))
        except Exception as error:  # each processor fails in its own way
            raise unsupported(f"it fails on an image alone ({first_line(error)})") from None
        inputs = inputs if isinstance(inputs, Mapping) else {"an array": inputs}
        if list(inputs) != ["pixel_values"] or inputs["pixel_values"].shape[:-2] != (1, 3):
            shapes = ", ".join(f"{name} {tuple(np.shape(x))}" for name, x in inputs.items())
            raise unsupported(f"it gives {shapes}, not one RGB image")
        theirs = np.asarray(inputs["pixel_values"][0]).transpose(1, 2, 0)
        decoded = decode(pixels, recipe).pixels
        assert decoded is not None
        ours = model_input(decoded[None], recipe)[0]
        if only_colour:
            ours, theirs = (x[len(x) // 2, x.shape[1] // 2] for x in (ours, theirs))
        if ours.shape != theirs.shape:
            raise unsupported(f"it makes a {size} image {theirs.shape[:2]}, not {recipe.size}")
        apart = (np.abs(ours - theirs) * recipe.normalize.std).max()
        if apart > _LEVELS_APART + _levels_from_pillow(pixels, recipe):
            raise unsupported(f"the closest recipe is up to {apart:.0f} levels in 255 away from it")


def _levels_from_pillow(pixels: Pixels, recipe: Recipe) -> int:
    """Return how far this Pillow's own resize, which a processor calls, is from ours."""
    image, resample = Image.fromarray(pixels), Image.Resampling[recipe.filter.upper()]
    size = resized_extent(image.size, recipe)
    apart = ImageChops.difference(
        image.resize(size, resample), resize_by_axis(image, size, resample)
    )
    return int(np.asarray(apart).max())
