"""A checkpoint that is already in the store."""

from pathlib import Path
from typing import Any

from latentry.encoders.backend import Backend, LoadOptions, Observation, after_prefix
from latentry.encoders.batching import LoadedModel
from latentry.errors import DamagedError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import StoredCheckpointSpec
from latentry.store.layout import Store
from latentry.store.references import find_checkpoint


class StoredBackend(Backend):
    kind = "checkpoint"
    spec = StoredCheckpointSpec
    usage = "checkpoint:NAME@X.Y.Z"

    def match(self, reference: Any) -> dict[str, Any] | None:
        return {"ref": ref} if (ref := after_prefix(reference, "checkpoint:")) else None

    def observe(self, store: Store, name: str, spec: StoredCheckpointSpec) -> Observation:
        checkpoint = find_checkpoint(store, spec.ref)
        return Observation(checkpoint.digest, lambda: checkpoint)

    def stamp(self, store: Store, spec: StoredCheckpointSpec) -> object:
        return find_checkpoint(store, spec.ref).ref

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        raise DamagedError(f"{checkpoint.ref} does not record its kind of encoder.")
