"""Identify a Keras model by its weights and architecture, without its generated names."""

import json
from contextlib import suppress
from typing import Any

from latentry.support.digests import digest_arrays, digest_bytes, digest_values

_IGNORED_KEYS = {"name", "shared_object_id", "seed", "trainable", "compile_config", "build_config"}


def keras_digest(model: Any) -> str:
    """Hash a model or layer in memory. Saving the same model twice gives different bytes."""
    config: Any = type(model).__qualname__
    with suppress(NotImplementedError, TypeError, ValueError):
        serialized = json.dumps(model.get_config(), default=lambda _: None)
        config = _strip_names(json.loads(serialized), {})
    return digest_values(digest_arrays(model.get_weights()), digest_bytes(repr(config).encode()))


def _strip_names(config: Any, numbers: dict[str, int], in_list: bool = False) -> Any:
    """Remove generated names, such as dense_7, from a Keras config.

    References to layers are replaced by numbers, so that the connections between them are kept.
    """
    if isinstance(config, dict):
        if isinstance(name := config.get("name"), str):
            numbers.setdefault(name, len(numbers))
        return {k: _strip_names(v, numbers) for k, v in config.items() if k not in _IGNORED_KEYS}
    if isinstance(config, list):
        return [_strip_names(item, numbers, in_list=True) for item in config]
    return numbers.get(config, config) if in_list and isinstance(config, str) else config
