"""A TensorFlow SavedModel, called through one of its signatures."""

from pathlib import Path
from typing import Any

from latentry.encoders.backend import LoadOptions
from latentry.encoders.batching import (
    LoadedModel,
    full_batches,
    tensorflow_export,
    with_fixed_batch,
)
from latentry.encoders.devices import tensorflow_device
from latentry.encoders.file_backend import (
    FileBackend,
    Files,
    ModelDescription,
    existing,
    recipe_for_input,
)
from latentry.encoders.input_range import signature_scales_input
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import SavedModelSpec
from latentry.store.fs import locate
from latentry.support.digests import digest_values
from latentry.support.imports import import_tensorflow
from latentry.support.messages import choices, first_line

_GRAPH = "saved_model.pb"


class SavedModelBackend(FileBackend):
    kind = "saved_model"
    spec = SavedModelSpec
    usage = "a SavedModel folder"
    libraries = ("tensorflow",)
    revision = 3
    needs_normalize = True

    def match(self, reference: Any) -> dict[str, Any] | None:
        is_match = isinstance(reference, str) and (locate(reference) / _GRAPH).is_file()
        return {"path": reference} if is_match else None

    def files(self, spec: SavedModelSpec, commit: str | None) -> Files:
        folder = existing(spec.path)
        names = [name for name, _ in folder.walk(hidden=False)]
        if _GRAPH not in names:
            raise SpecError(f"{folder} has no {_GRAPH}. Use the folder that model.export wrote.")
        subfolders = ("variables/", "assets/")
        return {n: folder / n for n in names if n == _GRAPH or n.startswith(subfolders)}

    def describe(
        self, spec: SavedModelSpec, folder: Path, digests: dict[str, str]
    ) -> ModelDescription:
        _, shape, dtype = _open(folder, spec.signature)
        recipe = recipe_for_input(shape, dtype, spec.preprocess, spec.path)
        content = digest_values(digests, spec.signature)
        return ModelDescription(content=content, recipe=recipe, entry=spec.signature)

    def scales_input(self, spec: SavedModelSpec, folder: Path, images: Any) -> bool:
        tf = import_tensorflow()
        loaded = tf.saved_model.load(str(folder))  # its signatures need it alive
        signature = loaded.signatures[spec.signature]
        [wanted] = signature.structured_input_signature[1].values()
        batch = next(full_batches(images, (wanted.shape.rank and wanted.shape[0]) or len(images)))
        return wanted.dtype.is_integer or signature_scales_input(
            signature, tf.cast(batch, wanted.dtype)
        )

    def can_convert(self, checkpoint: Checkpoint) -> bool:
        return True

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        return _open(folder, str(checkpoint.entry))[0]


def _open(folder: Path, signature: str) -> tuple[LoadedModel, list[Any], str]:
    """Load the model, and return it with its input's shape and type."""
    tf = import_tensorflow()
    try:
        loaded = tf.saved_model.load(str(folder))
    except Exception as error:  # TensorFlow raises nearly every type on a bad file
        raise SpecError(f"The SavedModel is damaged: {first_line(error)}") from None
    if signature not in loaded.signatures:
        hint = choices(signature, list(loaded.signatures), "signatures")
        raise SpecError(f"The SavedModel has no signature {signature}. {hint}")
    inputs = loaded.signatures[signature].structured_input_signature[1]
    if len(inputs) != 1:
        raise SpecError(f"The SavedModel has {len(inputs)} inputs. Wrap it in a py: encoder.")
    [(name, spec)] = inputs.items()
    shape = spec.shape.as_list() if spec.shape.rank else [None] * 4

    def run(images: Any) -> Any:  # refers to `loaded` to keep its variables alive
        return loaded.signatures[signature](**{name: tf.cast(images, spec.dtype)})

    model = LoadedModel.on(tensorflow_device(), run, tensorflow_export(run))
    return with_fixed_batch(model, shape[0]), shape, spec.dtype.name
