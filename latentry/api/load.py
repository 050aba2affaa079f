"""`latentry.load`: open a release."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from latentry.dataset.latents import Latents
from latentry.errors import LatentryError, SpecError
from latentry.ingest.weights import digest_weights
from latentry.project.file import AnyPath, find_store
from latentry.schemas import ReleaseMetadata
from latentry.schemas.checkpoint import BaseCheckpoint
from latentry.store.fs import locate
from latentry.store.references import enclosing_stores, find_any_checkpoint, open_for_reading
from latentry.store.releases import Release
from latentry.support.messages import choices
from latentry.support.progress import log

Wanted = str | BaseCheckpoint | Mapping[str, Any]


def load(
    ref: AnyPath,
    *,
    store: AnyPath | None = None,
    checkpoint: Wanted | None = None,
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
            A name is looked up in the store, and only digests are compared. For a checkpoint that
            was described to `save`, `{"weights": ...}` compares the weights that you have now.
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
    release = open_for_reading(ref, lambda: find_store(store))
    if checkpoint is not None:
        _check_checkpoint(release, checkpoint, store)
    return Latents(release, checksums, locate(store).url if store else None)


def _check_checkpoint(release: Release, wanted: Wanted, store: AnyPath | None) -> None:
    metadata = release.metadata
    if isinstance(wanted, Mapping) and "name" in wanted and wanted.get("weights") is None:
        wanted = "@".join(str(wanted[key]) for key in ("name", "version") if wanted.get(key))
    if checkpoints := metadata.checkpoints:
        digest = _digest_of(wanted, release, store)
        if any(checkpoint.digest.startswith(digest) for checkpoint in checkpoints):
            _warn_of_other_calibration(metadata, getattr(wanted, "ref", wanted))
            return
    made_by = " and ".join(f"{made.ref} (digest {made.digest})" for made in checkpoints)
    name = getattr(wanted, "ref", wanted)
    weights = "the weights given" if isinstance(wanted, Mapping) else f"the weights of {name}"
    fix = "Encode the set again" if metadata.lineage.images else "Save the set again"
    if isinstance(wanted, Mapping):
        fix = f"Give them in the form that was saved, a file or a model. Otherwise {fix.lower()}"
    raise LatentryError(
        f"{metadata.ref} was made by {made_by or 'no checkpoint'}, not by {weights}. {fix}, or "
        "load another version: latentry ls shows what made each."
    )


def _warn_of_other_calibration(metadata: ReleaseMetadata, wanted: object) -> None:
    """Warn if the release's int8 model belongs to another name or version of these weights."""
    quantized = metadata.lineage.quantized
    if quantized and isinstance(wanted, str) and "@" in wanted and wanted != quantized.origin:
        log.warning(
            f"{metadata.ref} has these weights, but the int8 model of {quantized.origin}. "
            f"It is not comparable with int8 latents of {wanted}."
        )


def _digest_of(wanted: Wanted, release: Release, store: AnyPath | None) -> str:
    """Return the wanted digest, or its start. Names are never compared: any store can use one."""
    if isinstance(wanted, BaseCheckpoint):
        return wanted.digest
    is_external = any(checkpoint.kind == "external" for checkpoint in release.metadata.checkpoints)
    if is_external and isinstance(wanted, Mapping) and wanted.get("weights") is not None:
        return digest_weights(wanted["weights"])
    if not isinstance(wanted, str):
        advice = "encode with it: nothing is redone if it is the same."
        if is_external:
            advice = 'pass checkpoint={"weights": model}.'
        raise SpecError(
            f"checkpoint takes a name, a digest or a lineage.checkpoint, not a "
            f"{type(wanted).__name__}. To check a model, {advice}"
        )
    stores = [find_store(store), *([] if store else enclosing_stores(release.location))]
    for candidate in stores:
        with suppress(SpecError):
            return find_any_checkpoint(candidate, wanted).digest
    if re.fullmatch("[0-9a-f]{8,32}", wanted):
        return wanted
    name, held = wanted.partition("@")[0], stores[0]
    hint = choices(name, [*held.checkpoint_names(), *held.external_checkpoint_names()], "encoders")
    if versions := held.checkpoints(name).versions() or held.external_checkpoints(name).versions():
        hint = choices("", versions, "versions")
    if is_external:
        hint += ' To check a file of weights, pass checkpoint={"weights": path}.'
    raise SpecError(
        f"Cannot verify {release.metadata.ref}: the store {stores[0].root} has no checkpoint "
        f"{wanted}. Pass its digest, or the store that holds it. {hint}"
    )
