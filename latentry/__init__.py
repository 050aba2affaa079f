"""Encode images once, reuse the latents anywhere, and always know which checkpoint made them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latentry.errors import DamagedError, DataError, LatentryError, SpecError

if TYPE_CHECKING:
    from latentry.api.compare import compare
    from latentry.api.encode import encode
    from latentry.api.load import load
    from latentry.api.save import save
    from latentry.api.update import update
    from latentry.dataset.latents import Latents
    from latentry.dataset.split import Split

__all__ = [
    "DamagedError",
    "DataError",
    "LatentryError",
    "Latents",
    "SpecError",
    "Split",
    "compare",
    "encode",
    "load",
    "save",
    "update",
]

# Imported on first use, so that `load` does not import Dagster and the CLI starts quickly.
_MODULES = {
    "Latents": "latentry.dataset.latents",
    "Split": "latentry.dataset.split",
    "compare": "latentry.api.compare",
    "encode": "latentry.api.encode",
    "load": "latentry.api.load",
    "save": "latentry.api.save",
    "update": "latentry.api.update",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'latentry' has no attribute {name!r}")
    from latentry.support.imports import needing_full_install
    from latentry.support.process_state import restoring_random_state, restoring_settings

    with restoring_settings(), restoring_random_state(), needing_full_install(f"latentry.{name}"):
        module = import_module(_MODULES[name])
    return getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__]
