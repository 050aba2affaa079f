"""A TensorFlow SavedModel, by one of its signatures."""

from pathlib import Path
from typing import Any

from latentry.encoders.backends.base import CPU_BATCH, existing
from latentry.encoders.batching import Model, with_fixed_batch
from latentry.errors import SpecError
from latentry.store.fs.location import Location
from latentry.support.imports import import_tensorflow
from latentry.support.messages import choices, first_line

GRAPH = "saved_model.pb"


def model_files(path: str) -> dict[str, Location]:
    folder = existing(path)
    names = [name for name, _ in folder.walk(hidden=False)]
    if GRAPH not in names:
        raise SpecError(f"{folder} has no {GRAPH}. Give the folder that model.export wrote.")
    return {n: folder / n for n in names if n == GRAPH or n.startswith(("variables/", "assets/"))}


def load(folder: Path, signature: str) -> tuple[Model, list[Any]]:
    """The model, and the shape of its input."""
    tf = import_tensorflow()
    try:
        loaded = tf.saved_model.load(str(folder))
    except Exception as error:  # TensorFlow raises nearly every type on a bad file
        raise SpecError(f"The SavedModel is damaged: {first_line(error)}") from None
    if signature not in loaded.signatures:
        known = choices(signature, list(loaded.signatures))
        raise SpecError(f"The SavedModel has no signature {signature}. {known}")
    inputs = loaded.signatures[signature].structured_input_signature[1]
    if len(inputs) != 1:
        raise SpecError(f"The SavedModel has {len(inputs)} inputs. Wrap it in a py: encoder.")
    [(name, spec)] = inputs.items()
    shape = spec.shape.as_list() if spec.shape.rank else [None] * 4

    def run(images: Any) -> Any:  # through `loaded`, which owns the variables
        return loaded.signatures[signature](**{name: tf.cast(images, spec.dtype)})

    return with_fixed_batch(Model(run, CPU_BATCH), shape[0]), shape
