"""Find and read the project file, and the store that it names."""

import os
from pathlib import Path
from typing import Any

import yaml

from latentry.errors import SpecError
from latentry.project.parsing import parse_spec
from latentry.schemas.formats import check_readable, migrate
from latentry.schemas.project import Project
from latentry.store.fs import locate
from latentry.store.layout import Store
from latentry.support.limits import MAX_YAML_DEPTH, MAX_YAML_VALUES
from latentry.support.text import decode_text

PROJECT_FILE = "latentry.yaml"
PROJECT_VARIABLE = "LATENTRY_PROJECT"
STORE_VARIABLE = "LATENTRY_STORE"
HISTORY_VARIABLE = "LATENTRY_HISTORY"
SECTIONS = ("images", "encoders", "latents")

AnyPath = str | os.PathLike[str]


def find_store(store: AnyPath | None = None, file: AnyPath | None = None) -> Store:
    """Return the store named by the argument, else the environment, else the project file."""
    if chosen := store or os.environ.get(STORE_VARIABLE):
        return Store.at(chosen)
    return Store.at(_setting("store", file) or "")


def find_history(file: AnyPath | None = None) -> str | None:
    """Return the folder for Dagster's history that the environment or the project file names."""
    chosen = os.environ.get(HISTORY_VARIABLE)
    return locate(chosen).url if chosen else _setting("history", file)


def _setting(key: str, file: AnyPath | None) -> str | None:
    """Return a path from the top level of the project file."""
    path = project_file(file)
    # Without the sections, so that reading a release works whatever encoders they declare.
    fields = {k: v for k, v in read_fields(path).items() if k not in SECTIONS} if path else {}
    value = getattr(parse_project(fields, path), key)
    return None if value is None else locate(value, path and path.parent).url


def parse_project(fields: dict[str, Any], source: object) -> Project:
    if isinstance(version := fields.get("format_version", 1), int):
        check_readable("project", version, source)
        fields = migrate("project", version, fields)
    return parse_spec(Project, fields, str(source))


def project_file(file: AnyPath | None = None) -> Path | None:
    if not (named := file or os.environ.get(PROJECT_VARIABLE)):
        return Path(PROJECT_FILE).absolute() if os.path.isfile(PROJECT_FILE) else None
    if not os.path.isfile(named):
        raise SpecError(
            f"The project file {named} does not exist. Check --project and {PROJECT_VARIABLE}."
        )
    return Path(named).absolute()


class _Loader(yaml.SafeLoader):
    """A YAML loader that rejects duplicate keys, where PyYAML silently keeps the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (text := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{text} appears twice", problem_mark=key.start_mark
                )
            seen.add(text)
        return super().construct_mapping(node, deep)


def read_fields(path: Path) -> dict[str, Any]:
    """Parse the project file's YAML, dropping sections that are empty."""
    try:
        text = decode_text(path.read_bytes(), path)
    except SpecError:  # its advice is about a source's files, so replace it
        raise SpecError(f"{path} has another encoding than UTF-8. Save it as UTF-8.") from None
    try:
        _check_size(text)
        fields = yaml.load(text, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise SpecError(f"{path}{line} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise SpecError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(fields, dict):
        raise SpecError(f"{path} must be a mapping with the keys images, encoders and latents.")
    return {key: value for key, value in fields.items() if value is not None}


def _check_size(text: str) -> None:
    """Refuse YAML that nests too deeply, or whose aliases expand too far, before it is built."""
    anchor_sizes: dict[str | None, int] = {}
    total, unclosed = 0, []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            total += anchor_sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, total))
            anchor_sizes[event.anchor] = MAX_YAML_VALUES + 1  # an alias inside itself has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            anchor_sizes[anchor] = (total := total + 1) - start
        else:
            total += 1
        if len(unclosed) > MAX_YAML_DEPTH or total > MAX_YAML_VALUES:
            problem = (
                f"it is over the limit of {MAX_YAML_DEPTH} levels or {MAX_YAML_VALUES:,} values"
            )
            raise yaml.YAMLError(problem)
