"""The project file's keys. These specs are what users write, and reject unknown keys."""

import os
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from latentry.errors import SpecError
from latentry.schemas.base import Model, Name, Version, check_name
from latentry.schemas.framing import BucketsSpec, ViewsSpec
from latentry.schemas.recipe import Preprocess
from latentry.support.messages import choices

LatentDType = Literal["float32", "float16", "bfloat16"]
Precision = Literal["float32", "tf32", "mixed_float16", "mixed_bfloat16"]
Runtime = Literal["auto", "openvino", "native"]
ChannelOrder = Literal["rgb", "bgr", "rgba", "bgra", "rgbx", "bgrx"]
ChannelAxis = int | dict[str, int]  # without the batch axis: for every output, or by output
Fraction = Annotated[float, Field(ge=0, le=1)]


def check_split(name: str) -> str:
    if name == "all":
        raise SpecError("TFDS reserves the split name 'all'. Choose another, such as train.")
    return check_name(name)


def _check_layout(axes: str) -> str:
    if sorted(axes.removeprefix("N")) not in (["H", "W"], ["C", "H", "W"]):
        raise SpecError(
            f"{axes!r} is not a layout. Use H, W and optionally C in any order, after N if the "
            "array holds many images: NHWC, NCHW, NHW, HWC."
        )
    return axes


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, UnicodeError):
        raise SpecError(f"Unknown encoding {name!r}. Use a name such as cp1251 or gbk.") from None
    return name


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_texts(values: Any) -> list[str]:
    return [str(v).lower() if isinstance(v, bool) else str(v) for v in _as_list(values)]


Layout = Annotated[str, AfterValidator(_check_layout)]
Encoding = Annotated[str, AfterValidator(_check_encoding)]
Globs = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_as_list)]
Values = Annotated[tuple[str, ...], BeforeValidator(_as_texts), Field(min_length=1)]
SplitName = Annotated[str, AfterValidator(check_split)]
ClassName = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


class ImagesSpec(Model):
    """Where the images are, and options for reading them."""

    path_keys: ClassVar = ("path", "metadata", "files", "exclude_ids")

    path: str | None = None
    builtin: Literal["digits"] | None = None
    max_rejected: Fraction = 0.05
    keep_tensors: bool = True  # see `keeps_all_tensors`
    splits: dict[SplitName, PositiveFloat] | None = None
    classes: Annotated[tuple[ClassName, ...], Field(min_length=1)] | None = None

    pattern: Globs = ()
    files: str | None = None
    include: Globs = ()
    exclude: Globs = ()
    exclude_ids: str | None = None
    where: dict[str, Values] = Field(default_factory=dict)
    limit: PositiveInt | None = None

    metadata: str | None = None
    key_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    rename: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    decimal: Literal[".", ","] | None = None
    encoding: Encoding | None = None

    dataset: str | None = None
    layout: Layout | None = None
    shape: tuple[PositiveInt, ...] | None = None
    channel_order: ChannelOrder = "rgb"
    value_range: tuple[float, float] | None = None
    follow_external: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.path is None) == (self.builtin is None):
            raise ValueError("set either path or builtin")
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("value_range must be [black, white], with black below white")
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ValueError("classes must not repeat a name")
        if self.splits and self.split_column:
            raise ValueError("set either splits or split_column")
        return self

    @property
    def keeps_all_tensors(self) -> bool:
        """Whether `keep_tensors` was set to true. Unset, only small or training images are kept."""
        return self.keep_tensors and "keep_tensors" in self.model_fields_set

    def given_keys(self) -> dict[str, Any]:
        """Return the keys that make a difference, as JSON values."""
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return fields | ({"keep_tensors": True} if self.keeps_all_tensors else {})

    def with_paths(self, convert: Callable[[str], str]) -> Self:
        """Return a copy whose paths have been through `convert`."""
        paths = {key: getattr(self, key) for key in self.path_keys}
        return self.model_copy(update={key: convert(path) for key, path in paths.items() if path})


class EncoderSpec(Model):
    """The keys of one encoder. Its `kind` picks the subclass and the backend."""

    kind: str

    @property
    def trained_on(self) -> str | None:
        """The name of the images that Latentry trains it on, or None if it is imported."""
        return None

    @property
    def is_complete(self) -> bool:
        """False where only the user can supply the encoder, as for code in a stored spec."""
        return True

    def with_paths(self, convert: Callable[[str], str]) -> Self:
        """Return a copy whose paths have been through `convert`."""
        path = getattr(self, "path", None)
        return self.model_copy(update={"path": convert(path)}) if path else self


class BaseEncoderSpec(EncoderSpec):
    preprocess: Preprocess = Preprocess()
    version: Version | None = None
    notes: str = ""


class MaeSpec(BaseEncoderSpec):
    """A masked autoencoder to train. Keys that are not set get defaults for the machine."""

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

    @property
    def trained_on(self) -> str:
        return self.train_on

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.patch and self.preprocess.size:
            check_patches(self.preprocess.size, self.patch)
        if self.width and self.heads and self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads ({self.heads})")
        return self


