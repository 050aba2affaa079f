"""Read a Keras model from a .keras or .h5 file, whether Keras 2 or Keras 3 saved it."""

import inspect
import json
import os
import re
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from latentry.errors import SpecError
from latentry.support.imports import import_keras
from latentry.support.messages import first_line

# Keras 2 saved these for convolutions on which they had no effect.
_UNUSED_ARGUMENTS = {"kernel_initializer", "kernel_regularizer", "kernel_constraint"}


def read_model(file: Path) -> Any:
    is_keras_2 = _saved_version(file).startswith("2.")
    options = {"compile": False, "custom_objects": _keras_2_layers() if is_keras_2 else None}
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return import_keras().saving.load_model(file, safe_mode=True, **options)
    except Exception as error:  # Keras raises nearly every type on a bad file
        if "safe_mode" in str(error) or "unsafe" in str(error):
            raise SpecError(
                "The Keras model has a Lambda layer or other code, which safe mode never runs. "
                "Load it yourself, and pass it to latentry.encode or a py: encoder."
            ) from None
        if is_keras_2:
            reason = re.split(r" using config|\. ", first_line(error))[0]
            raise SpecError(
                f"Keras 2 saved this file, and Keras 3 cannot load it: {reason}.\n"
                "Convert it to a SavedModel, and use that folder as the encoder: pip install "
                'tf_keras, then tf_keras.models.load_model(FILE, compile=False).save("FOLDER"). '
                "For the output of an inner layer, cut the model there before you save it."
            ) from None
        advice = (
            "\nAn .h5 file cannot hold every model: try .keras." if file.suffix == ".h5" else ""
        )
        raise SpecError(
            "The Keras file is damaged, holds only weights, or needs custom layers: "
            f"{first_line(error)}{advice}"
        ) from None


def _saved_version(file: Path) -> str:
    """Return the version of Keras that saved a whole model, or else an empty string."""
    import h5py

    with suppress(OSError, KeyError, ValueError, zipfile.BadZipFile):
        if file.suffix == ".keras":
            return str(
                json.loads(zipfile.Path(file, "metadata.json").read_bytes())["keras_version"]
            )
        with h5py.File(file) as opened:
            if "model_config" in opened.attrs:
                return os.fsdecode(opened.attrs["keras_version"])
    return ""


def _keras_2_layers() -> dict[str, Any]:
    """Return builders that drop the arguments that Keras 3 no longer accepts."""

    def lenient(class_: Any) -> Any:
        accepted = inspect.signature(class_).parameters

        def build(**config: Any) -> Any:
            unused = _UNUSED_ARGUMENTS | ({"groups"} if config.get("groups") == 1 else set())
            return class_(**{k: v for k, v in config.items() if k in accepted or k not in unused})

        return build

    names = ("DepthwiseConv2D", "SeparableConv2D", "Conv2DTranspose")
    return {name: lenient(getattr(import_keras().layers, name)) for name in names}
