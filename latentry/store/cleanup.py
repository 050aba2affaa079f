"""`latentry gc`: delete what can be recomputed, and what killed runs left behind."""

from collections.abc import Iterator
from typing import NamedTuple

from latentry.store.fs import Location
from latentry.store.fs.disk import UNFINISHED
from latentry.store.layout import Store
from latentry.store.leases import holders, is_live, lease


class GcResult(NamedTuple):
    sizes: dict[str, int]  # by kind
    busy: bool  # a run is in progress, so nothing was deleted


def collect_garbage(store: Store, dry_run: bool) -> GcResult:
    if not store.root.is_dir():
        return GcResult({}, busy=False)
    store.require_marker()
    with lease(store, "gc"):
        if holders(store, "run"):
            return GcResult({}, busy=True)
        sizes: dict[str, int] = {}
        for kind, location in list(_garbage(store)):
            sizes[kind] = sizes.get(kind, 0) + location.size()
            if not dry_run:
                location.remove()
    return GcResult(sizes, busy=False)


def _garbage(store: Store) -> Iterator[tuple[str, Location]]:
    """Yield the kind and location of everything that can be deleted."""
    yield from ((f"cached {name}", store.cache / name) for name in store.cache.names())
    abandoned = [store.work / name for name in store.work.names()]
    abandoned += [store.leases / name for name in store.leases.names() if not is_live(name)]
    abandoned += _unreferenced(store.indexes, store.outputs)
    abandoned += _unreferenced(store.inputs, store.specs)
    for folder in (store.root, store.scans, store.specs, store.root / "builtin"):
        abandoned += [folder / name for name in folder.names() if name.startswith(UNFINISHED)]
    for parent in (store.root / "releases", store.root / "checkpoints"):
        for name in parent.names():
            removed = store.releases(name).removed() if parent.name == "releases" else {}
            for version in (parent / name).names():
                folder = parent / name / version
                is_garbage = version.startswith(UNFINISHED) or version in removed
                abandoned += [folder] if is_garbage else folder.uncommitted()
    yield from (("abandoned work", location) for location in abandoned)


def _unreferenced(folder: Location, manifests: Location) -> list[Location]:
    """Return the files in `folder` that no manifest refers to.

    The file names are digests, so a plain text search finds every reference.
    """
    text = b"".join((manifests / name).read() for name, _ in manifests.walk(hidden=False))
    return [folder / name for name in folder.names() if name.encode() not in text]