def check_patches(size: tuple[int, int], patch: int) -> None:
    for side in size:
        if side % patch:
            below = side - side % patch
            nearest = " or ".join(str(fit) for fit in (below, below + patch) if fit)
            raise SpecError(f"Patch {patch} does not divide size {side}. Use size {nearest}.")


class HuggingFaceSpec(BaseEncoderSpec):
    """A model of transformers, timm or diffusers, from the Hugging Face hub or from a folder."""

    kind: Literal["hf", "hf_text"] = "hf"
    repo: str | None = None
    revision: str | None = None
    path: str | None = None
    allow_pickle: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.repo is None) == (self.path is None):
            raise ValueError("set either repo or path")
        return self


class HuggingFaceTextSpec(HuggingFaceSpec):
    """The text encoder of such a model. An `hf` encoder becomes one by being a set's `text`."""

    kind: Literal["hf_text"] = "hf_text"

    @model_validator(mode="after")
    def _check_preprocess(self) -> Self:
        if self.preprocess != Preprocess():
            raise ValueError("preprocess is for images, so a text encoder takes none")
        return self


class FileSpec(BaseEncoderSpec):
    """A model in a file or folder."""

    path: str
    channel_axis: ChannelAxis | None = None


class KerasSpec(FileSpec):
    kind: Literal["keras"] = "keras"
    layer: str | None = None


class SavedModelSpec(FileSpec):
    kind: Literal["saved_model"] = "saved_model"
    signature: str = "serving_default"


class OnnxSpec(FileSpec):
    kind: Literal["onnx"] = "onnx"


