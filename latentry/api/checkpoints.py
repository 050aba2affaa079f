"""Find the weights that made a release: in a store, or else on the hub that they came from."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from latentry.encoders.backend import NewCheckpoint
from latentry.encoders.backends import backend_for
from latentry.errors import SpecError
from latentry.pipeline.encoder_checkpoint.commit import write_checkpoint
from latentry.schemas.checkpoint import Checkpoint
from latentry.store.fs import user_cache
from latentry.store.layout import Store
from latentry.store.references import enclosing_stores
from latentry.store.releases import Release
from latentry.support.digests import digest_values

_PLACE = ("name", "version", "files", "held_by")  # the fields that locate a checkpoint in a store


def runnable_checkpoint(
    release: Release, wanted: Checkpoint, store: Callable[[], Store]
) -> tuple[Store, Checkpoint]:
    """Return a store that holds the weights, and `wanted` with its place there.

    Weights that no store holds are fetched into the user's cache.
    """
    cache, name = Store.at(user_cache() / "models"), f"model_{digest_values(wanted.digest)}"
    holder, held = (
        _held(enclosing_stores(release.location), wanted)
        or _held([store(), cache], wanted)
        or (cache, _fetch(release, wanted, cache, name, store()))
    )
    located = wanted.model_copy(update={key: getattr(held, key) for key in _PLACE})
    return replace(holder, fills_caches=False), located


def import_checkpoint(release: Release, wanted: Checkpoint, store: Store, name: str) -> Checkpoint:
    """Return the store's checkpoint with these weights. If it has none, add one under `name`."""
    store.prepare()
    if not (found := _held([store, *enclosing_stores(release.location)], wanted)):
        return _fetch(release, wanted, store, name, store)
    holder, held = found
    if holder.root == store.root:
        return held
    files = holder.checkpoints(held.name).files(held)
    digests = {file_name: file.digest for file_name, file in held.files.items()}
    draft = held.model_copy(update={"name": name})
    return write_checkpoint(store, NewCheckpoint(draft, None, files, digests))


def _held(stores: Iterable[Store], wanted: Checkpoint) -> tuple[Store, Checkpoint] | None:
    """Find the weights by their digest. Of several checkpoints with them, prefer their own."""
    for store in stores:
        names = sorted(store.checkpoint_names(), key=lambda name: name != wanted.name)
        for name in names:
            alike = [c for c in store.checkpoints(name).newest_first() if c.digest == wanted.digest]
            if alike:
                return store, min(alike, key=lambda held: held.version != wanted.version)
    return None


def _fetch(
    release: Release, wanted: Checkpoint, into: Store, name: str, searched: Store
) -> Checkpoint:
    made_by = f"{release.metadata.ref} was made by {wanted.ref}"
    wanted.check_runnable()
    if not (weights := backend_for(wanted.kind).fetch(into, name, wanted)):
        raise SpecError(
            f"{made_by}, whose weights are not in the store {searched.root}, or on a hub. Name "
            "the store that holds them, with --store or latentry.load(PATH, store=...)."
        )
    if weights.digest != wanted.digest:
        raise SpecError(
            f"{made_by}, with the digest {wanted.digest}, but {wanted.origin} at {wanted.commit} "
            f"has the digest {weights.digest}. Ask for the store that the release was made in."
        )
    into.prepare()
    return write_checkpoint(into, weights.checkpoint())
