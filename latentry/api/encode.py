"""`latentry.encode`: a set from one call, with no project file."""

import os
from contextlib import nullcontext
from typing import Any

from latentry.api.run import run_set
from latentry.dataset.latents import Latents
from latentry.errors import FULL_DISK, LatentryError, SpecError
from latentry.project.file import AnyPath
from latentry.project.loading import clashes, declared_project, stored_spec_bytes
from latentry.project.options import project_from_options
from latentry.schemas import Project, Published
from latentry.schemas.base import check_name
from latentry.schemas.project import ComputeSpec
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.support.progress import messages_to, show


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
    check_name(name)
    if name in project.latents:
        raise SpecError(
            f"The project file already has a set {name}. Choose another name, "
            f"or bring that one up to date with: latentry run {name}"
        )
    store = Store.at(project.store)
    # Images in memory are copied into the store, where gc must spare them until a spec names them.
    with nullcontext() if isinstance(source, str | os.PathLike) else running(store):
        return run_and_remember(
            project, project_from_options(store, source, name, encoder, options), name
        )


def run_and_remember(project: Project, own: Project, name: str) -> Published:
    """Keeps the spec in the store, so that `run` and `ui` know the set, even after a kill."""
    if taken := clashes(project, own):
        raise SpecError(f"The project file already has {taken[0]}. Rename it, or the set.")
    store = Store.at(project.store)
    store.prepare()
    file = store.specs / f"{name}.json"
    earlier = file.read() if file.is_file() else None
    file.write(stored_spec_bytes(own))
    compute = project.compute if own.compute == ComputeSpec() else own.compute
    try:
        return run_set(own.model_copy(update={"store": project.store, "compute": compute}), name)
    except LatentryError as error:
        if earlier and str(error) != FULL_DISK:  # a failed call must not replace a spec that worked
            file.write(earlier)
        elif isinstance(error, SpecError):
            file.remove()
        raise
