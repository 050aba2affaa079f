"""Import the function behind a `py:MODULE:FUNCTION` encoder.

The user's modules are imported afresh each time, so that a long-running process sees edits to them
and to the files that they read. Modules that the user has imported are left as they are.
"""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from latentry.encoders.user_code.ownership import is_library
from latentry.errors import SpecError
from latentry.schemas.project import FunctionSpec
from latentry.support.messages import first_line

_FILE_MODULE = "_latentry_encoder"  # a file is not imported by its own name, which may be taken

# What the last import added to `sys.modules` and `sys.path`.
_added_modules: set[str] = set()
_added_paths: list[str] = []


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
        function = functools.reduce(getattr, attribute.split("."), _import(module, spec))
    except Exception as error:  # importing runs the user's code
        raise SpecError(
            f"Cannot load {spec.function}: {type(error).__name__}: {first_line(error)}"
        ) from error
    if not callable(function):
        raise SpecError(f"{spec.function} is not callable. Name a function that takes a batch.")
    return function


def source_files(spec: FunctionSpec) -> list[Path]:
    """Return the Python files that the function may use: those in its folder and its packages."""
    if not isinstance(spec.function, str):
        return []
    module, folder = spec.function.rpartition(":")[0], Path(spec.path or "")
    if module.endswith(".py"):
        folder = (folder / os.path.expanduser(module)).parent
    packages = {
        folder / module.partition(".")[0],
        *(f.parent for f in folder.glob("*/__init__.py")),
    }
    return sorted(
        [*folder.glob("*.py"), *(f for package in packages for f in package.rglob("*.py"))]
    )


def _import(name: str, spec: FunctionSpec) -> ModuleType:
    """Run a `.py` file, or import a module by name, searching the spec's folder first."""
    folder = os.path.abspath(spec.path or "")
    if name.endswith(".py"):
        file = os.path.abspath(os.path.join(folder, os.path.expanduser(name)))
        with _fresh_imports(os.path.dirname(file), _FILE_MODULE):
            found = importlib.util.spec_from_file_location(_FILE_MODULE, file)
            assert found
            assert found.loader
            sys.modules[_FILE_MODULE] = module = importlib.util.module_from_spec(found)
            found.loader.exec_module(module)
            return module
    # The user may have put trained weights into a module that they imported. But if its weights
    # come from files, it may have read an older version of them.
    if name == "__main__" or (_is_imported_by_user(name, folder) and not spec.weights):
        return sys.modules[name]
    with _fresh_imports(folder, name):
        return importlib.import_module(name)


def _is_imported_by_user(name: str, folder: str) -> bool:
    """Return whether the user has imported this module, and not a namesake from another folder."""
    if name not in sys.modules or name in _added_modules:
        return False
    package = name.partition(".")[0]
    found = PathFinder.find_spec(package, [folder])
    return not found or found.origin == getattr(sys.modules[package], "__file__", None)


@contextmanager
def _fresh_imports(folder: str, entry: str) -> Iterator[None]:
    """Import from `folder` first, as if `entry` and the folder's modules were not imported yet."""

    def is_editable(name: str) -> bool:
        package = name.partition(".")[0]
        if package == "__main__" or is_library(package):
            return False
        return package == entry.partition(".")[0] or bool(PathFinder.find_spec(package, [folder]))

    while _added_modules:
        sys.modules.pop(_added_modules.pop(), None)
    if _added_paths and (previous := _added_paths.pop()) in sys.path:
        sys.path.remove(previous)
    sys.path.insert(0, folder)
    _added_paths.append(folder)
    importlib.invalidate_caches()
    hidden = {name: sys.modules[name] for name in filter(is_editable, list(sys.modules))}
    for name in hidden:
        del sys.modules[name]
    before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # cached bytecode misses a same-size edit within one second
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        imported = sys.modules.keys() - before - hidden.keys()
        _added_modules.update(name for name in imported if _is_reloadable(name))
        sys.modules.update(hidden)


def _is_reloadable(name: str) -> bool:
    """Return whether a module is the user's own Python source. Native code cannot be reloaded."""
    file = getattr(sys.modules[name], "__file__", None)
    return not is_library(name) and str(file).endswith(".py")
