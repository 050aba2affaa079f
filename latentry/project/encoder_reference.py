"""From what `encode` is given as its encoder to the fields of a spec."""

import os
from typing import Any

from latentry.encoders.backends.base import PICKLE_ADVICE
from latentry.encoders.backends.huggingface import CONFIG
from latentry.encoders.backends.saved_model import GRAPH
from latentry.errors import SpecError
from latentry.store.fs.location import locate

_PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".joblib")
_FORMS = (
    "Give mae, hf:REPO, py:MODULE:FUNCTION, checkpoint:NAME@X.Y.Z, or the path of a .keras, .h5 "
    "or .onnx file, a SavedModel or a Hugging Face folder."
)


def encoder_fields(encoder: Any, images: str) -> dict[str, Any]:
    if callable(encoder):
        return {"kind": "py", "function": encoder}
    if isinstance(encoder, dict):  # as in a project file
        return {"train_on": images, **encoder} if encoder.get("kind") == "mae" else encoder
    if not isinstance(encoder, str | os.PathLike):
        raise SpecError(f"A {type(encoder).__name__} is no encoder. {_FORMS}")
    match os.fspath(encoder).split(":", 1):
        case ["mae"]:
            return {"kind": "mae", "train_on": images}
        case ["hf", folder] if os.path.isfile(os.path.join(folder, CONFIG)):
            return {"kind": "hf", "path": folder}
        case ["hf", model]:
            repo, _, revision = model.partition("@")
            return {"kind": "hf", "repo": repo, "revision": revision or None}
        case ["py", function]:
            return {"kind": "py", "function": function}
        case ["checkpoint", ref]:
            return {"kind": "checkpoint", "ref": ref}
    return {"kind": _kind_at(os.fspath(encoder)), "path": os.fspath(encoder)}


def _kind_at(path: str) -> str:
    location, name = locate(path), path.lower()
    if (location / GRAPH).is_file():
        return "saved_model"
    if (location / CONFIG).is_file():
        return "hf"
    if name.endswith(_PICKLES):
        raise SpecError(f"{path} {PICKLE_ADVICE}")
    if name.endswith((".keras", ".h5", ".hdf5", ".onnx")):
        return "onnx" if name.endswith(".onnx") else "keras"
    raise SpecError(f"{path} is no encoder. {_FORMS}")
