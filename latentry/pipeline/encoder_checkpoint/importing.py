"""Observe and import an encoder that Latentry does not train."""

from latentry.encoders.backend import NewCheckpoint, Observation
from latentry.encoders.backends import observe
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import EncoderSpec
from latentry.store.layout import Store

# Kept from the observation to the import, so that a run loads the user's module once.
_observed: dict[tuple[str, str], Observation] = {}


def observe_weights(store: Store, name: str, spec: EncoderSpec, run: str) -> str:
    """Return the digest that the encoder's checkpoint has, or will have."""
    _observed.clear()
    _observed[run, name] = observe(store, name, spec)
    return _observed[run, name].digest


def import_checkpoint(
    store: Store, name: str, spec: EncoderSpec, run: str
) -> Checkpoint | NewCheckpoint:
    return (_observed.pop((run, name), None) or observe(store, name, spec)).checkpoint()
