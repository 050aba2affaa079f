"""Make a traced function run with the values that its digest covers.

`jax.jit` and `tf.function` keep the globals and closure cells that they were traced with.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from latentry.encoders import probe
from latentry.encoders.batching import LoadedModel, named_arrays
from latentry.errors import LatentryError
from latentry.support.messages import first_line
from latentry.support.progress import log

_traced_with: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # the state, by JAX function


def forget_old_traces(functions: Sequence[Any], state: str) -> bool:
    """Clear JAX's traces that may hold old values, and return whether there were any."""
    stale = [f for f in functions if hasattr(f, "clear_cache") and _traced_with.get(f) != state]
    for function in stale:
        function.clear_cache()
        _traced_with[function] = state
    return bool(stale)


def has_tensorflow_traces(functions: Sequence[Any]) -> bool:
    return any(hasattr(function, "get_concrete_function") for function in functions)


def checking_traces(name: str, model: LoadedModel, tolerance: float) -> LoadedModel:
    """Compare each shape's trace with eager execution, and use the latter where they differ.

    TensorFlow has no way to forget a trace.
    """
    is_current: dict[tuple[int, ...], bool] = {}

    def run(images: Any) -> Any:
        if is_current.get(shape := images.shape):
            return model.run(images)
        result = _eagerly(name, model.run, images.copy())
        if shape not in is_current:
            expected = probe.probe_bytes(named_arrays(result, len(images)))
            traced = named_arrays(model.run(images), len(images))
            is_current[shape] = probe.matches(traced, expected, tolerance)
            if not is_current[shape] and sum(not each for each in is_current.values()) == 1:
                log.info(f"A trace of {name} has old values, so it runs without tf.function.")
        return result

    return replace(model, run=run)


def _eagerly(name: str, run: Callable[[Any], Any], images: Any) -> Any:
    config = sys.modules["tensorflow"].config
    was_eager = config.functions_run_eagerly()
    config.run_functions_eagerly(True)
    try:
        return run(images)
    except (TypeError, AttributeError, NotImplementedError) as error:
        raise LatentryError(
            f"{name} does not run eagerly ({first_line(error)}), so its trace cannot be checked "
            "for old weights. Export it as a SavedModel."
        ) from error
    finally:
        config.run_functions_eagerly(was_eager)
