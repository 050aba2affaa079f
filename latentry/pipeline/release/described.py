"""Resolve the checkpoint that the caller of `save` names or describes."""

from typing import Any

from latentry.errors import SpecError
from latentry.ingest.weights import digest_weights
from latentry.schemas.base import Model, Name, Version
from latentry.schemas.checkpoint import AnyCheckpoint, Checkpoint, ExternalCheckpoint
from latentry.store.layout import Store
from latentry.store.references import find_any_checkpoint
from latentry.support.digests import digest_values
from latentry.support.progress import log


class Description(Model):
    name: Name
    version: Version | None = None
    notes: str = ""
    weights: Any = None

    @property
    def digest(self) -> str:
        if self.weights is not None:
            return digest_weights(self.weights)
        if not self.version:
            raise SpecError("A checkpoint needs weights to digest, or at least a version.")
        return digest_values(self.name, self.version)


GivenCheckpoint = str | Description | Checkpoint | ExternalCheckpoint


def resolve_checkpoint(store: Store, given: GivenCheckpoint) -> AnyCheckpoint:
    """Return the checkpoint with the version that it has, or will have, in the store."""
    if isinstance(given, str):
        return find_any_checkpoint(store, given)
    if not isinstance(given, Description):
        return given
    if store.checkpoints(given.name).versions():
        raise SpecError(
            f"{given.name} is the name of an encoder in this store. Choose another name or, if "
            f'that encoder made these latents, pass checkpoint="{given.name}@X.Y.Z".'
        )
    checkpoints, digest = store.external_checkpoints(given.name), given.digest
    if existing := checkpoints.reuse(digest, given):
        return existing
    if given.weights is None:
        log.warning(
            f"{given.name}@{given.version} has no weights to digest, so only its name and version "
            "identify it, and a change of weights goes unnoticed."
        )
    return ExternalCheckpoint(
        name=given.name,
        version=given.version or checkpoints.next_version(),
        digest=digest,
        notes=given.notes,
        kind="external",
        origin="run outside Latentry" + (", weights not given" if given.weights is None else ""),
    )


def record_checkpoint(store: Store, checkpoint: AnyCheckpoint) -> None:
    """Enter a described checkpoint in the store, so that `load` can look its name up."""
    if isinstance(checkpoint, ExternalCheckpoint):
        store.external_checkpoints(checkpoint.name).add(checkpoint, {}, checkpoint.version)
