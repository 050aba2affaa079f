"""`latentry.load`"""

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
    """Opens a release: `"photos"` for the newest, `"photos@1.0.0"`, or its directory.

    With `checkpoint` (`"mae@1.0.0"`, a digest, or another set's `lineage.checkpoint`), latents
    that any other weights made are refused. A name alone means that encoder's newest version.
    """
    release = resolve(ref, lambda: find_store(store))
    if checkpoint is not None:
        _check_maker(release.metadata, checkpoint, None if is_path(ref) else find_store(store))
    return Latents(release, checksums)


def _check_maker(metadata: ReleaseMetadata, wanted: str | Checkpoint, store: Store | None) -> None:
    maker = metadata.lineage.checkpoint
    if not (maker and _is_same(maker, wanted, store)):
        found = f"{maker.ref} (digest {maker.digest})" if maker else "no checkpoint"
        raise LatentryError(
            f"{metadata.ref} was made by {found}, not by {getattr(wanted, 'ref', wanted)}. "
            "Encode the set again, or load another version: latentry ls shows what made each."
        )


def _is_same(maker: Checkpoint, wanted: str | Checkpoint, store: Store | None) -> bool:
    """By digest wherever one is known: names are only labels."""
    if isinstance(wanted, Checkpoint):
        return wanted.digest == maker.digest
    if re.fullmatch("[0-9a-f]{8,32}", wanted) and wanted != maker.name:
        return maker.digest.startswith(wanted)
    name, version = split_ref(wanted)
    known = store.checkpoints(name).versions() if store else []
    if store and known and version in (None, *known):
        return store.checkpoints(name).get(version).digest == maker.digest
    return name == maker.name and version in (None, maker.version)
