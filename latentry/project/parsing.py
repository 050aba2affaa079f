"""Builds pydantic models, and turns their complaints into short errors."""

import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from latentry.errors import DamagedError, LatentryError, SpecError
from latentry.schemas.base import FORMAT_VERSION, Stored
from latentry.support.messages import choices, first_line

M = TypeVar("M", bound=BaseModel)
S = TypeVar("S", bound=Stored)
T = TypeVar("T")


def checked(check: Callable[..., T], *values: Any) -> T:
    """Runs one of the schemas' own checks outside a model."""
    try:
        return check(*values)
    except ValueError as error:
        raise SpecError(f"{error}.") from None


def parse_spec(model: type[M], data: object, source: str = "") -> M:
    """What the user wrote."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and only the former has the fix.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        prefix = f"{source}: " if source else ""
        raise SpecError(prefix + _explain(model, problems[0], located=bool(source))) from None


def parse_stored(model: type[S], data: bytes, source: object) -> S:
    """What Latentry wrote, perhaps a later Latentry."""
    return validate_stored(model, stored_fields(data, source), source)


def stored_fields(data: bytes, source: object) -> dict[str, Any]:
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"{source} is damaged: {first_line(error)}.") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("format_version"), int):
        raise DamagedError(f"{source} has no format version: it is damaged, or not Latentry's.")
    check_format(fields["format_version"], source)
    return fields


def validate_stored(model: type[S], fields: dict[str, Any], source: object) -> S:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problem = _explain(model, error.errors()[0], located=True)
        raise DamagedError(f"{source} is damaged: {problem}") from None


def check_format(version: int, source: object) -> None:
    if version > FORMAT_VERSION:
        raise LatentryError(
            f"{source} has format version {version}, which is newer than this Latentry reads "
            f"({FORMAT_VERSION}). Upgrade Latentry."
        )


def _explain(model: type[BaseModel], problem: ErrorDetails, located: bool) -> str:
    path, owner = _follow(model, problem["loc"])
    where = ".".join(path)
    if problem["type"] == "extra_forbidden":
        return f"unknown key {where}. {choices(path[-1], list(owner.model_fields))}"
    if problem["type"] == "missing":
        return f"{where} is missing: add it."
    if problem["type"] == "value_error":
        message = problem["msg"].removeprefix("Value error, ")
        return f"{where}: {message}." if where and located else f"{message}."
    if problem["type"] == "union_tag_not_found":
        return f"{where} needs a kind, such as kind: mae or kind: hf."
    if problem["type"] == "union_tag_invalid":
        return f"{where}.kind must be one of {problem['ctx']['expected_tags']}."
    expected = problem["msg"].replace("Input should", "should").split(" or instance of")[0]
    name = where if located else next((step for step in path[::-1] if not step.isdigit()), "")
    return f"{name or 'it'} {expected}, not {problem['input']!r:.60}."


def _follow(
    model: type[BaseModel], location: tuple[int | str, ...]
) -> tuple[list[str], type[BaseModel]]:
    """The path as the user wrote it, without pydantic's own steps, and the model it ends in."""
    path: list[str] = []
    candidates = [model]
    for position, step in enumerate(map(str, location), 1):
        tagged = [each for each in candidates if _kind(each) == step]
        if tagged and len(candidates) > 1:
            candidates = tagged
        elif "[" not in step and step != "str":
            path.append(step)
            if position < len(location) and step in candidates[0].model_fields:
                inner = list(_models_in(candidates[0].model_fields[step].annotation))
                candidates = inner or candidates
    return path, candidates[0]


def _kind(model: type[BaseModel]) -> object:
    return model.model_fields["kind"].default if "kind" in model.model_fields else None


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
