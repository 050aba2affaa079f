"""`latentry.encode`: a set from one call, with no project file."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, get_args

from latentry.api.run import run_set
from latentry.dataset.latents import Latents
from latentry.errors import FULL_DISK, LatentryError, SpecError
from latentry.project.encoder_reference import encoder_fields
from latentry.project.file import AnyPath, anchored, clashes, declared_project
from latentry.project.parsing import checked, parse_spec
from latentry.schemas import Project, Published
from latentry.schemas.base import check_name
from latentry.schemas.project import ComputeSpec, ImagesSpec, ImportedSpec, LatentsSpec, MaeSpec
from latentry.schemas.recipe import Preprocess
from latentry.sources.in_memory import spool
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.support.messages import choices
from latentry.support.progress import messages_to, show

_FOR_ONE_RUN = {"version": None, "notes": ""}
_NO_OPTIONS = {"kind", "path", "builtin", "images", "encoder", "train_on", "function", "repo"}
_ENCODER_KEYS = {
    spec.model_fields["kind"].default: list(spec.model_fields)
    for spec in (MaeSpec, *get_args(ImportedSpec))
}


def encode(
    source: Any, *, name: str, encoder: Any, store: AnyPath | None = None, **options: Any
) -> Latents:
    """Brings the set `name` up to date with the images of `source`, and opens its release.

    `options` are the flags of `latentry encode`, with underscores: `size=224, dtype="bfloat16"`.
    """
    project = declared_project(store=store)
    with messages_to(show):
        published = encode_set(project, source, name, encoder, options)
    return Latents(Store.at(project.store).releases(name).get(published.metadata.version))


def encode_set(
    project: Project, source: Any, name: str, encoder: Any, options: dict[str, Any]
) -> Published:
    checked(check_name, name)
    if name in project.latents:
        raise SpecError(
            f"The project file already has a set {name}. Choose another name, "
            f"or bring that one up to date with: latentry run {name}"
        )
    store = Store.at(project.store)
    # Images in memory are copied into the store, where gc must spare them until a spec names them.
    with nullcontext() if isinstance(source, str | os.PathLike) else running(store):
        return run_and_remember(project, _one_set(store, source, name, encoder, options), name)


def run_and_remember(project: Project, own: Project, name: str) -> Published:
    """Keeps the spec in the store, so that `run` and `ui` know the set, even after a kill."""
    if taken := clashes(project, own):
        raise SpecError(f"The project file already has {taken[0]}. Rename it, or the set.")
    store = Store.at(project.store)
    store.prepare()
    file = store.specs / f"{name}.json"
    earlier = file.read() if file.is_file() else None
    lasting = Project(
        images=own.images,
        encoders={key: spec.model_copy(update=_FOR_ONE_RUN) for key, spec in own.encoders.items()},
        latents={name: own.latents[name].model_copy(update=_FOR_ONE_RUN)},
    )
    file.write(lasting.model_dump_json(indent=2, exclude={"store", "compute"}).encode())
    compute = project.compute if own.compute == ComputeSpec() else own.compute
    try:
        return run_set(own.model_copy(update={"store": project.store, "compute": compute}), name)
    except LatentryError as error:
        if earlier and str(error) != FULL_DISK:  # a failed call must not replace a spec that worked
            file.write(earlier)
        elif isinstance(error, SpecError):
            file.remove()
        raise


def _one_set(
    store: Store, source: Any, name: str, encoder: Any, options: dict[str, Any]
) -> Project:
    """Hands each option to the spec that has a key of its name."""
    images, checkpoint = f"{name}_images", f"{name}_encoder"
    given = {key: _plain(value) for key, value in options.items() if value is not None}
    known: list[str] = []

    def take(keys: Iterable[str], prefix: str = "") -> dict[str, Any]:
        names = {prefix + key: key for key in keys if key not in _NO_OPTIONS}
        known.extend(names)
        return {key: given.pop(option) for option, key in names.items() if option in given}

    latents = take(LatentsSpec.model_fields)
    latents["validation"] = {**latents.get("validation", {}), **take(["thumbnails"])}
    fields = encoder_fields(encoder, images)
    if keys := _ENCODER_KEYS.get(fields.get("kind", "")):
        preprocess = {**fields.get("preprocess", {}), **take(Preprocess.model_fields)}
        fields = {
            **fields,
            **take(_FOR_ONE_RUN, "encoder_"),
            **take(keys),
            "preprocess": preprocess,
        }
    reading = take(ImagesSpec.model_fields)
    if not isinstance(source, str | os.PathLike):
        source = spool(store, source, parse_spec(ImagesSpec, {"path": "", **reading})).url
    project = {
        "compute": take(ComputeSpec.model_fields),
        "images": {images: {"path": os.fspath(source), **reading}},
        "encoders": {checkpoint: fields},
        "latents": {name: {"images": images, "encoder": checkpoint, **latents}},
    }
    for option in given:
        raise SpecError(
            f"The option {option} does not apply to this encoder. "
            + choices(option, sorted(set(known)))
        )
    return anchored(parse_spec(Project, project), Path.cwd())


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
