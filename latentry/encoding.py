"""`latentry.encode`: a set from one call, with no project file."""

from pathlib import Path
from typing import Any

from latentry.errors import SpecError
from latentry.jobs import run_set
from latentry.parsing import checked, parse_spec
from latentry.progress import messages_to, show
from latentry.project import AnyPath, anchored, clashes, declared_project
from latentry.records.latents import Latents
from latentry.schemas import Project, Published
from latentry.schemas.base import check_name
from latentry.schemas.project import ImagesSpec, LatentsSpec, MaeSpec
from latentry.schemas.recipe import Preprocess
from latentry.store.layout import Store
from latentry.wording import choices

_FOR_ONE_RUN = {"version": None, "notes": ""}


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
    return run_and_remember(project, _one_set(project, source, name, encoder, options), name)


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
        encoders=own.encoders,
        latents={name: own.latents[name].model_copy(update=_FOR_ONE_RUN)},
    )
    file.write(lasting.model_dump_json(indent=2, exclude={"store", "compute"}).encode())
    try:
        return run_set(own.model_copy(update={"store": project.store}), name)
    except SpecError:  # a wrong call must not replace a spec that worked
        file.write(earlier) if earlier else file.remove()
        raise


def _one_set(
    project: Project, source: Any, name: str, encoder: Any, options: dict[str, Any]
) -> Project:
    """Hands each option to the spec that has a key of its name."""
    images, checkpoint = f"{name}_images", f"{name}_encoder"
    encoder_spec = _encoder_fields(encoder, images)
    given = {key: value for key, value in options.items() if value is not None}
    known: list[str] = []

    def take(model: type[Any], *but: str) -> dict[str, Any]:
        known.extend(keys := [key for key in model.model_fields if key not in but])
        return {key: given.pop(key) for key in keys if key in given}

    latents = take(LatentsSpec, "images", "encoder")
    fields = {
        "images": {images: {"path": str(source), **take(ImagesSpec, "path", "builtin")}},
        "encoders": {
            checkpoint: {
                "preprocess": take(Preprocess),
                **take(MaeSpec, "kind", "train_on"),
                **encoder_spec,
            }
        },
        "latents": {name: {"images": images, "encoder": checkpoint, **latents}},
    }
    for key in given:
        raise SpecError(f"The option {key} does not apply here. {choices(key, known)}")
    return anchored(parse_spec(Project, fields), Path.cwd())


def _encoder_fields(encoder: Any, images: str) -> dict[str, Any]:
    if encoder == "mae":
        return {"kind": "mae", "train_on": images}
    raise SpecError(f"{encoder!r} is no encoder. Give mae.")
