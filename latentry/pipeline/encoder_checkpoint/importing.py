"""encoder_checkpoint, for any encoder that Latentry does not train."""

from latentry.pipeline.encoder_checkpoint.commit import NewCheckpoint
from latentry.pipeline.encoder_checkpoint.import_function import (
    Probed,
    import_function,
    probe_function,
)
from latentry.pipeline.encoder_checkpoint.import_weights import import_weights, weights_digest
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import FunctionSpec, ImportedSpec, StoredCheckpointSpec
from latentry.store.layout import Store
from latentry.store.versions import split_ref

# By run and encoder, from the observation to the import: the user's module is loaded once a run.
_probed: dict[tuple[str, str], Probed] = {}


def observe_weights(
    store: Store, name: str, spec: ImportedSpec | StoredCheckpointSpec, run: str
) -> str:
    """The digest that its checkpoint has, or will have."""
    if isinstance(spec, StoredCheckpointSpec):
        return _stored(store, spec).digest
    if not isinstance(spec, FunctionSpec):
        return weights_digest(store, spec)
    _probed.clear()
    _probed[run, name] = probe_function(store, name, spec)
    return _probed[run, name].draft.digest


def import_checkpoint(
    store: Store, name: str, spec: ImportedSpec | StoredCheckpointSpec, run: str
) -> Checkpoint | NewCheckpoint:
    if isinstance(spec, StoredCheckpointSpec):
        return _stored(store, spec)
    if not isinstance(spec, FunctionSpec):
        return import_weights(store, name, spec)
    probed = _probed.pop((run, name), None) or probe_function(store, name, spec)
    return import_function(store, spec, probed)


def _stored(store: Store, spec: StoredCheckpointSpec) -> Checkpoint:
    name, version = split_ref(spec.ref)
    return store.checkpoints(name).get(version)
