"""The user's Keras model, from a .keras or .h5 file or as an object."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from latentry.encoders.backend import LoadOptions
from latentry.encoders.batching import LoadedModel, keras_model
from latentry.encoders.file_backend import (
    PICKLE_ADVICE,
    FileBackend,
    Files,
    ModelDescription,
    existing,
    recipe_for_input,
)
from latentry.encoders.input_range import keras_scales_input
from latentry.encoders.keras.digest import keras_digest
from latentry.encoders.keras.files import read_model
from latentry.encoders.keras.layers import cut_at_layer
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import KerasSpec
from latentry.schemas.recipe import Preprocess, Recipe
from latentry.support.imports import import_keras


class KerasBackend(FileBackend):
    kind = "keras"
    spec = KerasSpec
    usage = "a .keras or .h5 file"
    suffixes = (".keras", ".h5", ".hdf5")
    libraries = ("tensorflow", "keras")
    revision = 3
    needs_normalize = True

    def files(self, spec: KerasSpec, commit: str | None) -> Files:
        head = (file := existing(spec.path)).head(512)
        if head.startswith(b"\x80") or b"data.pkl" in head:
            raise SpecError(f"{file} {PICKLE_ADVICE}")
        # Keras picks its loader by the suffix, so the suffix must follow the content.
        return {"model.h5" if head.startswith(b"\x89HDF") else "model.keras": file}

    def describe(self, spec: KerasSpec, folder: Path, digests: dict[str, str]) -> ModelDescription:
        return describe_keras_model(_read_model(folder, spec.layer), spec.preprocess, spec.layer)

    def scales_input(self, spec: KerasSpec, folder: Path, images: Any) -> bool:
        return keras_scales_input(_read_model(folder, spec.layer), images)

    def can_convert(self, checkpoint: Checkpoint) -> bool:
        return True

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        model = _read_model(folder, checkpoint.entry)
        return wrap_keras_model(model, checkpoint.recipe, any_size=bool(options.step))


def _read_model(folder: Path, layer: str | None) -> Any:
    model = read_model(next(folder.glob("model.*")))
    return cut_at_layer(model, layer) if layer else model


def describe_keras_model(model: Any, preprocess: Preprocess, layer: str | None) -> ModelDescription:
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) > 1:
        raise SpecError(f"The Keras model has {len(inputs)} inputs. Wrap it in a py: encoder.")
    shape, dtype = (inputs[0].shape, inputs[0].dtype) if inputs else ((None,) * 4, "float32")
    recipe = recipe_for_input(shape, dtype, preprocess, "The Keras model")
    return ModelDescription(content=keras_digest(model), recipe=recipe, entry=layer)


def wrap_keras_model(model: Any, recipe: Recipe, any_size: bool = False) -> LoadedModel:
    def forward(images: Any) -> Any:
        # A model from Keras 2 takes its one input in a list.
        structure = getattr(model, "_inputs_struct", None)
        inputs = import_keras().tree.map_structure(lambda _: images, structure)
        return model(inputs, training=False)

    if any_size:  # a graph for each size, so that Keras still checks it
        graph = cache(lambda size: keras_model(forward, size))
        return replace(graph(recipe.size), run=lambda images: graph(images.shape[1:3]).run(images))
    return keras_model(forward, recipe.size)
