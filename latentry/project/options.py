"""Turn the arguments of `encode` into a project with one set."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from latentry.encoders.backends import BACKENDS
from latentry.encoders.file_backend import PICKLE_ADVICE
from latentry.encoders.huggingface.repository import MARKERS
from latentry.errors import SpecError
from latentry.project.loading import anchored
from latentry.project.parsing import parse_spec
from latentry.schemas import Project
from latentry.schemas.options import all_options
from latentry.schemas.project import ImagesSpec, flat_region_keys
from latentry.schemas.settings import Settings
from latentry.sources.in_memory import store_in_memory_source
from latentry.store.layout import Store
from latentry.support.messages import choices, some
from latentry.support.ordering import natural_order

_PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle", ".joblib")


def project_from_options(
    store: Store, source: Any, name: str, encoder: Any, options: dict[str, Any]
) -> Project:
    """Build a project with one set. Each option sets the key that `schemas.options` gives it."""
    images, checkpoint = f"{name}_images", f"{name}_encoder"
    given = _given(options)
    sections = _sections(_encoder_fields(encoder), given)
    fields, latents, reading = sections["encoder"], sections["latents"], sections["images"]
    if "buckets" in latents and "buckets" not in given:
        raise SpecError("bucket_step and upscale need buckets (--buckets SIZE).")
    if "buckets" in latents and (unused := given.keys() & {"size", "resize", "fit"}):
        raise SpecError(
            f"buckets set each image's size and crop, so remove {some(sorted(unused))}."
        )
    encoders = {
        checkpoint: {"train_on": images} | fields if fields.get("kind") == "mae" else fields
    }
    if isinstance(text := latents.get("text"), dict):
        if "encoder" not in text:
            raise SpecError("The text options need a text_encoder (--text-encoder).")
        encoders[text_name := f"{name}_text_encoder"] = _encoder_fields(text["encoder"])
        latents["text"] = text | {"encoder": text_name}
        if encoders[text_name]["kind"] == "hf" and "allow_pickle" in given:
            encoders[text_name]["allow_pickle"] = given["allow_pickle"]
    if isinstance(source, str | os.PathLike):
        reading["path"] = os.fspath(source)
    else:
        reading |= store_in_memory_source(
            store, source, parse_spec(ImagesSpec, {"path": "", **reading})
        )
    project = {
        "compute": sections["compute"],
        "images": {images: reading},
        "encoders": encoders,
        "latents": {name: {"images": images, "encoder": checkpoint, **latents}},
    }
    return anchored(parse_spec(Project, project), Path.cwd())


def settings_left_out(settings: Settings, encoder: Any, options: dict[str, Any]) -> Settings:
    """Return those of a set's settings that would apply to a call, and that it does not give."""
    fields, given, known = _encoder_fields(encoder), _given(options), all_options()
    sections = _sections(fields, given)
    if fields.get("repo") != settings["encoder"].get("repo"):  # a revision is one repository's
        settings = {name: value for name, value in settings.items() if name != "revision"}
    return {
        name: value
        for name, value in settings.items()
        if (option := known.get(name)) and option.applies_to(fields.get("kind"))
        if not (name in given if option.holds_options else _has_key(sections, option.path))
    }


def _given(options: dict[str, Any]) -> dict[str, Any]:
    given = flat_region_keys(options).items()
    return {key: _paths_as_text(value) for key, value in given if value is not None}


def _has_key(fields: Any, path: Sequence[str]) -> bool:
    keys = {} if isinstance(fields, int) else dict(fields)
    if keys.get(path[0]) is None:
        return False
    return len(path) == 1 or _has_key(keys[path[0]], path[1:])


def _sections(encoder: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Sort the given options into the keys of the images, encoder, set and compute."""
    options = all_options()
    known = [name for name, option in options.items() if option.applies_to(encoder.get("kind"))]
    for name in (name for name in given if name not in known):
        if name in options and encoder.get("kind") == "checkpoint":
            raise SpecError(
                f"{name} belongs to the checkpoint {encoder.get('ref')}, which never changes. "
                "Leave it out, or name the model itself as the encoder."
            )
        if name in options:
            hint = choices("", sorted(known), "options")
            raise SpecError(f"The option {name} does not apply to this encoder. {hint}")
        raise SpecError(f"There is no option {name}. {choices(name, sorted(known), 'options')}")
    sections = {"images": {}, "encoder": encoder, "latents": {}, "compute": {}}
    for name in (name for name in known if name in given):  # a whole key comes before its parts
        sections = _with_value(sections, options[name].path, given[name])
    return sections


def _with_value(fields: Any, path: Sequence[str], value: Any) -> Any:
    if not path:
        return value
    keys = {"size": fields} if isinstance(fields, int) else dict(fields)  # as in `buckets=512`
    return keys | {path[0]: _with_value(keys.get(path[0], {}), path[1:], value)}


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
        f"{what} is not a supported encoder. {_near_miss(reference)}Use one of: {forms}; a release."
    )


def _near_miss(reference: Any) -> str:
    """Return a sentence on what a reference that matches no backend may have meant."""
    if not isinstance(reference, str):
        return ""
    path = Path(reference)
    if not path.exists():
        is_repo = re.fullmatch(r"[\w-]+/[\w.-]+", reference) and not path.parent.exists()
        return "No such path exists. " + (f"Did you mean hf:{reference}? " if is_repo else "")
    folders = path.glob("*") if path.is_dir() else [path.parent]
    models = [str(each) for each in folders if any((each / name).is_file() for name in MARKERS)]
    return f"Did you mean the folder {natural_order(models)[-1]}? " if models else ""
