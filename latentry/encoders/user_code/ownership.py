"""Tell the user's own modules from installed libraries."""

import sys
import sysconfig
from functools import cache
from pathlib import PurePath

_STANDARD_LIBRARY = PurePath(sysconfig.get_path("stdlib"))


@cache
def is_installed(path: str) -> bool:
    """Return whether a file belongs to Python itself or to an installed package."""
    file = PurePath(path)
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return in_packages or file.is_relative_to(_STANDARD_LIBRARY)


def is_library(module: object) -> bool:
    """Return whether the module of this name is a library. Scripts and notebooks are not."""
    package = str(module).partition(".")[0]
    if package == "__main__" or package not in sys.modules:
        return False
    imported = sys.modules[package]
    # A namespace package has no file, and a built-in module has no path either.
    paths = [getattr(imported, "__file__", None), *getattr(imported, "__path__", ())]
    if not (path := next(filter(None, paths), None)):
        return package in sys.stdlib_module_names
    return package == "latentry" or is_installed(path)
