"""The project file's keys. These specs are what users write, and reject unknown keys."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    StrictInt,
    field_serializer,
    field_validator,
    model_validator,
)

from latentry.errors import SpecError
from latentry.schemas.base import Model, Name, Version, check_name, option
from latentry.schemas.framing import BucketsSpec, ViewsSpec
from latentry.schemas.recipe import Preprocess
from latentry.support.messages import choices

LatentDType = Literal["float32", "float16", "bfloat16"]
Precision = Literal["float32", "tf32", "mixed_float16", "mixed_bfloat16"]
Runtime = Literal["auto", "openvino", "native"]
ChannelOrder = Literal["rgb", "bgr", "rgba", "bgra", "rgbx", "bgrx"]
ChannelAxis = int | dict[str, int]  # without the batch axis: for every output, or by output
Fraction = Annotated[float, Field(ge=0, le=1)]

_CHANNEL_AXIS = "The outputs' channel axis, without the batch axis. Default: the last."
_LAYER = "Store an inner layer, by its number or its name."
_DEFAULT_SAMPLE = 5000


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


def _as_layers(value: Any) -> Any:
    """Read layers as flags give them, and make a list of one the same as that layer alone."""
    given = [
        part
        for item in _as_list(value)
        for part in (item.split(",") if type(item) is str else [item])
    ]
    layers = [int(x) if type(x) is str and re.fullmatch(r"-?[0-9]+", x) else x for x in given]
    return layers[0] if len(layers) == 1 else layers


Layer = StrictInt | Annotated[str, Field(min_length=1)]
Layers = Annotated[
    Layer | Annotated[tuple[Layer, ...], Field(min_length=2)] | None, BeforeValidator(_as_layers)
]
Layout = Annotated[str, AfterValidator(_check_layout)]
Encoding = Annotated[str, AfterValidator(_check_encoding)]
NonEmpty = Annotated[str, Field(min_length=1)]
Globs = Annotated[tuple[NonEmpty, ...], BeforeValidator(_as_list)]
Values = Annotated[tuple[str, ...], BeforeValidator(_as_texts), Field(min_length=1)]
Shape = Annotated[
    tuple[PositiveInt, ...],
    BeforeValidator(lambda shape: re.split("[x,]", shape) if isinstance(shape, str) else shape),
]
SplitName = Annotated[str, AfterValidator(check_split)]
ClassName = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
ClassNames = Annotated[tuple[ClassName, ...], Field(min_length=1)]
Outputs = str | Annotated[tuple[str, ...], Field(min_length=1)]


FILE = "file"  # the column that says which file a region is of

# The keys that cut files into regions, and the key that each part of their long form stands for.
_REGION_KEYS = {
    "boxes": {"path": "boxes", "margin": "box_margin"},
    "tiles": {"size": "tiles", "stride": "tile_stride", "skip_blank": "skip_blank"},
    "frames": {},
}


def flat_region_keys(fields: dict[str, Any]) -> dict[str, Any]:
    """Turn `tiles: {size: 256, stride: 128}` into `tiles: 256` and `tile_stride: 128`."""
    fields = dict(fields)
    for key, names in _REGION_KEYS.items():
        if names and isinstance(parts := fields.get(key), dict):
            if parts.keys() - names.keys() or next(iter(names)) not in parts:
                raise SpecError(f"{key} takes {', '.join(names)}, and needs the first.")
            paths = {part: os.fspath(x) for part, x in parts.items() if isinstance(x, os.PathLike)}
            fields |= {names[part]: value for part, value in (parts | paths).items()}
    return fields


def group_column(source: Mapping[str, Any]) -> str | None:
    """Return the column of groups, given the keys of an `ImagesSpec`."""
    return source.get("group") or (FILE if any(map(source.get, _REGION_KEYS)) else None)


def _rate(value: Any) -> Any:
    if isinstance(value, bool):  # which pydantic would take for 1
        raise ValueError("give the frames for each second, or all")
    return value


class ImagesSpec(Model):
    """Where the images are, and options for reading them."""

    path_keys: ClassVar = ("path", "metadata", "files", "exclude_ids", "review", "boxes")

    path: str | None = None
    builtin: Literal["digits"] | None = None
    max_rejected: Fraction = option("The share of images that may be unreadable.", "SHARE", 0.05)
    keep_tensors: bool | None = option("Cache decoded pixels. Default: if small or for training.")
    splits: dict[SplitName, PositiveFloat] | None = option("Split by ratio.", "train=0.9,val=0.1")
    group: NonEmpty | None = option(
        "The column of groups, such as patients, that splits keep whole."
    )
    classes: ClassNames | None = option("The class names, in the order of their numbers.", "A,B")

    boxes: str | None = option("A row for each box: COCO, YOLO, VOC or a table.", "PATH")
    box_margin: Annotated[float, Field(ge=0, le=10)] = option(
        "Widen each box on every side by this share of its size.", "SHARE", 0
    )
    tiles: PositiveInt | None = option("A row for each tile of this side, in pixels.")
    tile_stride: PositiveInt | None = option("The step from tile to tile. Default: their side.")
    skip_blank: bool = option("Leave out tiles of one colour.", default=False)
    frames: (
        Annotated[float, Field(gt=0, le=1e6), BeforeValidator(_rate)] | Literal["all"] | None
    ) = option("A row for so many frames of each second of video, or for all.", "N|all")

    pattern: Globs = option("What paths say: '{split}/{label}/*'.", "PATTERN", (), repeats=True)
    files: str | None = option("Read only the files listed here, one on each line.", "FILE")
    include: Globs = option("Read only these paths.", "GLOB", (), repeats=True)
    exclude: Globs = option("Leave out these paths.", "GLOB", (), repeats=True)
    exclude_ids: str | None = option("Leave out the ids listed here, one on each line.", "FILE")
    review: str | None = option("A CSV file of decisions: keep, drop or relabel.", "FILE")
    where: dict[str, Values] = option("Keep rows with such values.", "COLUMN=A,B", {}, repeats=True)
    limit: PositiveInt | None = option("Keep a stable sample of this many images.")

    metadata: str | None = option("One CSV, TSV, JSON Lines or Parquet table.", "TABLE")
    key_column: str | None = option("The table's column of paths or names.")
    label_column: str | None = option("The column or array with the labels.")
    split_column: str | None = option("The column or array with the splits.")
    rename: dict[str, NonEmpty] = option("Rename metadata columns.", "OLD=NEW,...", {})
    decimal: Literal[".", ","] | None = option("The table's decimal mark, if it is ambiguous.")
    encoding: Encoding | None = option("Of tables, lists, captions and zip names. Default: UTF-8.")

    dataset: str | None = option("The array, column or field with the images.")
    layout: Layout | None = option("An array's axes, such as NHWC, NCHW, NHW or HWC.", "AXES")
    shape: Shape | None = option("The shape of a flat row.", "HxWxC")
    channel_order: ChannelOrder = option(
        "The stored channels; a is alpha, x is dropped.", "", "rgb"
    )
    value_range: tuple[float, float] | None = option("The stored black and white.", "LOW HIGH")
    follow_external: bool = option("Allow HDF5 files to refer to other files.", default=False)

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, fields: Any) -> Any:
        return flat_region_keys(fields) if isinstance(fields, dict) else fields

    @model_validator(mode="after")
    def _check_regions(self) -> Self:
        if len(given := [key for key in _REGION_KEYS if getattr(self, key)]) > 1:
            raise ValueError(f"set only one of {' and '.join(given)}")
        for key, parts in _REGION_KEYS.items():
            if unused := [
                name for name in parts.values() if getattr(self, name) and key not in given
            ]:
                raise ValueError(f"{unused[0]} needs {key}")
        if self.frames and (self.value_range or self.channel_order != "rgb"):
            raise ValueError("value_range and channel_order do not apply to frames")
        return self

    @property
    def has_regions(self) -> bool:
        """Whether a row is a part of a file."""
        return any(getattr(self, key) for key in _REGION_KEYS)

    @property
    def grouped_by(self) -> str | None:
        return group_column(vars(self))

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

    def without_code(self) -> Self:
        """Return the spec as a store may hold it. A store can come from anyone."""
        return self

    def with_paths(self, convert: Callable[[str], str]) -> Self:
        """Return a copy whose paths have been through `convert`."""
        path = getattr(self, "path", None)
        return self.model_copy(update={"path": convert(path)}) if path else self


class BaseEncoderSpec(EncoderSpec):
    preprocess: Preprocess = Preprocess()
    version: Version | None = option("The checkpoint's version.", "X.Y.Z", name="encoder_version")
    notes: str = option("The checkpoint's notes.", "TEXT", "", name="encoder_notes")


class MaeSpec(BaseEncoderSpec):
    """A masked autoencoder to train. Keys that are not set get defaults for the machine."""

    kind: Literal["mae"] = "mae"
    train_on: Name
    patch: PositiveInt | None = option("The patch size, in pixels.")
    width: Annotated[int, Field(gt=0, multiple_of=4)] | None = option("The embedding dimension.")
    depth: PositiveInt | None = option("The number of layers.")
    heads: PositiveInt | None = option("The number of attention heads.")
    steps: PositiveInt | None = option("The number of training steps.")
    batch_size: PositiveInt | None = option("The batch size for training.", name="train_batch_size")
    learning_rate: PositiveFloat | None = option("The peak learning rate.")
    mask_ratio: Annotated[float, Field(gt=0, lt=1)] = option("The share to mask.", "SHARE", 0.75)
    augment: bool = option("Train on random crops and flips.", default=True)
    normalize_targets: bool = option("Predict each patch's normalised pixels.", default=False)
    precision: Precision = option("Train in this precision.", "", "float32", name="train_precision")
    seed: Annotated[int, Field(ge=0, lt=2**31)] = option("The random seed.", default=0)
    parent: str | None = option("The checkpoint to start from.", "NAME@X.Y.Z")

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
    """A model of transformers, timm, diffusers or open_clip, from the hub or from a folder."""

    kind: Literal["hf", "hf_text"] = "hf"
    repo: str | None = None
    revision: str | None = option("The branch, tag or commit on the hub.")
    path: str | None = None
    allow_pickle: bool = option("Read the tensors of a pytorch_model.bin.", default=False)
    layer: Layers = option(_LAYER, "LAYER", repeats=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.repo is None) == (self.path is None):
            raise ValueError("set either repo or path")
        return self


class HuggingFaceTextSpec(HuggingFaceSpec):
    """The text encoder of such a model. An `hf` encoder becomes one by being a set's `text`."""

    kind: Literal["hf_text"] = "hf_text"
    plain: bool = False  # from the `text` of its sets

    @model_validator(mode="after")
    def _check_preprocess(self) -> Self:
        if self.preprocess != Preprocess() or self.layer is not None:
            raise ValueError("preprocess and layer are for images, so a text encoder takes neither")
        return self


