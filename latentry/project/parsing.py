"""Validate what users write, and turn pydantic's errors into short messages."""

import re
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from latentry.errors import SpecError
from latentry.support.messages import choices

M = TypeVar("M", bound=BaseModel)


def parse_spec(model: type[M], data: object, source: str = "") -> M:
    """Build a model from user input. `source` names the file, or is empty for options of a call."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and only the former has the fix.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        prefix = f"{source}: " if source else ""
        raise SpecError(prefix + _explain(problem, _path(data, problem), bool(source))) from None


def _explain(problem: ErrorDetails, path: list[str], in_file: bool) -> str:
    where = ".".join(path)
    if problem["type"] == "extra_forbidden":
        return (
            f"Unknown key {'.'.join([*path, str(problem['ctx']['key'])])}. {problem['ctx']['hint']}"
        )
    if problem["type"] == "missing" and isinstance(problem["loc"][-1], int):
        return f"{where if in_file else problem['loc'][-2]} has too few values."
    if problem["type"] == "missing":
        return f"{'.'.join([*path, str(problem['loc'][-1])])} is missing. Add it."
    if problem["type"] == "value_error":
        message = problem["msg"].removeprefix("Value error, ").removesuffix(".")
        return f"{where}: {message}." if where and in_file else f"{message}."
    if problem["type"] == "literal_error" and problem["loc"][-1] == "[key]":
        key, valid = str(problem["input"]), re.findall("'(.*?)'", problem["ctx"]["expected"])
        return f"Unknown key {where}. {choices(key, valid, 'keys')}"
    expected = problem["msg"].replace("Input should", "should").split(" or instance of")[0]
    name = where if in_file else next((step for step in path[::-1] if not step.isdigit()), "")
    return f"{name or 'The value'} {expected}, not {problem['input']!r:.60}."


def _path(data: Any, problem: ErrorDetails) -> list[str]:
    """Follow the error's location through the input, which drops pydantic's own steps."""
    path = []
    for step in problem["loc"]:
        with suppress(LookupError, TypeError):
            data = data[step]
            path.append(str(step))
    return path
