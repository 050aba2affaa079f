"""Import the user's `MODULE:FUNCTION`, and read a function's source."""

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from latentry.errors import SpecError
from latentry.schemas.project import FunctionSpec
from latentry.support.messages import first_line

_ours: set[str] = set()  # modules that only Latentry imported, and so may import anew


def find_function(name: str, spec: FunctionSpec) -> Callable[..., Any]:
    if spec.function is None:
        raise SpecError(
            f"{name} is your own code, which is never run from a stored spec. "
            "Name it again: repeat the latentry encode command or call."
        )
    if not isinstance(spec.function, str):
        return spec.function
    module, _, attribute = spec.function.rpartition(":")
    if not (module and attribute):
        raise SpecError(f"{spec.function} names no function. Write py:MODULE:FUNCTION.")
    try:
        function = functools.reduce(getattr, attribute.split("."), _import(module, spec.path))
    except Exception as error:  # importing runs the user's code
        raise SpecError(
            f"Cannot load {spec.function}: {type(error).__name__}: {first_line(error)}"
        ) from error
    if not callable(function):
        raise SpecError(f"{spec.function} cannot be called. Name a function that takes a batch.")
    return function


def source_of(function: Any) -> str:
    """Its own text only: what it calls or closes over shows in its probe outputs."""
    function = inspect.unwrap(
        function.func if isinstance(function, functools.partial) else function
    )
    owner = function if inspect.isroutine(function) else type(function)
    try:
        return inspect.getsource(owner)
    except (OSError, TypeError):  # typed at a prompt, or built in
        code = getattr(function, "__code__", None)
        if not code:
            return str(owner.__qualname__)
        constants = [each for each in code.co_consts if not inspect.iscode(each)]
        return repr((code.co_code, constants, code.co_names))


def _import(name: str, folder: str | None) -> ModuleType:
    if name.endswith(".py"):
        file = Path(folder or "", name)
        name, folder = file.stem, str(file.parent)
    if name in sys.modules and name not in _ours:
        return sys.modules[name]
    if folder and sys.path[:1] != [folder]:
        sys.path.insert(0, folder)
    while _ours:
        sys.modules.pop(_ours.pop(), None)
    before = set(sys.modules)
    importlib.invalidate_caches()
    found = importlib.util.find_spec(name)
    if not (found and found.origin and found.origin.endswith(".py")):
        return importlib.import_module(name)
    # From the source: cached bytecode misses an edit of equal size within the same second.
    sys.modules[name] = module = importlib.util.module_from_spec(found)
    _ours.add(name)
    try:
        exec(compile(Path(found.origin).read_bytes(), found.origin, "exec"), vars(module))
    finally:
        _ours.update(each for each in sys.modules.keys() - before if _is_users(each, folder))
    return module


def _is_users(name: str, folder: str | None) -> bool:
    """Whether it was found beside the encoder's module, and so may have been edited with it."""
    package, file = name.partition(".")[0], str(getattr(sys.modules[name], "__file__", ""))
    own = file.startswith((f"{folder}/{package}/", f"{folder}/{package}."))
    return own and file.endswith(".py") and package != "latentry"
