"""How an image file becomes an encoder's input."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, PositiveFloat, PositiveInt

from latentry.schemas.base import Model

Size = Annotated[
    tuple[PositiveInt, PositiveInt],
    BeforeValidator(lambda size: (size, size) if isinstance(size, int) else size),
]
Fit = Literal["crop", "pad", "stretch"]
Filter = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
NormalizationName = Literal["none", "unit", "symmetric", "imagenet"]


class Normalization(Model):
    """(pixel - mean) / std for each of R, G and B, on pixels in 0..255."""

    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1.0, 1.0, 1.0)


NORMALIZATIONS: dict[NormalizationName, dict[str, tuple[float, float, float]]] = {
    "none": {},
    "unit": {"std": (255.0, 255.0, 255.0)},
    "symmetric": {"mean": (127.5, 127.5, 127.5), "std": (127.5, 127.5, 127.5)},
    "imagenet": {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)},
}


def _named_normalization(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value not in NORMALIZATIONS:
        raise ValueError(f"{value!r} is not one of {', '.join(NORMALIZATIONS)}")
    return NORMALIZATIONS[value]


class Preprocess(Model):
    """The user's `preprocess` keys. Unset ones come from the encoder, or from `Recipe`."""

    size: Size | None = None
    fit: Fit | None = None
    filter: Filter | None = None
    normalize: Annotated[Normalization, BeforeValidator(_named_normalization)] | None = None
    color_profiles: bool | None = None
    fast: bool | None = None
    mirror: bool | None = None


class Recipe(Model):
    """Every preprocessing step from the file to the model, fully resolved."""

    model_config = ConfigDict(extra="allow")  # see `Checkpoint.check_runnable`

    size: Size  # height, width
    fit: Fit = "crop"
    # A pretrained model's own resize before the centre crop: the shorter side, or height and width.
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    filter: Filter = "bicubic"
    color_profiles: bool = True
    fast: bool = False
    orientation: Literal["exif"] = "exif"
    background: Literal["white"] = "white"
    high_bit_depth: Literal["scale"] = "scale"
    frame: Literal["first"] = "first"
    normalize: Normalization = Normalization()
    mirror: bool = False

    def with_choices(self, choices: Preprocess) -> Self:
        """Return the recipe with the user's `preprocess` keys applied."""
        chosen = {name: value for name, value in choices if value is not None}
        if chosen.get("fit", self.fit) != self.fit:
            chosen["resize"] = None
        elif self.resize is not None and "size" in chosen:
            # Keep the fraction of the image that the model's own crop covers.
            scale = min(chosen["size"]) / min(self.size)
            chosen["resize"] = (
                round(self.resize * scale)
                if isinstance(self.resize, int)
                else tuple(round(side * scale) for side in self.resize)
            )
        return self.model_copy(update=chosen)

    def for_pixels(self) -> Self:
        """Return the recipe without the steps that are applied after pixels are cached."""
        return self.model_copy(update={"normalize": Normalization(), "mirror": False})
