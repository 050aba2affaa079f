"""An encoder's weights, as the store knows them."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from latentry.schemas.base import Model, Stored, now
from latentry.schemas.features import Tensor
from latentry.schemas.project import Precision
from latentry.schemas.recipe import Recipe

EncoderKind = Literal["mae", "hf", "keras", "saved_model", "onnx", "py"]


class FileDigest(Model):
    size: int
    digest: str


class VitArchitecture(Model):
    grid: tuple[int, int]  # patches down and across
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


class TrainingSettings(Model):
    steps: int
    batch_size: int
    learning_rate: float
    mask_ratio: float
    augment: bool
    normalize_targets: bool
    precision: Precision
    seed: int


class Training(Model):
    """How a checkpoint was trained. Losses are mean squared errors on the masked patches."""

    spec_digest: str  # of the settings as the user gave them
    settings: TrainingSettings
    images: str
    images_digest: str
    train_images: int
    held_out_images: int
    losses: tuple[tuple[int, float], ...]  # step, loss
    held_out_losses: tuple[tuple[int, float], ...]
    mean_image_loss: float | None  # what always predicting the mean image scores, held out


class Checkpoint(Stored):
    """`digest` covers the weights, the architecture and the recipe, and no name or path."""

    name: str
    version: str
    digest: str
    notes: str = ""
    kind: EncoderKind
    origin: str
    commit: str | None = None
    recipe: Recipe
    outputs: dict[str, Tensor]
    architecture: VitArchitecture | None = None
    entry: str | None = None  # a Keras model's last layer, or a SavedModel's signature
    training: Training | None = None
    parent: "Checkpoint | None" = None
    files: dict[str, FileDigest] = Field(default_factory=dict)
    created: datetime = Field(default_factory=now)

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def identity(self) -> str:
        """Training twice gives other bits, yet must not give a second checkpoint."""
        return self.training.spec_digest if self.training else self.digest
