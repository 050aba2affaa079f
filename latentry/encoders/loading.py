"""From a stored checkpoint to a running model."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latentry.encoders import vit_weights as pretrained
from latentry.encoders.backends import keras as keras_model
from latentry.encoders.backends import onnx as onnx_model
from latentry.encoders.backends import saved_model
from latentry.encoders.backends.function import find_function, function_model
from latentry.encoders.batching import Encoder, Model
from latentry.encoders.probe import PROBE_FILE, TOLERANCES, matches, run_probe
from latentry.encoders.tensorflow_runner import graph_model
from latentry.errors import LatentryError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import FunctionSpec, Precision
from latentry.schemas.recipe import Recipe
from latentry.store.layout import Store

ENCODER_WEIGHTS = "encoder.weights.h5"
DECODER_WEIGHTS = "decoder.weights.h5"

_TOKENS_IN_A_CPU_BATCH = 1100

_loaded: dict[tuple[Any, ...], Model] = {}  # the last one, so that a process loads it once


@dataclass(frozen=True)
class EncoderSetup:
    """All that a worker needs to encode."""

    store: Store
    checkpoint: Checkpoint
    recipe: Recipe
    outputs: tuple[str, ...]
    precision: Precision
    batch_size: int | None
    function: FunctionSpec | None

    def encoder(self) -> Encoder:
        key = _key(self.checkpoint, self.outputs, self.precision)
        if key not in _loaded:
            _loaded.clear()
            _loaded[key] = self._load()
        return Encoder(_loaded[key], self.recipe, self.batch_size)

    def _load(self) -> Model:
        checkpoint = self.checkpoint
        with self.store.checkpoints(checkpoint.name).local(checkpoint) as folder:
            if checkpoint.kind == "py":
                function = find_function(checkpoint.name, self.function or FunctionSpec())
                model = function_model(function, checkpoint.recipe)
            else:
                model = load_model(checkpoint, folder, self.outputs, self.precision)
            expected = (folder / PROBE_FILE).read_bytes()
        probed = run_probe(Encoder(model, checkpoint.recipe, self.batch_size))
        # Ten times as wide, because the probe may have been made on another kind of device.
        if not matches(
            probed, expected, max(10 * TOLERANCES["float32"], TOLERANCES[self.precision])
        ):
            raise LatentryError(
                f"Here the encoder does not give the outputs that {checkpoint.ref} gave on its "
                "probe batch. Check that this machine has the same weights and libraries."
            )
        return model


def remember(checkpoint: Checkpoint, model: Model) -> None:
    """Spares loading again a model that was just imported and probed."""
    _loaded.clear()
    _loaded[_key(checkpoint, ("cls",), "float32")] = model


def _key(checkpoint: Checkpoint, outputs: tuple[str, ...], precision: Precision) -> tuple[Any, ...]:
    return (
        (checkpoint.digest, outputs, precision) if checkpoint.architecture else (checkpoint.digest,)
    )


def load_model(
    checkpoint: Checkpoint, folder: Path, outputs: Collection[str], precision: Precision
) -> Model:
    match checkpoint.kind:
        case "keras":
            return keras_model.run(
                keras_model.read_model(folder, checkpoint.entry), checkpoint.recipe
            )
        case "saved_model":
            return saved_model.load(folder, str(checkpoint.entry))[0]
        case "onnx":
            return onnx_model.load(folder)[0]
    from latentry.encoders.vit import Vit

    assert checkpoint.architecture
    vit = Vit(checkpoint.architecture, precision)
    load_vit_weights(vit, checkpoint, folder)
    return vit_model(vit, checkpoint.recipe, outputs)


def load_vit_weights(vit: Any, checkpoint: Checkpoint, folder: Path) -> None:
    if checkpoint.kind == "hf":
        pretrained.load_weights(vit, folder)
    else:
        vit.load_weights(folder / ENCODER_WEIGHTS)


def vit_model(vit: Any, recipe: Recipe, outputs: Collection[str]) -> Model:
    cpu_batch = max(_TOKENS_IN_A_CPU_BATCH // (vit.architecture.patches + 1), 1)
    return graph_model(lambda images: vit.encode(images, outputs), recipe.size, cpu_batch)
