"""`latentry.load`: open a release."""

import re
from contextlib import suppress

from latentry.dataset.latents import Latents
from latentry.errors import LatentryError, SpecError
from latentry.project.file import AnyPath, find_store
from latentry.schemas import Checkpoint
from latentry.store.fs import locate
from latentry.store.references import enclosing_stores, find_checkpoint, resolve
from latentry.store.releases import Release
from latentry.support.messages import choices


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
            for that encoder's current weights, a digest, or another set's `lineage.checkpoint`.
            A name is looked up in the store, and only digests are compared.
        checksums: Whether to verify each record as it is read.

    Returns:
        The release, as a mapping from split name to `Split`.

    Raises:
        SpecError: The set, version, directory or named checkpoint does not exist.
        DamagedError: The release's metadata is missing or damaged.
        LatentryError: The release was retracted, or a different checkpoint made it.

    Example:
        >>> latents = latentry.load("photos", checkpoint="photos_encoder@1.0.0")
        >>> for batch in latents["train"].batches(256, shuffle=True, seed=0): ...
    """
    release = resolve(ref, lambda: find_store(store))
    if checkpoint is not None:
        _check_checkpoint(release, checkpoint, store)
    return Latents(release, checksums, locate(store).url if store else None)


def _check_checkpoint(release: Release, wanted: str | Checkpoint, store: AnyPath | None) -> None:
    metadata, actual = release.metadata, release.metadata.lineage.checkpoint
    if not (actual and actual.digest.startswith(_digest_of(wanted, release, store))):
        made_by = f"{actual.ref} (digest {actual.digest})" if actual else "no checkpoint"
        raise LatentryError(
            f"{metadata.ref} was made by {made_by}, not by the weights of "
            f"{getattr(wanted, 'ref', wanted)}. Encode the set again, or load another version: "
            "latentry ls shows what made each."
        )


def _digest_of(wanted: str | Checkpoint, release: Release, store: AnyPath | None) -> str:
    """Return the wanted digest, or its start. Names are never compared: any store can use one."""
    if isinstance(wanted, Checkpoint):
        return wanted.digest
    if not isinstance(wanted, str):
        raise SpecError(
            f"checkpoint takes a name, a digest or a lineage.checkpoint, not a "
            f"{type(wanted).__name__}. To check a model, encode with it: nothing is redone if it "
            "is the same."
        )
    stores = [find_store(store), *([] if store else enclosing_stores(release.location))]
    for candidate in stores:
        with suppress(SpecError):
            return find_checkpoint(candidate, wanted).digest
    if re.fullmatch("[0-9a-f]{8,32}", wanted):
        return wanted
    name, names = wanted.partition("@")[0], stores[0].checkpoint_names()
    hint = choices(name, names, "encoders")
    if name in names:
        hint = choices("", stores[0].checkpoints(name).versions(), "versions")
    raise SpecError(
        f"Cannot verify {release.metadata.ref}: the store {stores[0].root} has no checkpoint "
        f"{wanted}. Pass its digest, or the store that holds it. {hint}"
    )
