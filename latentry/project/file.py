"""Finds the project: the project file, the store, and the sets that `encode` left in it."""

import os
from pathlib import Path
from typing import Any, TypeVar

import yaml

from latentry.errors import SpecError
from latentry.ingest.tables.text import TextFile
from latentry.project.parsing import check_format, parse_spec, parse_stored
from latentry.schemas.base import Model
from latentry.schemas.project import FunctionSpec, Project
from latentry.store.fs.location import locate
from latentry.store.layout import Store
from latentry.support.progress import log

PROJECT_FILE = "latentry.yaml"
PROJECT_VARIABLE = "LATENTRY_PROJECT"
STORE_VARIABLE = "LATENTRY_STORE"

AnyPath = str | os.PathLike[str]
M = TypeVar("M", bound=Model)

_SECTIONS = ("images", "encoders", "latents")


def declared_project(file: AnyPath | None = None, store: AnyPath | None = None) -> Project:
    """The project file alone, with absolute paths. Without one, an empty project."""
    path = project_file(file)
    project = anchored(_read(path), path.parent) if path else anchored(Project(), Path.cwd())
    chosen = store or os.environ.get(STORE_VARIABLE)
    return project.model_copy(update={"store": locate(chosen).url}) if chosen else project


def load_project(file: AnyPath | None = None, store: AnyPath | None = None) -> Project:
    project = declared_project(file, store)
    specs = Store.at(project.store).specs
    for name in specs.names():
        if name.endswith(".json") and name.removesuffix(".json") not in project.latents:
            stored = _disarmed(parse_stored(Project, (specs / name).read(), specs / name))
            if taken := clashes(project, stored):
                log.warning(f"{specs / name} is ignored: the project file also has {taken[0]}.")
            else:
                project = merged(project, stored)
    return project


def find_store(store: AnyPath | None = None, file: AnyPath | None = None) -> Store:
    return Store.at(store or os.environ.get(STORE_VARIABLE) or declared_project(file).store)


def project_file(file: AnyPath | None = None) -> Path | None:
    if not (named := file or os.environ.get(PROJECT_VARIABLE)):
        return Path(PROJECT_FILE).absolute() if os.path.isfile(PROJECT_FILE) else None
    if not os.path.isfile(named):
        raise SpecError(
            f"The project file {named} does not exist. Check --project and {PROJECT_VARIABLE}."
        )
    return Path(named).absolute()


def clashes(project: Project, further: Project) -> list[str]:
    return [
        f"{section}.{name}"
        for section in _SECTIONS
        for name, spec in getattr(further, section).items()
        if getattr(project, section).get(name, spec) != spec
    ]


def merged(project: Project, further: Project) -> Project:
    sections = {each: getattr(project, each) | getattr(further, each) for each in _SECTIONS}
    return project.model_copy(update=sections)


def anchored(project: Project, folder: Path) -> Project:
    """With its paths taken from `folder`."""
    return project.model_copy(
        update={
            "store": locate(project.store, folder).url,
            "images": {name: _anchored(spec, folder) for name, spec in project.images.items()},
            "encoders": {name: _anchored(spec, folder) for name, spec in project.encoders.items()},
        }
    )


def _anchored(spec: M, folder: Path) -> M:
    update: dict[str, Any] = {
        key: locate(path, folder).url
        for key in ("path", "metadata")
        if (path := getattr(spec, key, None))
    }
    if isinstance(spec, FunctionSpec):
        update["weights"] = tuple(locate(path, folder).url for path in spec.weights)
        update.setdefault("path", str(folder))
    return spec.model_copy(update=update)


def _disarmed(stored: Project) -> Project:
    """A store may come from anyone, so nothing that it names is imported."""
    encoders = {
        name: spec.model_copy(update={"function": None}) if isinstance(spec, FunctionSpec) else spec
        for name, spec in stored.encoders.items()
    }
    return stored.model_copy(update={"encoders": encoders})


class _Loader(yaml.SafeLoader):
    """PyYAML would let the second of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (text := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{text} appears twice", problem_mark=key.start_mark
                )
            seen.add(text)
        return super().construct_mapping(node, deep)


def _read(path: Path) -> Project:
    text = TextFile(locate(path)).read()
    try:
        fields = yaml.load(text, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise SpecError(f"{path}{line} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise SpecError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(fields, dict):
        raise SpecError(f"{path} should hold the keys images, encoders and latents.")
    if isinstance(fields.get("format_version"), int):
        check_format(fields["format_version"], path)
    given = {key: value for key, value in fields.items() if value is not None}
    return parse_spec(Project, given, str(path))
