"""A process-wide cache of the most recently loaded model.

Importing, encoding and validating all need the model, as does every task on a worker, and loading
it is slow. Only one model is kept, because two may not fit in memory.
"""

from typing import Any

from latentry.encoders.backend import LoadOptions
from latentry.encoders.batching import LoadedModel
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import FunctionSpec

_cache: dict[tuple[Any, ...], LoadedModel] = {}


def cached_model(checkpoint: Checkpoint, options: LoadOptions) -> LoadedModel | None:
    """Return the cached model if it matches the checkpoint and options, or else None.

    A miss empties the cache to make room for the next model, unless the cached model is the one
    that the caller is about to convert.
    """
    model = _cache.get(_key(checkpoint, options))
    if not model and _key(checkpoint, options._replace(variant=None)) not in _cache:
        _cache.clear()
    return model


def cache_model(checkpoint: Checkpoint, options: LoadOptions, model: LoadedModel) -> None:
    """Cache a model, replacing the previous one."""
    _cache.clear()
    _cache[_key(checkpoint, options)] = model


def _key(checkpoint: Checkpoint, options: LoadOptions) -> tuple[Any, ...]:
    # Only Latentry's own ViT is built for particular outputs, and it always returns `cls`.
    outputs = frozenset(options.outputs) - {"cls"} if checkpoint.architecture else None
    # The user's callable may have been trained further since, so only its own spec may use it.
    is_for_users_code = isinstance(options.spec, FunctionSpec)
    settings = options.precision, options.step, options.variant
    return checkpoint.digest, outputs, *settings, is_for_users_code
