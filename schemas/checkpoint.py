"""checkpoint.json: an encoder's weights, recipe and origin."""

from collections.abc import Sized
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, JsonValue

from latentry.errors import LatentryError
from latentry.schemas.base import LenientModel, Stored, now
from latentry.schemas.features import Tensor
from latentry.schemas.recipe import Recipe
from latentry.support.messages import counted, some


class FileDigest(LenientModel):
    size: int
    digest: str


class VitArchitecture(LenientModel):
    model_config = ConfigDict(extra="allow")  # see `Checkpoint.check_runnable`

    grid: tuple[int, int]  # patches down and across
    position_grid: tuple[int, int] | None = None  # of the imported positions, unless square
    patch: int
    width: int
    depth: int
    heads: int
    hidden: int  # the width inside each block's MLP
    activation: Literal["gelu", "gelu_tanh", "swiglu"] = "gelu"
    epsilon: float = 1e-6

    @property
    def patches(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def outputs(self) -> dict[str, Tensor]:
        vector = Tensor(dtype="float32", shape=(self.width,))
        tokens = Tensor(dtype="float32", shape=(self.patches, self.width))
        return {"cls": vector, "mean": vector, "tokens": tokens}


class VaeSettings(LenientModel):
    """How a diffusion model's input is made from a sample `z` of a VAE's mean and deviation.

    It is `(z - shift) * scale`. Both have one value, or one for each channel. With a `patch`, each
    square of that side is first folded into the channels.
    """

    scale: tuple[float, ...]
    shift: tuple[float, ...]
    pixel_range: tuple[float, float]  # the values of black and white in the VAE's input
    downsampling: int
    patch: int = 1

    @property
    def step(self) -> int:
        """The number that an image's sides must be multiples of."""
        return self.downsampling * self.patch

    def __str__(self) -> str:
        scale, shift = (some([f"{x:g}" for x in values], 4) for values in (self.scale, self.shift))
        black, white = self.pixel_range
        patches = f"patches of {self.patch}x{self.patch}; " if self.patch > 1 else ""
        return f"{patches}scale {scale}; shift {shift}; pixels in {black:g}..{white:g}"


class PromptSettings(LenientModel):
    """What a pipeline's `encode_prompt` does with the length of a prompt."""

    pipeline: str  # its class
    is_padded: bool  # to `max_tokens`, or to the length that it is given
    takes_length: bool


class TrainingSettings(LenientModel):
    steps: int
    batch_size: int
    learning_rate: float
    mask_ratio: float
    augment: bool
    normalize_targets: bool
    precision: str
    seed: int


class Training(LenientModel):
    """How a checkpoint was trained. Losses are mean squared errors on the masked patches."""

    spec_digest: str  # of the settings as the user gave them
    settings: TrainingSettings
    images: str
    images_digest: str
    path: str | None = None
    sample: tuple[str, ...] = ()  # the digests of some images, to recognise their folder by
    pictured: tuple[str, ...] = ()  # the digests of those in its figure of reconstructions
    train_images: int
    held_out_images: int
    losses: tuple[tuple[int, float], ...]  # step, loss
    held_out_losses: tuple[tuple[int, float], ...]
    mean_image_loss: float | None  # the held-out loss of always predicting the mean image


class BaseCheckpoint(Stored):
    """One version of a model's weights, identified by `digest`."""

    document_kind = "checkpoint"

    name: str
    version: str
    digest: str
    notes: str = ""
    kind: str
    origin: str
    files: dict[str, FileDigest] = Field(default_factory=dict)
    held_by: dict[str, str] = Field(default_factory=dict)  # see `Checkpoints.add`
    created: datetime = Field(default_factory=now)

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def ref_with_digest(self) -> str:
        return f"{self.ref} ({self.digest[:8]})"

    @property
    def identity(self) -> str:
        """What decides whether the store already has this checkpoint."""
        return self.digest


class ExternalCheckpoint(BaseCheckpoint):
    """Weights that made latents outside Latentry. Only their digest is kept, so they cannot run."""

    kind: Literal["external"]


class Checkpoint(BaseCheckpoint):
    """One version of an encoder. `kind` names its backend.

    `digest` covers the weights, the architecture and the recipe, but no name or path.
    """

    commit: str | None = None
    selection: str | None = None  # see `FileBackend`: which of a repository's files were copied
    recipe: Recipe  # unused by a text encoder
    outputs: dict[str, Tensor]
    channel_axes: dict[str, int] = Field(default_factory=dict)  # by output; else the last axis
    libraries: tuple[str, ...] = ()  # those that this model uses, beyond its backend's
    fingerprint: str | None = None  # of the user's code and all the state that it can reach
    differences: str = ""  # a sentence on how that state differs from the previous version's
    scales_input: bool = False  # the model scales pixels itself, so it needs no `normalize`
    architecture: VitArchitecture | None = None
    vae: VaeSettings | None = None
    max_tokens: int | None = None  # set for a text encoder, and only for one
    prompts: PromptSettings | None = None  # if the text encoder is a diffusers pipeline
    entry: str | None = None  # a Keras model's last layer, or a SavedModel's signature
    settings: dict[str, JsonValue] = Field(default_factory=dict)  # its kind's own keys
    training: Training | None = None
    parent: "Checkpoint | None" = None

    @property
    def layers(self) -> list[Any]:
        """The inner layers of a PyTorch model that `layer` chose. Empty for the whole model."""
        layers = self.settings.get("layers")
        return layers if isinstance(layers, list) else []

    def first_outputs(self, *kinds: str) -> list[str]:
        """Return the first of these outputs that the model has, or that each of its layers has."""
        layers = self.layers or [""]
        by_layer = ([output_of_layer(kind, layer, layers) for kind in kinds] for layer in layers)
        found = ([name for name in names if name in self.outputs] for names in by_layer)
        return [name for names in found for name in names[:1]]

    def check_runnable(self) -> None:
        """Refuse settings from a later Latentry. Ignoring them would give wrong latents."""
        for part in filter(None, (self.recipe, self.architecture)):
            if part.model_extra:
                raise LatentryError(
                    f"{self.ref} has settings that this Latentry cannot apply: "
                    f"{some(part.model_extra)}. Upgrade Latentry."
                )

    @property
    def identity(self) -> str:
        """What a run matches on: the digest, or for a trained encoder its settings.

        Training twice gives slightly different weights, but must not give a second checkpoint.
        """
        return self.training.spec_digest if self.training else self.digest


def layer_settings(layer: Any) -> dict[str, Any]:
    """Return the `settings` of a checkpoint whose spec has this `layer`."""
    return {} if layer is None else {"layers": list(layer) if type(layer) is tuple else [layer]}


def output_of_layer(kind: str, layer: object, layers: Sized) -> str:
    return f"{kind}_{layer}" if len(layers) > 1 else kind


class QuantizedModel(BaseCheckpoint):
    """A checkpoint's int8 model. `origin` is that checkpoint, and `digest` covers the files."""

    kind: Literal["int8"] = "int8"
    source: str  # a digest of the checkpoint's version and weights, and of the outputs
    images: tuple[str, ...]  # the digests of those that it was calibrated on

    @property
    def identity(self) -> str:
        """Other images would give another model, but a checkpoint is calibrated only once."""
        return self.source

    def __str__(self) -> str:
        return f"int8 model {self.digest[:8]}, calibrated on {counted(len(self.images), 'image')}"


AnyCheckpoint = Annotated[Checkpoint | ExternalCheckpoint, Field(union_mode="left_to_right")]
