"""Observe and import an encoder that Latentry does not train."""

from latentry.encoders.backend import NewCheckpoint, Observation
from latentry.encoders.backends import observe
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import EncoderSpec
from latentry.store.layout import Store

# Kept from the observation to the import, so that a run loads the user's module once.
_observed: dict[tuple[str, str], Observation] = {}


def observe_weights(store: Store, name: str, spec: EncoderSpec, run: str) -> Observation:
    """Identify the encoder's weights, unless this run has just done so."""
    if (run, name) not in _observed:
        _observed.clear()
        _observed[run, name] = observe(store, name, spec)
    return _observed[run, name]


def import_checkpoint(
    store: Store, name: str, spec: EncoderSpec, run: str
) -> Checkpoint | NewCheckpoint:
    observation = observe_weights(store, name, spec, run)
    _observed.clear()
    return observation.checkpoint()
