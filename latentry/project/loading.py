"""Build a project from its file, and from the specs that `encode` left in the store."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import latentry.encoders.backends  # noqa: F401  (registers every kind of encoder)
from latentry.errors import DamagedError, SpecError
from latentry.project.file import (
    SECTIONS,
    STORE_VARIABLE,
    AnyPath,
    find_history,
    parse_project,
    project_file,
    read_fields,
)
from latentry.schemas.formats import current_version
from latentry.schemas.project import Project
from latentry.store.documents import stored_fields
from latentry.store.fs import Location, locate
from latentry.store.layout import Store
from latentry.support.progress import log


def declared_project(file: AnyPath | None = None, store: AnyPath | None = None) -> Project:
    """Read the project file alone, with absolute paths. Without one, the project is empty."""
    path = project_file(file)
    project = parse_project(read_fields(path), path) if path else Project()
    project = anchored(project, path.parent if path else Path.cwd())
    project = _with_review_files(project, path.parent) if path else project
    project = project.model_copy(update={"history": find_history(file)})
    chosen = store or os.environ.get(STORE_VARIABLE)
    return project.model_copy(update={"store": locate(chosen).url}) if chosen else project


def default_review_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.review.csv"


def _with_review_files(project: Project, folder: Path) -> Project:
    """Set each source's `review` to its default file, if `latentry review` has written one."""
    images = {
        name: spec.model_copy(update={"review": str(file)})
        for name, spec in project.images.items()
        if not spec.review and (file := default_review_file(folder, name)).is_file()
    }
    return project.model_copy(update={"images": project.images | images})


def load_project(file: AnyPath | None = None, store: AnyPath | None = None) -> Project:
    """Read the project file, and add the sets that `encode` made in its store."""
    project = declared_project(file, store)
    for spec in _other_specs(project).values():
        try:
            stored = _read_stored_spec(spec)
        except DamagedError:  # see `damaged_sets`
            continue
        except SpecError as error:  # running it without the key would make another set
            log.warning(f"Ignored a set that may need a newer Latentry. {error}")
            continue
        if taken := clashes(project, stored):
            log.warning(f"Ignored {spec}: the project file also has {taken[0]}.")
        else:
            merged = {key: getattr(project, key) | getattr(stored, key) for key in SECTIONS}
            project = project.model_copy(update=merged)
    return project


def stored_sets(project: Project) -> list[str]:
    """Return the sets that `encode` made in the project's store."""
    return list(_other_specs(project))


def stored_set(store: Store, name: str) -> Project | None:
    """Return the spec that `encode` stored for a set, if it did."""
    file = store.specs / f"{name}.json"
    try:
        return _read_stored_spec(file) if file.is_file() else None
    except DamagedError as error:
        advice = f"Repeat the encode command of {name} to write it again. Its releases are safe."
        raise DamagedError(f"{error} {advice}") from None


def damaged_sets(project: Project) -> dict[str, DamagedError]:
    """Return the error of each set that a loaded project lacks because its spec is damaged."""
    errors = {}
    for name in stored_sets(project):
        try:
            stored_set(Store.at(project.store), name)
        except DamagedError as error:
            errors[name] = error
        except SpecError:  # `load_project` has warned of it
            continue
    return errors


def _other_specs(project: Project) -> dict[str, Location]:
    """Return the stored spec of each set that the project does not have."""
    specs = Store.at(project.store).specs
    names = (name.removesuffix(".json") for name in specs.names() if name.endswith(".json"))
    return {name: specs / f"{name}.json" for name in names if name not in project.latents}


def stored_spec_bytes(project: Project, store: Store) -> bytes:
    """Serialise only the keys that were set, and none that hold for one run.

    Paths that move with the store are made relative to it, so that a copy of the project reads its
    own files. Those are the ones in the store, and in the working directory if the store is too.
    """
    root, cwd = Path(store.root.url), Path.cwd()
    home = cwd if root.is_relative_to(cwd) else root

    def portable(path: str) -> str:
        is_inside = root.is_absolute() and Path(path).is_relative_to(home)
        return os.path.relpath(path, root) if is_inside else path

    project = _without_code(_with_paths(project, portable))
    for_one_run = {"__all__": {"version", "notes"}}
    exclude: Any = dict.fromkeys(("store", "history", "compute"), True)
    exclude |= {"encoders": for_one_run, "latents": for_one_run}
    fields = project.model_dump(mode="json", exclude_defaults=True, exclude=exclude)
    for name, spec in project.encoders.items():
        fields["encoders"][name]["kind"] = spec.kind
    return json.dumps({"format_version": current_version("project"), **fields}, indent=2).encode()


def _read_stored_spec(file: Location) -> Project:
    """Read a stored spec without the code it names, because a store may come from anyone."""
    project = parse_project(stored_fields("project", file.read(), file), file)
    return _without_code(anchored(project, Path(file.parent.parent.url)))


def _without_code(project: Project) -> Project:
    encoders = {name: spec.without_code() for name, spec in project.encoders.items()}
    return project.model_copy(update={"encoders": encoders})


def clashes(project: Project, other: Project) -> list[str]:
    """List the entries that both projects declare, but differently."""
    return [
        f"{section}.{name}"
        for section in SECTIONS
        for name, spec in getattr(other, section).items()
        if getattr(project, section).get(name, spec) != spec
    ]


def anchored(project: Project, folder: Path) -> Project:
    """Make the project's paths absolute, starting from `folder`."""
    project = project.model_copy(update={"store": locate(project.store, folder).url})
    return _with_paths(project, lambda path: locate(path, folder).url)


def _with_paths(project: Project, convert: Callable[[str], str]) -> Project:
    images = {name: spec.with_paths(convert) for name, spec in project.images.items()}
    encoders = {name: spec.with_paths(convert) for name, spec in project.encoders.items()}
    return project.model_copy(update={"images": images, "encoders": encoders})
