"""Keeps the last model that was loaded, so that a process loads it once."""

from typing import Any

from latentry.encoders.backend import LoadOptions
from latentry.encoders.batching import LoadedModel
from latentry.schemas.checkpoint import Checkpoint

_last: dict[tuple[Any, ...], LoadedModel] = {}


def cached_model(checkpoint: Checkpoint, options: LoadOptions) -> LoadedModel | None:
    """Return the model if it is the cached one. Otherwise free that one's memory for it."""
    if not (model := _last.get(_key(checkpoint, options))):
        _last.clear()
    return model


def cache_model(checkpoint: Checkpoint, options: LoadOptions, model: LoadedModel) -> None:
    _last.clear()
    _last[_key(checkpoint, options)] = model


def _key(checkpoint: Checkpoint, options: LoadOptions) -> tuple[Any, ...]:
    # Only a model that Latentry builds itself depends on the outputs. It always gives `cls`.
    outputs = frozenset(options.outputs) - {"cls"} if checkpoint.architecture else None
    return checkpoint.digest, outputs, options.precision
