"""How an image file becomes an encoder's input."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, PositiveFloat, PositiveInt, model_validator

from latentry.errors import SpecError
from latentry.schemas.base import Model, option
from latentry.support.limits import MAX_SIDE

Size = Annotated[
    tuple[PositiveInt, PositiveInt],
    BeforeValidator(lambda size: (size, size) if isinstance(size, int) else size),
]
Resize = PositiveInt | tuple[PositiveInt, PositiveInt]  # the shorter side, or height and width
Fit = Literal["crop", "pad", "stretch", "adm"]  # the last is the centre crop of ADM and DiT
Filter = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
CropRounding = Literal["down", "nearest"]
Resizer = Literal["pillow", "simd"]
Channels = Literal["rgb", "bgr"]
NormalizationName = Literal["none", "unit", "symmetric", "imagenet", "caffe"]

PerChannel = BeforeValidator(lambda value: [value] * 3 if isinstance(value, int | float) else value)


class Normalization(Model):
    """(pixel - mean) / std on pixels in 0..255, in the order of the model's channels."""

    model_config = ConfigDict(allow_inf_nan=False)

    mean: Annotated[tuple[float, float, float], PerChannel] = (0.0, 0.0, 0.0)
    std: Annotated[tuple[PositiveFloat, PositiveFloat, PositiveFloat], PerChannel] = (1.0, 1.0, 1.0)

    def times(self, factor: float) -> "Normalization":
        """Scale both values. Rounding makes a model card's figures equal to the named ones."""
        mean, std = ([round(value * factor, 6) for value in values] for _, values in self)
        return Normalization(mean=mean, std=std)

    def reversed(self) -> "Normalization":
        return Normalization(mean=self.mean[::-1], std=self.std[::-1])


NORMALIZATIONS: dict[NormalizationName, dict[str, tuple[float, float, float]]] = {  # as RGB
    "none": {},
    "unit": {"std": (255.0, 255.0, 255.0)},
    "symmetric": {"mean": (127.5, 127.5, 127.5), "std": (127.5, 127.5, 127.5)},
    "imagenet": {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)},
    "caffe": {"mean": (123.68, 116.779, 103.939)},
}


def _resolved_normalization(value: Any, channels: object) -> Any:
    """Resolve a name, or values with a `scale`, to values for pixels in 0..255."""
    if isinstance(value, str):
        if value not in NORMALIZATIONS:
            raise ValueError(f"{value!r} is not one of {', '.join(NORMALIZATIONS)}")
        named = Normalization(**NORMALIZATIONS[value])
        return named.reversed() if channels == "bgr" else named
    if isinstance(value, dict) and "scale" in value:
        if value["scale"] not in (1, 255):
            raise ValueError("scale is the value of white in mean and std: 1 or 255")
        values = {key: item for key, item in value.items() if key != "scale"}
        return Normalization.model_validate(values).times(255 / value["scale"])
    return value


class Preprocess(Model):
    """The user's `preprocess` keys. Unset ones come from the encoder, or from `Recipe`."""

    size: Size | None = option("The encoder's input size, in pixels: N, or '[H, W]'.")
    resize: Resize | None = option("Resize the shorter side to this, then crop to the size.")
    fit: Fit | None = option("How an image is fitted to the size. Default: crop.")
    filter: Filter | None = option("The filter for resizing. Default: bicubic.", "NAME")
    crop_rounding: CropRounding | None = option("Of the crop's offset; torchvision's is nearest.")
    channels: Channels | None = option("The channel order that the encoder takes.")
    normalize: Normalization | None = option(
        f"{', '.join(NORMALIZATIONS)}, or '{{mean: [...], std: [...], scale: 1}}'.", "MODE"
    )
    color_profiles: bool | None = option("Convert colour profiles to sRGB. Default: yes.")
    fast: bool | None = option("Decode faster; pixel values differ slightly.")
    resizer: Resizer | None = option("What resizes. Default: pillow, or simd with --fast.")
    mirror: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _resolve_normalization(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "normalize" not in fields:
            return fields
        resolved = _resolved_normalization(fields["normalize"], fields.get("channels"))
        return fields | {"normalize": resolved}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("size", "resize"):
            sides = getattr(self, key) or 0
            if max(sides if isinstance(sides, tuple) else [sides]) > MAX_SIDE:
                raise ValueError(f"{key} is over the limit of {MAX_SIDE:,} pixels")
        if self.resize and self.fit not in (None, "crop"):
            raise ValueError(f"resize is followed by a centre crop, so remove fit: {self.fit}")
        return self


class Recipe(Model):
    """Every preprocessing step from the file to the model, fully resolved."""

    model_config = ConfigDict(extra="allow")  # see `Checkpoint.check_runnable`

    size: Size  # height, width
    # Two fits are for pretrained models that do not resize: "center" crops the centre, with black
    # beyond the image, and "exact" rejects an image of any other size.
    fit: Fit | Literal["center", "exact"] = "crop"
    resize: Resize | None = None  # before the centre crop
    filter: Filter = "bicubic"
    crop_rounding: CropRounding = "down"  # of the crop's offset, if the margin is odd
    color_profiles: bool = True
    fast: bool = False
    resizer: Resizer = "pillow"
    orientation: Literal["exif"] = "exif"
    background: Literal["white"] = "white"
    high_bit_depth: Literal["scale"] = "scale"
    frame: Literal["first"] = "first"
    channels: Channels = "rgb"
    normalize: Normalization = Normalization()
    mirror: bool = False

    @property
    def resize_covers_size(self) -> bool:
        """Whether every image is still large enough for the crop once it is resized."""
        if self.resize is None:
            return True
        height, width = (self.resize,) * 2 if isinstance(self.resize, int) else self.resize
        return height >= self.size[0] and width >= self.size[1]

    def with_choices(self, choices: Preprocess) -> Self:
        """Return the recipe with the user's `preprocess` keys applied."""
        chosen = {name: value for name, value in choices if value is not None}
        if choices.resize:
            chosen["fit"] = "crop" if isinstance(choices.resize, int) else "stretch"
        elif chosen.get("fit", self.fit) != self.fit:
            chosen["resize"] = None
        elif choices.size:
            chosen["resize"] = self._resize_for(choices.size)
        if choices.fast is not None:
            chosen.setdefault("resizer", "simd" if choices.fast else "pillow")
        if choices.fit == "adm":
            chosen = {"filter": "bicubic", "crop_rounding": "down"} | chosen
        if chosen.get("channels", self.channels) != self.channels:
            chosen.setdefault("normalize", self.normalize.reversed())
        recipe = self.model_copy(update=chosen)
        if not recipe.resize_covers_size:
            if choices.resize:
                raise SpecError(
                    f"resize {choices.resize} is too small for a crop of "
                    f"{recipe.size[0]}x{recipe.size[1]}. Raise resize, or lower size."
                )
            return recipe.model_copy(update={"resize": None})  # as much of the image as fills it
        return recipe

    def for_pixels(self) -> Self:
        """Return the recipe without the steps that are applied after pixels are cached."""
        later = {"normalize": Normalization(), "mirror": False, "channels": "rgb"}
        return self.model_copy(update=later)

    def _resize_for(self, size: tuple[int, int]) -> Resize | None:
        """Scale `resize` to another size, so that the crop covers the same part of the image."""
        if isinstance(self.resize, tuple):
            height, width = (round(self.resize[n] * size[n] / self.size[n]) for n in (0, 1))
            return height, width
        return self.resize and round(self.resize * min(size) / min(self.size))
