"""The base class for encoders that run on Latentry's own ViT."""

from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Any, get_args

from latentry.encoders.backend import Backend, LoadOptions
from latentry.encoders.batching import LoadedModel, keras_model
from latentry.errors import SpecError
from latentry.schemas import Checkpoint, Recipe
from latentry.schemas.project import Precision

_TOKENS_PER_CPU_BATCH = 1100


class VitBackend(Backend):
    libraries = ("tensorflow", "keras")

    def precisions(self, checkpoint: Checkpoint) -> Collection[str]:
        return get_args(Precision)

    def can_convert(self, checkpoint: Checkpoint) -> bool:
        return True

    @abstractmethod
    def load_weights(self, vit: Any, folder: Path) -> None:
        """Assign the weights in a checkpoint's folder to a `Vit`."""

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        from latentry.encoders.vit import Vit, dtype_policy  # it imports TensorFlow

        assert checkpoint.architecture
        if options.step:
            raise SpecError(f"{checkpoint.ref} takes images of one size. Remove buckets.")
        vit = Vit(checkpoint.architecture, dtype_policy(options.precision))
        self.load_weights(vit, folder)
        return vit_model(vit, checkpoint.recipe, options.outputs)


def vit_model(vit: Any, recipe: Recipe, outputs: Collection[str]) -> LoadedModel:
    cpu_batch = max(_TOKENS_PER_CPU_BATCH // (vit.architecture.patches + 1), 1)
    return keras_model(lambda images: vit.encode(images, outputs), recipe.size, cpu_batch)
