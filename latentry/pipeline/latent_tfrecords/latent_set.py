"""What follows from a set's spec and its checkpoint alone: the key, the recipe and the schema."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentry.encoders.batching import Outputs
from latentry.encoders.loading import EncoderSetup
from latentry.errors import LatentryError, SpecError
from latentry.pipeline.preprocessed_tensors.pixel_cache import OUTPUT_REVISION
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.features import DictOf, Feature, Schema, Tensor
from latentry.schemas.project import FunctionSpec, LatentsSpec
from latentry.schemas.recipe import Recipe
from latentry.store.cache import Cache
from latentry.store.layout import Store
from latentry.support.digests import digest_values
from latentry.support.messages import choices
from latentry.tfrecord.leaves import numpy_dtype
from latentry.tfrecord.shred import Columns
from latentry.tfrecord.values import is_float

_DEFAULT_OUTPUTS = {"mae": ("mean",), "hf": ("cls",)}


@dataclass(frozen=True)
class LatentSet:
    store: Store
    name: str
    spec: LatentsSpec
    checkpoint: Checkpoint
    function: FunctionSpec | None = None

    def __post_init__(self) -> None:
        checkpoint = self.checkpoint
        for output in self.outputs:
            if output not in checkpoint.outputs:
                raise SpecError(
                    f"The encoder {checkpoint.name} has no output {output!r}. "
                    + choices(output, checkpoint.outputs)
                )
        if self.spec.precision != "float32" and not checkpoint.architecture:
            raise SpecError(
                f"The encoder {checkpoint.name} runs as it was saved: leave precision out. "
                "Only mae and hf encoders take it."
            )

    @property
    def outputs(self) -> tuple[str, ...]:
        if isinstance(self.spec.output, str):
            return (self.spec.output,)
        default = _DEFAULT_OUTPUTS.get(self.checkpoint.kind, self.checkpoint.outputs)
        return tuple(sorted(set(self.spec.output or default)))

    @property
    def recipe(self) -> Recipe:
        recipe = self.checkpoint.recipe
        return recipe.model_copy(update={"mirror": True}) if self.spec.mirror else recipe

    @property
    def key(self) -> str:
        """With an image's digest, all that determines its latent."""
        stored_as = self.outputs, self.spec.precision, self.spec.dtype
        return digest_values(self.checkpoint.digest, self.recipe, *stored_as, OUTPUT_REVISION)

    @property
    def parts(self) -> Cache:
        """A retraction moves the cache, so that the rows behind it are never used again."""
        retractions = self.store.retractions(self.key)
        return Cache(self.store.cache / "latents" / f"{self.key}-{retractions}", ".tfrecord")

    @property
    def tensors(self) -> dict[str, Tensor]:
        """As stored. Integer outputs, such as a VQ-VAE's codes, keep their own type."""
        given = {name: self.checkpoint.outputs[name] for name in self.outputs}
        return {
            name: Tensor(dtype=self.spec.dtype, shape=tensor.shape)
            if is_float(numpy_dtype(tensor.dtype))
            else tensor
            for name, tensor in given.items()
        }

    @property
    def feature(self) -> Feature:
        tensors = self.tensors
        return DictOf(fields=tensors) if len(tensors) > 1 else tensors[self.outputs[0]]

    @property
    def keys(self) -> dict[str, str]:
        """Each output's key in a record."""
        several = len(self.outputs) > 1
        return {name: f"latent/{name}" if several else "latent" for name in self.outputs}

    @property
    def part_schema(self) -> Schema:
        return Schema(features={"latent": self.feature})

    @property
    def setup(self) -> EncoderSetup:
        options = self.spec.precision, self.spec.batch_size, self.function
        return EncoderSetup(self.store, self.checkpoint, self.recipe, self.outputs, *options)

    def cast(self, outputs: Outputs) -> Outputs:
        """An overflow gives infinity, for which the validation then names the image."""
        cast = {}
        for name, tensor in self.tensors.items():
            if name not in outputs or outputs[name].shape[1:] != tensor.shape:
                found = {each: array.shape[1:] for each, array in outputs.items()}
                raise LatentryError(
                    f"The encoder gave {found}, but {name} had the shape {tensor.shape} on its "
                    "probe batch. Outputs must have one shape for all images and batch sizes."
                )
            with np.errstate(over="ignore"):
                cast[name] = outputs[name].astype(numpy_dtype(tensor.dtype), copy=False)
        return cast

    def column(self, outputs: Outputs) -> Any:
        """The `latent` column of a batch."""
        return Columns(outputs) if len(outputs) > 1 else outputs[self.outputs[0]]
