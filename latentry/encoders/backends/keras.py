"""The user's Keras model, from a .keras or .h5 file or as an object."""

import warnings
from pathlib import Path
from typing import Any

from latentry.encoders.backend import LoadOptions
from latentry.encoders.batching import LoadedModel, graph_model
from latentry.encoders.file_backend import (
    PICKLE_ADVICE,
    FileBackend,
    Files,
    ModelDescription,
    existing,
    recipe_for_input,
)
from latentry.encoders.keras_digest import keras_digest
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import KerasSpec
from latentry.schemas.recipe import Preprocess, Recipe
from latentry.support.imports import import_keras
from latentry.support.messages import choices, first_line


class KerasBackend(FileBackend):
    kind = "keras"
    spec = KerasSpec
    usage = "a .keras or .h5 file"
    suffixes = (".keras", ".h5", ".hdf5")
    libraries = ("tensorflow", "keras")

    def files(self, spec: KerasSpec, commit: str | None) -> Files:
        head = (file := existing(spec.path)).head(512)
        if head.startswith(b"\x80") or b"data.pkl" in head:
            raise SpecError(f"{file} {PICKLE_ADVICE}")
        # Keras picks its loader by the suffix, so the suffix must follow the content.
        return {"model.h5" if head.startswith(b"\x89HDF") else "model.keras": file}

    def describe(self, spec: KerasSpec, folder: Path, digests: dict[str, str]) -> ModelDescription:
        return describe_keras_model(_read_model(folder, spec.layer), spec.preprocess, spec.layer)

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        return wrap_keras_model(_read_model(folder, checkpoint.entry), checkpoint.recipe)


def _read_model(folder: Path, layer: str | None) -> Any:
    keras = import_keras()
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            file = next(folder.glob("model.*"))
            model = keras.saving.load_model(file, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises nearly every type on a bad file
        if "safe_mode" in str(error) or "unsafe" in str(error):
            raise SpecError(
                "The Keras model has a Lambda layer or other code, which safe mode never runs. "
                "Load it yourself, and pass it to latentry.encode or a py: encoder."
            ) from None
        raise SpecError(
            "The Keras file is damaged, holds only weights, or needs custom layers: "
            + first_line(error)
        ) from None
    return _up_to_layer(model, layer)


def _up_to_layer(model: Any, layer: str | None) -> Any:
    if layer is None:
        return model
    names = [sublayer.name for sublayer in model.layers]
    if layer not in names:
        raise SpecError(
            f"The Keras model has no layer {layer!r}. {choices(layer, names[::-1], 'layers')}"
        )
    keras = import_keras()
    if isinstance(model, keras.Sequential):
        first = model.layers[: names.index(layer) + 1]
        return keras.Sequential([keras.Input(batch_shape=model.input_shape), *first])
    return keras.Model(model.inputs[0], model.get_layer(layer).output)


def describe_keras_model(model: Any, preprocess: Preprocess, layer: str | None) -> ModelDescription:
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) > 1:
        raise SpecError(f"The Keras model has {len(inputs)} inputs. Wrap it in a py: encoder.")
    shape = inputs[0].shape if inputs else (None,) * 4
    recipe = recipe_for_input(shape, preprocess, "The Keras model")
    return ModelDescription(content=keras_digest(model), recipe=recipe, entry=layer)


def wrap_keras_model(model: Any, recipe: Recipe) -> LoadedModel:
    def forward(images: Any) -> Any:
        return model(images, training=False)

    if import_keras().backend.backend() != "tensorflow":
        return LoadedModel(forward)
    return graph_model(forward, recipe.size)