class FileSpec(BaseEncoderSpec):
    """A model in a file or folder."""

    path: str
    channel_axis: ChannelAxis | None = option(_CHANNEL_AXIS)


class KerasSpec(FileSpec):
    kind: Literal["keras"] = "keras"
    layer: str | None = option(_LAYER)

    @field_validator("layer", mode="before")
    @classmethod
    def _from_flag(cls, layer: Any) -> Any:
        return layer[0] if isinstance(layer, list | tuple) and len(layer) == 1 else layer


class SavedModelSpec(FileSpec):
    kind: Literal["saved_model"] = "saved_model"
    signature: str = option("The signature to call.", default="serving_default")


class OnnxSpec(FileSpec):
    kind: Literal["onnx"] = "onnx"


class FunctionSpec(BaseEncoderSpec):
    """The user's code: `MODULE:FUNCTION`, or a callable. A stored spec has neither."""

    kind: Literal["py"] = "py"
    function: str | Callable[..., Any] | None = None
    weights: tuple[str, ...] = option("A file or folder of weights.", "PATH", (), repeats=True)
    weight_objects: tuple[Any, ...] = ()  # those of `weights` that are not paths
    channel_axis: ChannelAxis | None = option(_CHANNEL_AXIS)
    layer: Layers = option(_LAYER, "LAYER", repeats=True)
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
        objects += fields.get("weight_objects", ())
        return fields | {"weights": paths, "weight_objects": objects}

    @field_serializer("function", "weight_objects", when_used="json")
    def _leave_out_objects(self, value: Any) -> Any:
        return value if isinstance(value, str) else () if type(value) is tuple else None

    def without_code(self) -> Self:
        return self.model_copy(update={"function": None, "weight_objects": ()})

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
    "group_leaks",
    "same_scene",
    "conflicting_copies",
    "class_imbalance",
    "missing_classes",
    "outliers",
    "label_conflicts",
    "unlabelled",
]


