"""Turn the arguments of `encode` into a project with one set."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from latentry.encoders.backends import BACKENDS
from latentry.encoders.file_backend import PICKLE_ADVICE
from latentry.errors import SpecError
from latentry.project.loading import anchored
from latentry.project.parsing import parse_spec
from latentry.schemas import Project
from latentry.schemas.project import (
    ENCODER_SPECS,
    ComputeSpec,
    EncoderSpec,
    ImagesSpec,
    LatentsSpec,
)
from latentry.schemas.recipe import Preprocess
from latentry.sources.in_memory import store_in_memory_source
from latentry.store.layout import Store
from latentry.support.messages import choices, some

_PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".joblib")
_NOT_OPTIONS = {"kind", "path", "builtin", "images", "encoder", "train_on", "function", "repo"}
_NOT_OPTIONS |= {"weight_objects"}
_ENCODER_OPTIONS = {key for spec in ENCODER_SPECS.values() for key in spec.model_fields}
_ENCODER_OPTIONS |= {"encoder_version", "encoder_notes", "train_batch_size", "train_precision"}
_ENCODER_OPTIONS |= {*Preprocess.model_fields}
_NESTED_OPTIONS = {  # the options that stand for a key inside one of the set's keys
    "buckets": {"bucket_step": "step", "upscale": "upscale"},
    "views": {"flip": "flip", "crops": "crops", "crop_seed": "seed"},
    "text": {"text_encoder": "encoder", "text_column": "column", "text_max_length": "max_length"},
}


def project_from_options(
    store: Store, source: Any, name: str, encoder: Any, options: dict[str, Any]
) -> Project:
    """Build a project with one set. Each option goes to the spec that has a key of its name."""
    images, checkpoint = f"{name}_images", f"{name}_encoder"
    given = {key: _paths_as_text(value) for key, value in options.items() if value is not None}
    known: list[str] = []

    def take(keys: Iterable[str], prefix: str = "") -> dict[str, Any]:
        names = {prefix + key: key for key in keys if key not in _NOT_OPTIONS}
        known.extend(names)
        return {key: given.pop(option) for option, key in names.items() if option in given}

    latents = take(LatentsSpec.model_fields)
    if "buckets" not in latents and given.keys() & _NESTED_OPTIONS["buckets"]:
        raise SpecError("bucket_step and upscale need buckets (--buckets SIZE).")
    latents["validation"] = {**latents.get("validation", {}), **take(["thumbnails", "tolerance"])}
    for key, names in _NESTED_OPTIONS.items():
        if nested := {names[option]: value for option, value in take(names).items()}:
            whole = latents.get(key, {})
            latents[key] = (whole if isinstance(whole, dict) else {"size": whole}) | nested
    encoders = {}
    if isinstance(text := latents.get("text"), dict):
        if "encoder" not in text:
            raise SpecError("The text options need a text_encoder (--text-encoder).")
        encoders[text_name := f"{name}_text_encoder"] = _encoder_fields(text["encoder"])
        latents["text"] = text | {"encoder": text_name}
        if encoders[text_name]["kind"] == "hf" and "allow_pickle" in given:
            encoders[text_name]["allow_pickle"] = given["allow_pickle"]
    if "buckets" in latents and (unused := given.keys() & {"size", "resize", "fit"}):
        raise SpecError(
            f"buckets set each image's size and crop, so remove {some(sorted(unused))}."
        )
    fields = _encoder_fields(encoder)
    keys = ENCODER_SPECS.get(fields.get("kind", ""), EncoderSpec).model_fields
    if "train_on" in keys:
        # The set has keys of the same names, for encoding.
        fields = {"train_on": images, **fields} | take(["batch_size", "precision"], "train_")
    if "preprocess" in keys:
        preprocess = {**fields.get("preprocess", {}), **take(Preprocess.model_fields)}
        fields = fields | take(["version", "notes"], "encoder_") | take(keys)
        fields["preprocess"] = preprocess
    reading = take(ImagesSpec.model_fields)
    if isinstance(source, str | os.PathLike):
        reading["path"] = os.fspath(source)
    else:
        reading |= store_in_memory_source(
            store, source, parse_spec(ImagesSpec, {"path": "", **reading})
        )
    project = {
        "compute": take(ComputeSpec.model_fields),
        "images": {images: reading},
        "encoders": {checkpoint: fields, **encoders},
        "latents": {name: {"images": images, "encoder": checkpoint, **latents}},
    }
    if given:
        option = next(iter(given))
        if option in _ENCODER_OPTIONS:
            hint = choices("", sorted(set(known)), "options")
            raise SpecError(f"The option {option} does not apply to this encoder. {hint}")
        hint = choices(option, sorted(set(known)), "options")
        raise SpecError(f"There is no option {option}. {hint}")
    return anchored(parse_spec(Project, project), Path.cwd())


def _paths_as_text(value: Any) -> Any:
    if type(value) in (list, tuple):
        return list(map(_paths_as_text, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _encoder_fields(encoder: Any) -> dict[str, Any]:
    if isinstance(encoder, dict):  # as in a project file
        if any(hasattr(value, "shape") for value in encoder.values()):
            raise SpecError("A dict of weights is not an encoder. Pass the model that holds them.")
        return encoder
    reference = os.fspath(encoder) if isinstance(encoder, os.PathLike) else encoder
    for backend in BACKENDS.values():
        if (fields := backend.match(reference)) is not None:
            return {"kind": backend.kind, **fields}
    if isinstance(reference, str) and reference.lower().endswith(_PICKLES):
        raise SpecError(f"{reference} {PICKLE_ADVICE}")
    what = reference if isinstance(reference, str) else f"A {type(reference).__name__}"
    forms = "; ".join(dict.fromkeys(backend.usage for backend in BACKENDS.values()))
    raise SpecError(
        f"{what} is not a supported encoder. {_near_miss(reference)}Use one of: {forms}."
    )


def _near_miss(reference: Any) -> str:
    """Return a sentence on what a reference that matches no backend may have meant."""
    if not isinstance(reference, str):
        return ""
    path = Path(reference)
    if not path.exists():
        is_repo = re.fullmatch(r"[\w-]+/[\w.-]+", reference) and not path.parent.exists()
        return "No such path exists. " + (f"Did you mean hf:{reference}? " if is_repo else "")
    configs = sorted(
        path.glob("*/config.json") if path.is_dir() else path.parent.glob("config.json")
    )
    return f"Did you mean the folder {configs[-1].parent}? " if configs else ""
