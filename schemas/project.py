"""The project file."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from latentry.schemas.base import Model, Name, Stored, Version, check_name
from latentry.schemas.recipe import Preprocess

LatentDType = Literal["float32", "float16", "bfloat16"]
Precision = Literal["float32", "mixed_float16", "mixed_bfloat16"]
Layout = Literal["NHWC", "NCHW", "NHW", "HWC", "CHW", "HW"]
Fraction = Annotated[float, Field(ge=0, le=1)]


def check_split(name: str) -> str:
    if name == "all":
        raise ValueError("TFDS reserves the split name 'all': choose another, such as train")
    return check_name(name)


SplitName = Annotated[str, AfterValidator(check_split)]


class ImagesSpec(Model):
    """Where images are, and how to read what the files do not say themselves."""

    path: str | None = None
    builtin: Literal["digits"] | None = None
    max_rejected: Fraction = 0.05
    keep_tensors: bool = True
    splits: dict[SplitName, PositiveFloat] | None = None

    metadata: str | None = None
    key_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    rename: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    decimal: Literal[".", ","] | None = None

    dataset: str | None = None
    layout: Layout | None = None
    shape: tuple[PositiveInt, ...] | None = None
    channel_order: Literal["rgb", "bgr"] = "rgb"
    value_range: tuple[float, float] | None = None
    follow_external: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.path is None) == (self.builtin is None):
            raise ValueError("give either path or builtin")
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("value_range is black, then white: the first must be the lower")
        if self.splits and self.split_column:
            raise ValueError("give either splits or split_column")
        return self


class BaseEncoderSpec(Model):
    preprocess: Preprocess = Preprocess()
    version: Version | None = None
    notes: str = ""


class MaeSpec(BaseEncoderSpec):
    """A masked autoencoder to train. What is left out is chosen to suit the machine."""

    kind: Literal["mae"] = "mae"
    train_on: Name
    patch: PositiveInt | None = None
    width: Annotated[int, Field(gt=0, multiple_of=4)] | None = None
    depth: PositiveInt | None = None
    heads: PositiveInt | None = None
    steps: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    mask_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.75
    augment: bool = True
    normalize_targets: bool = False
    precision: Precision = "float32"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    parent: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.patch and self.preprocess.size:
            check_patches(self.preprocess.size, self.patch)
        if self.width and self.heads and self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide the width {self.width}: change one")
        return self


def check_patches(size: tuple[int, int], patch: int) -> None:
    for side in size:
        if side % patch:
            below = side - side % patch
            nearest = " or ".join(str(each) for each in (below, below + patch) if each)
            raise ValueError(
                f"the patch {patch} does not divide the size {side}: use size {nearest}"
            )


class HuggingFaceSpec(BaseEncoderSpec):
    """A ViT, ViT-MAE or DINOv2, from the hub or from a folder of the same form."""

    kind: Literal["hf"] = "hf"
    repo: str | None = None
    revision: str | None = None
    path: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.repo is None) == (self.path is None):
            raise ValueError("give either repo or path")
        return self


class KerasSpec(BaseEncoderSpec):
    kind: Literal["keras"] = "keras"
    path: str
    layer: str | None = None


class SavedModelSpec(BaseEncoderSpec):
    kind: Literal["saved_model"] = "saved_model"
    path: str
    signature: str = "serving_default"


class OnnxSpec(BaseEncoderSpec):
    kind: Literal["onnx"] = "onnx"
    path: str


class FunctionSpec(BaseEncoderSpec):
    """The user's code: `MODULE:FUNCTION`, or a callable. A stored spec has neither."""

    kind: Literal["py"] = "py"
    function: Annotated[str | Callable[..., Any] | None, Field(exclude=True)] = None
    weights: tuple[str, ...] = ()
    path: str | None = None  # a folder to import the module from


class StoredCheckpointSpec(Model):
    """A checkpoint that the store already holds, as `NAME@X.Y.Z`."""

    kind: Literal["checkpoint"] = "checkpoint"
    ref: str


ImportedSpec = HuggingFaceSpec | KerasSpec | SavedModelSpec | OnnxSpec | FunctionSpec
EncoderSpec = Annotated[MaeSpec | ImportedSpec | StoredCheckpointSpec, Field(discriminator="kind")]

FindingName = Literal[
    "dead_dimensions",
    "effective_rank",
    "storage_error",
    "exact_duplicates",
    "near_duplicates",
    "split_leaks",
    "class_imbalance",
    "missing_classes",
    "outliers",
    "label_conflicts",
]


class ValidationSpec(Model):
    """`warn` moves a finding's threshold, and `block` gives it one that stops the release."""

    warn: dict[FindingName, float] = Field(default_factory=dict)
    block: dict[FindingName, float] = Field(default_factory=dict)
    sample: Annotated[int, Field(ge=16)] = 5000
    thumbnails: bool = True
    tolerance: PositiveFloat | None = None  # for an encoder that is coarser than its output type


class LatentsSpec(Model):
    """One latent set: which images, by which encoder, stored how."""

    images: Name
    encoder: Name
    output: str | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    dtype: LatentDType = "float32"
    precision: Precision = "float32"
    mirror: bool = False
    batch_size: PositiveInt | None = None
    version: Version | None = None
    notes: str = ""
    description: str = ""
    validation: ValidationSpec = ValidationSpec()
    auto_update: bool = False


class ComputeSpec(Model):
    """Where tasks run: in this process, on local Dask workers, or on a running cluster."""

    workers: PositiveInt | None = None
    scheduler: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("give either workers or scheduler")
        return self


class Project(Stored):
    store: str = ".latentry"
    compute: ComputeSpec = ComputeSpec()
    images: dict[Name, ImagesSpec] = Field(default_factory=dict)
    encoders: dict[Name, EncoderSpec] = Field(default_factory=dict)
    latents: dict[Name, LatentsSpec] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        references = [
            *((f"latents.{name}.images", s.images, "images") for name, s in self.latents.items()),
            *(
                (f"latents.{name}.encoder", s.encoder, "encoders")
                for name, s in self.latents.items()
            ),
            *(
                (f"encoders.{name}.train_on", spec.train_on, "images")
                for name, spec in self.encoders.items()
                if isinstance(spec, MaeSpec)
            ),
        ]
        for key, name, section in references:
            if name not in (declared := getattr(self, section)):
                known = ", ".join(declared) or "nothing"
                raise ValueError(f"{key} is {name!r}, but {section} declares {known}")
        return self

    def only(self, name: str) -> Self:
        """The part of the project that one set needs."""
        latents = self.latents[name]
        encoder = self.encoders[latents.encoder]
        images = [latents.images, *([encoder.train_on] if isinstance(encoder, MaeSpec) else [])]
        return self.model_copy(
            update={
                "images": {each: self.images[each] for each in images},
                "encoders": {latents.encoder: encoder},
                "latents": {name: latents},
            }
        )
