"""`latentry gc`: frees what can be made again, and what killed runs left."""

from collections.abc import Iterator
from typing import NamedTuple

from latentry.store.fs import Location
from latentry.store.fs.disk import UNFINISHED
from latentry.store.layout import Store
from latentry.store.leases import holders, is_live, lease


class Freed(NamedTuple):
    sizes: dict[str, int]  # by kind
    busy: bool  # a run is in progress, so nothing was touched


def collect_garbage(store: Store, dry_run: bool) -> Freed:
    if not store.root.is_dir():
        return Freed({}, busy=False)
    store.check_is_ours()
    with lease(store, "gc"):
        if holders(store, "run"):
            return Freed({}, busy=True)
        sizes: dict[str, int] = {}
        for kind, location in list(_garbage(store)):
            sizes[kind] = sizes.get(kind, 0) + location.size()
            if not dry_run:
                location.remove()
    return Freed(sizes, busy=False)


def _garbage(store: Store) -> Iterator[tuple[str, Location]]:
    yield from ((f"cached {name}", store.cache / name) for name in store.cache.names())
    abandoned = [store.work / name for name in store.work.names()]
    abandoned += [store.leases / name for name in store.leases.names() if not is_live(name)]
    abandoned += _unmentioned(store.indexes, store.outputs)
    abandoned += _unmentioned(store.inputs, store.specs)
    for folder in (store.root, store.scans, store.specs, store.root / "builtin"):
        abandoned += [folder / name for name in folder.names() if name.startswith(UNFINISHED)]
    for parent in (store.root / "releases", store.root / "checkpoints"):
        for name in parent.names():
            removed = store.releases(name).removed() if parent.name == "releases" else {}
            for version in (parent / name).names():
                folder = parent / name / version
                whole = version.startswith(UNFINISHED) or version in removed
                abandoned += [folder] if whole else folder.uncommitted()
    yield from (("abandoned work", each) for each in abandoned)


def _unmentioned(folder: Location, manifests: Location) -> list[Location]:
    """Their names are digests, so a plain search finds every mention."""
    text = b"".join((manifests / name).read() for name, _ in manifests.walk(hidden=False))
    return [folder / name for name in folder.names() if name.encode() not in text]