class FunctionSpec(BaseEncoderSpec):
    """The user's code: `MODULE:FUNCTION`, or a callable. A stored spec has neither."""

    kind: Literal["py"] = "py"
    function: Annotated[str | Callable[..., Any] | None, Field(exclude=True)] = None
    weights: tuple[str, ...] = ()
    weight_objects: Annotated[tuple[Any, ...], Field(exclude=True)] = ()  # given in `weights`
    channel_axis: ChannelAxis | None = None
    path: str | None = None  # a folder to import the module from

    @model_validator(mode="before")
    @classmethod
    def _separate_objects_from_paths(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "weights" not in fields:
            return fields
        given = (
            fields["weights"] if type(fields["weights"]) in (list, tuple) else [fields["weights"]]
        )
        paths = [os.fspath(item) for item in given if isinstance(item, str | os.PathLike)]
        objects = [item for item in given if not isinstance(item, str | os.PathLike)]
        return fields | {"weights": paths, "weight_objects": objects}

    @property
    def is_complete(self) -> bool:
        return self.function is not None

    def with_paths(self, convert: Callable[[str], str]) -> Self:
        paths = {"path": convert(self.path or "."), "weights": tuple(map(convert, self.weights))}
        return self.model_copy(update=paths)


class StoredCheckpointSpec(EncoderSpec):
    """A checkpoint that the store already holds, as `NAME@X.Y.Z`."""

    kind: Literal["checkpoint"] = "checkpoint"
    ref: str


# The kinds that a project accepts. `encoders.backends.register` adds any further ones.
ENCODER_SPECS: dict[str, type[EncoderSpec]] = {
    spec.model_fields["kind"].default: spec
    for spec in (
        MaeSpec,
        HuggingFaceSpec,
        HuggingFaceTextSpec,
        KerasSpec,
        SavedModelSpec,
        OnnxSpec,
        FunctionSpec,
        StoredCheckpointSpec,
    )
}


def _spec_of_its_kind(fields: Any) -> Any:
    if not isinstance(fields, dict):
        return fields
    if (kind := str(fields.get("kind", ""))) not in ENCODER_SPECS:
        problem = f"Unknown kind {kind!r}." if kind else "An encoder needs a kind."
        raise ValueError(f"{problem} {choices(kind, ENCODER_SPECS, 'kinds')}")
    return ENCODER_SPECS[kind].model_validate(fields)


AnyEncoderSpec = Annotated[SerializeAsAny[EncoderSpec], BeforeValidator(_spec_of_its_kind)]

FindingName = Literal[
    "removed_images",
    "dead_dimensions",
    "effective_rank",
    "gain_over_pixels",
    "storage_error",
    "exact_duplicates",
    "near_duplicates",
    "split_leaks",
    "conflicting_copies",
    "class_imbalance",
    "missing_classes",
    "outliers",
    "label_conflicts",
]


class ValidationSpec(Model):
    """Validation settings. `warn` and `block` set the thresholds of findings."""

    warn: dict[FindingName, float] = Field(default_factory=dict)
    block: dict[FindingName, float] = Field(default_factory=dict)
    sample: Annotated[int, Field(ge=16)] = 5000  # the rows that accuracy and rank are estimated on
    thumbnails: bool = True
    tolerance: PositiveFloat | None = None  # for an encoder less precise than its output dtype

    @property
    def limit(self) -> int | None:
        """The most rows to find neighbours for: all of them, unless `sample` was set."""
        return self.sample if "sample" in self.model_fields_set else None


class TextSpec(Model):
    """The column of captions that a set encodes, and the encoder for it."""

    encoder: Name
    column: str = "caption"
    max_length: Annotated[int, Field(ge=3)] | None = None  # in tokens


class LatentsSpec(Model):
    """One latent set: its images, its encoder, and how the latents are stored."""

    images: Name
    encoder: Name
    output: str | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    dtype: LatentDType = "float32"
    precision: Literal[Precision, "int8"] = "float32"
    runtime: Runtime = "auto"
    mirror: bool = False
    buckets: BucketsSpec | None = None
    views: ViewsSpec | None = None
    text: TextSpec | None = None
    shards: Literal["sorted", "append"] = "sorted"
    batch_size: PositiveInt | None = None
    version: Version | None = None
    notes: str = ""
    description: str = ""
    validation: ValidationSpec = ValidationSpec()
    auto_update: bool = False

    @field_validator("views")
    @classmethod
    def _none_if_plain(cls, views: ViewsSpec | None) -> ViewsSpec | None:
        return None if views == ViewsSpec() else views

    @model_validator(mode="after")
    def _check_runtime(self) -> Self:
        if self.precision == "int8" and self.runtime == "native":
            raise ValueError("int8 runs only on OpenVINO. Remove runtime or precision")
        if self.runtime == "openvino" and self.precision not in ("float32", "int8"):
            raise ValueError(f"OpenVINO runs float32 and int8, not {self.precision}")
        if self.needs_openvino and self.buckets:
            raise ValueError("OpenVINO, which also runs int8, takes one size. Remove buckets")
        return self

    @property
    def needs_openvino(self) -> bool:
        return self.precision == "int8" or self.runtime == "openvino"

    @property
    def encoders(self) -> list[str]:
        """The names of the image encoder and of any text encoder."""
        return [self.encoder, self.text.encoder] if self.text else [self.encoder]


class ComputeSpec(Model):
    """Where tasks run: in this process, on local Dask workers, or on a running cluster."""

    workers: PositiveInt | None = None
    scheduler: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("set either workers or scheduler")
        return self


class Project(Model):
    """A project file: the store, and images, encoders and latent sets by name."""

    format_version: int = 1
    store: str = ".latentry"
    history: str | None = None  # the folder of Dagster's databases, if it is not in the store
    compute: ComputeSpec = ComputeSpec()
    images: dict[Name, ImagesSpec] = Field(default_factory=dict)
    encoders: dict[Name, AnyEncoderSpec] = Field(default_factory=dict)
    latents: dict[Name, LatentsSpec] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        references = []
        for name, latents in self.latents.items():
            references.append((f"latents.{name}.images", latents.images, "images"))
            references.append((f"latents.{name}.encoder", latents.encoder, "encoders"))
            if latents.text:
                references.append(
                    (f"latents.{name}.text.encoder", latents.text.encoder, "encoders")
                )
        for name, encoder in self.encoders.items():
            if encoder.trained_on:
                references.append((f"encoders.{name}.train_on", encoder.trained_on, "images"))
        for key, name, section in references:
            if name not in (declared := getattr(self, section)):
                hint = choices(name, declared, section)
                raise ValueError(f"{key} is {name!r}, which is not declared. {hint}")
        return self

    @model_validator(mode="after")
    def _check_buckets(self) -> Self:
        """Refuse them before an MAE is trained, rather than when it is loaded."""
        for name, latents in self.latents.items():
            if latents.buckets and isinstance(self.encoders[latents.encoder], MaeSpec):
                raise ValueError(f"{name} has buckets, but an MAE takes images of one size")
        return self

    @model_validator(mode="after")
    def _mark_text_encoders(self) -> Self:
        """Give text encoders their own kind, since a CLIP or a pipeline has one for images too."""
        for name in {latents.text.encoder for latents in self.latents.values() if latents.text}:
            if any(latents.encoder == name for latents in self.latents.values()):
                raise ValueError(f"{name} encodes both images and text. Declare it once for each")
            if isinstance(spec := self.encoders[name], HuggingFaceSpec):
                self.encoders[name] = HuggingFaceTextSpec(**dict(spec) | {"kind": "hf_text"})
            elif not isinstance(spec, StoredCheckpointSpec):
                raise ValueError(f"the text encoder {name} must be a Hugging Face model (hf)")
        return self

    def only(self, name: str) -> Self:
        """Return the part of the project that one set needs."""
        latents = self.latents[name]
        encoder = self.encoders[latents.encoder]
        images = filter(None, (latents.images, encoder.trained_on))
        return self.model_copy(
            update={
                "images": {key: self.images[key] for key in images},
                "encoders": {key: self.encoders[key] for key in latents.encoders},
                "latents": {name: latents},
            }
        )
