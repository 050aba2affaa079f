"""Import the function behind a `py:MODULE:FUNCTION` encoder, and read its source.

The user's modules are reloaded on each import, so that a long-running process sees their edits.
"""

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

_reloadable: set[str] = set()  # user modules that Latentry imported first, and so may reload


def find_function(name: str, spec: FunctionSpec) -> Callable[..., Any]:
    """Return the spec's callable, importing it if it is given as `MODULE:FUNCTION`."""
    if spec.function is None:
        raise SpecError(
            f"{name} is your own code, which is never run from a stored spec. "
            "Repeat the original latentry encode command or call."
        )
    if not isinstance(spec.function, str):
        return spec.function
    module, _, attribute = spec.function.rpartition(":")
    if not (module and attribute):
        raise SpecError(f"{spec.function} does not name a function. Use py:MODULE:FUNCTION.")
    try:
        function = functools.reduce(getattr, attribute.split("."), _import(module, spec.path))
    except Exception as error:  # importing runs the user's code
        raise SpecError(
            f"Cannot load {spec.function}: {type(error).__name__}: {first_line(error)}"
        ) from error
    if not callable(function):
        raise SpecError(f"{spec.function} is not callable. Name a function that takes a batch.")
    return function


def source_of(function: Any) -> str:
    """Return the source of a function or of a callable's class, or a substitute if it has none.

    Code that it calls and values that it closes over are not included. Changes to those show up in
    its probe outputs instead.
    """
    target = function.func if isinstance(function, functools.partial) else function
    function = inspect.unwrap(target)
    owner = function if inspect.isroutine(function) else type(function)
    try:
        return inspect.getsource(owner)
    except (OSError, TypeError):  # typed at a prompt, or built in
        code = getattr(function, "__code__", None)
        if not code:
            return str(owner.__qualname__)
        constants = [value for value in code.co_consts if not inspect.iscode(value)]
        return repr((code.co_code, constants, code.co_names))


def _import(name: str, folder: str | None) -> ModuleType:
    """Import a module by name or `.py` path, searching `folder` first.

    User modules that an earlier call imported are reloaded. A module that something else has
    already imported is returned as it is.
    """
    if name.endswith(".py"):
        file = Path(folder or "", name)
        name, folder = file.stem, str(file.parent)
    if name in sys.modules and name not in _reloadable:
        return sys.modules[name]
    if folder and sys.path[:1] != [folder]:
        sys.path.insert(0, folder)
    while _reloadable:
        sys.modules.pop(_reloadable.pop(), None)
    before = set(sys.modules)
    importlib.invalidate_caches()
    spec = importlib.util.find_spec(name)
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        return importlib.import_module(name)
    # Compile the source, because cached bytecode misses a same-size edit within the same second.
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    _reloadable.add(name)
    try:
        exec(compile(Path(spec.origin).read_bytes(), spec.origin, "exec"), vars(module))
    finally:
        imported = sys.modules.keys() - before
        _reloadable.update(new for new in imported if _is_user_module(new, folder))
    return module


def _is_user_module(name: str, folder: str | None) -> bool:
    """Return whether a module is Python source in the encoder's folder, which the user may edit."""
    package, file = name.partition(".")[0], str(getattr(sys.modules[name], "__file__", ""))
    in_folder = file.startswith((f"{folder}/{package}/", f"{folder}/{package}."))
    return in_folder and file.endswith(".py") and package != "latentry"