class ValidationSpec(Model):
    """Validation settings. `warn` and `block` set the thresholds of findings."""

    warn: dict[FindingName, float] = option("Warn beyond these values.", "FINDING=N,...", {})
    block: dict[FindingName, float] = option("Block beyond these values.", "FINDING=N,...", {})
    sample: Annotated[int, Field(ge=16)] | None = option("Audit only this many rows.")
    thumbnails: bool = option("Show images in the report.", default=True)
    tolerance: PositiveFloat | None = option("The relative error allowed between two encodings.")

    @property
    def sample_size(self) -> int:
        """The number of rows that accuracy and rank are estimated on."""
        return self.sample or _DEFAULT_SAMPLE


class TextSpec(Model):
    """The column of captions that a set encodes, and the encoder for it."""

    encoder: Name = option("Encode captions with hf:REPO.", "ENCODER", ..., name="text_encoder")
    column: str = option("The column of the captions.", "", "caption", name="text_column")
    max_length: Annotated[int, Field(ge=3)] | None = option(
        "Cut captions to this many tokens.", name="text_max_length"
    )
    plain: bool = option(
        "Store the unpadded output of one of a pipeline's text encoders.",
        "",
        False,
        name="text_plain",
    )


class LatentsSpec(Model):
    """One latent set: its images, its encoder, and how the latents are stored."""

    images: Name
    encoder: Name
    output: Outputs | None = option("An output, such as cls, mean or tokens.", repeats=True)
    dtype: LatentDType = option("The type to store latents in.", default="float32")
    precision: Literal[Precision, "int8"] = option("The type to compute in.", default="float32")
    runtime: Runtime = option("native is the model's own framework.", default="auto")
    mirror: bool = option("Flip every image left to right.", default=False)
    buckets: BucketsSpec | None = option("Use aspect buckets with the area of this square.", "N")
    views: ViewsSpec | None = None
    text: TextSpec | None = None
    shards: Literal["sorted", "append"] = option("append shares unchanged shards.", "", "sorted")
    batch_size: PositiveInt | None = option("The batch size for encoding.")
    version: Version | None = option("The release's version. Default: automatic.", "X.Y.Z")
    notes: str = option("Release notes.", "TEXT", "")
    description: str = option("A description of the set.", "TEXT", "")
    validation: ValidationSpec = ValidationSpec()
    auto_update: bool = option("While the UI runs, publish when the inputs change.", default=False)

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

    workers: PositiveInt | None = option("Run on this many local Dask workers.")
    scheduler: str | None = option("Run on a Dask cluster.", "ADDRESS")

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
        texts = [latents.text for latents in self.latents.values() if latents.text]
        for name, plain in {text.encoder: text.plain for text in texts}.items():
            if any(latents.encoder == name for latents in self.latents.values()):
                raise ValueError(f"{name} encodes both images and text. Declare it once for each")
            if any(text.encoder == name and text.plain != plain for text in texts):
                raise ValueError(f"{name} is used with and without plain. Declare it once for each")
            if isinstance(spec := self.encoders[name], HuggingFaceSpec):
                marks = {"kind": "hf_text", "plain": plain}
                self.encoders[name] = HuggingFaceTextSpec(**dict(spec) | marks)
            elif not isinstance(spec, StoredCheckpointSpec):
                raise ValueError(f"the text encoder {name} must be a Hugging Face model (hf)")
        return self

    @property
    def sets_by_images(self) -> dict[str, list[str]]:
        return {
            images: [name for name, spec in self.latents.items() if spec.images == images]
            for images in self.images
        }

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
