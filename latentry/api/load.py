"""`latentry.load`: open a release."""

import re

from latentry.dataset.latents import Latents
from latentry.errors import LatentryError
from latentry.project.file import AnyPath, find_store
from latentry.schemas import Checkpoint, ReleaseMetadata
from latentry.store.layout import Store
from latentry.store.references import is_path, resolve
from latentry.store.versions import split_ref


def load(
    ref: AnyPath,
    *,
    store: AnyPath | None = None,
    checkpoint: str | Checkpoint | None = None,
    checksums: bool = True,
) -> Latents:
    """Open a release for reading. This imports neither TensorFlow nor Dagster.

    Args:
        ref: `"photos"` for the newest release that is not retracted, `"photos@1.0.0"` for one
            version, or the path or URL of a release's directory.
        store: A folder or URL. Defaults to `LATENTRY_STORE`, then the project file's `store`,
            then `./.latentry`.
        checkpoint: Refuse the release unless these weights made it: `"mae@1.0.0"`, a name alone
            for that encoder's newest version, a digest, or another set's `lineage.checkpoint`.
        checksums: Whether to verify each record as it is read.

    Returns:
        The release, as a mapping from split name to `Split`.

    Raises:
        SpecError: The set, version or directory does not exist.
        DamagedError: The release's metadata is missing or damaged.
        LatentryError: The release was retracted, or a different checkpoint made it.

    Example:
        >>> latents = latentry.load("photos", checkpoint="photos_encoder@1.0.0")
        >>> for batch in latents["train"].batches(256, shuffle=True, seed=0): ...
    """
    release = resolve(ref, lambda: find_store(store))
    if checkpoint is not None:
        _check_checkpoint(release.metadata, checkpoint, None if is_path(ref) else find_store(store))
    return Latents(release, checksums)


def _check_checkpoint(
    metadata: ReleaseMetadata, wanted: str | Checkpoint, store: Store | None
) -> None:
    actual = metadata.lineage.checkpoint
    if not (actual and _is_same(actual, wanted, store)):
        found = f"{actual.ref} (digest {actual.digest})" if actual else "no checkpoint"
        raise LatentryError(
            f"{metadata.ref} was made by {found}, not by {getattr(wanted, 'ref', wanted)}. "
            "Encode the set again, or load another version: latentry ls shows what made each."
        )


def _is_same(actual: Checkpoint, wanted: str | Checkpoint, store: Store | None) -> bool:
    """Compare by digest if one is known, and otherwise by name and version."""
    if isinstance(wanted, Checkpoint):
        return wanted.digest == actual.digest
    if re.fullmatch("[0-9a-f]{8,32}", wanted) and wanted != actual.name:
        return actual.digest.startswith(wanted)
    name, version = split_ref(wanted)
    known = store.checkpoints(name).versions() if store else []
    if store and known and version in (None, *known):
        return store.checkpoints(name).get(version).digest == actual.digest
    return name == actual.name and version in (None, actual.version)
