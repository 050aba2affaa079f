"""`latentry gc`: delete what can be recomputed, and what killed runs left behind.

A store may share its folder with the user's files, so only names that Latentry generates count.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from latentry.schemas.report import Report
from latentry.store.caches import Cache
from latentry.store.fs import Location
from latentry.store.fs.disk import UNFINISHED, Disk
from latentry.store.layout import FOLDERS, Store
from latentry.store.leases import holders, is_live, lease
from latentry.store.outputs import find_output
from latentry.store.releases import Releases
from latentry.store.versions import sorted_versions
from latentry.support.threads import thread_map

_ID = "[0-9a-f]{32}"
_UNFINISHED = re.escape(UNFINISHED) + _ID
# The names of the entries in any cache's folder, including those that version 0.1 left there.
_STEM = rf"([a-z0-9_]+-)?{_ID}(-[0-9]+)?"
_SUFFIXES = r"(\.(cached|data|lock|parquet|h5|tfrecord|approved|quarantined|json|xml|bin))*"
_ENTRY = (
    rf"({_STEM}/)?({_STEM}{_SUFFIXES}|{_UNFINISHED})|shards-[a-z0-9_]+\.parquet"
    rf"|{_STEM}/([a-z0-9_]+@[0-9.]+\.released|(vectors\.f32|codes\.faiss){_SUFFIXES})"
)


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
                if isinstance(location, Disk) and re.fullmatch(_STEM, location.parent.name):
                    with suppress(OSError):  # the folder still holds something
                        location.parent.path.rmdir()
    return GcResult(sizes, busy=False)


def remove_release(releases: Releases, version: str) -> bool:
    """Remove a release. Return False if its files are left for `gc`, since a run is in progress."""
    releases.remove(version)
    if isinstance(releases.root, Disk):
        return True
    with lease(store := Store(releases.root), "gc"):
        if holders(store, "run"):
            return False
        list(thread_map(lambda leftover: leftover.remove(), releases.leftovers(), 16))
    return True


def _garbage(store: Store) -> Iterator[tuple[str, Location]]:
    """Yield the kind and location of everything that can be deleted."""
    for cache in Cache:
        entries = _files(store.root / cache.value, _ENTRY)
        yield from ((f"cached {cache.name.lower()}", file) for file in entries)
    abandoned = _entries(store.work, rf"{_ID}|run-[0-9a-f-]{{36}}")
    leases = _entries(store.leases, rf"(run|gc)(_[0-9a-z.-]+){{4}}_{_ID}")
    abandoned += [file for file in leases if not is_live(file.name)]
    # File names are digests, so a plain text search of the manifests finds every reference.
    outputs, specs = _text_of(store.outputs), _text_of(store.specs)
    abandoned += [
        file for file in _entries(store.indexes, rf"{_ID}\.parquet") if file.name not in outputs
    ]
    inputs = _files(store.inputs, rf"{_ID}/images\.(npz|parquet|txt)")
    abandoned += [file for file in inputs if file.parent.name not in specs]
    for name in (store.root / "reports").names():
        abandoned += _old_report_pages(store, name)
    folders = [store.root, store.inputs, *(store.root / name for name in FOLDERS)]
    for releases in map(store.releases, (store.root / "releases").names()):
        folders.append(releases.folder)
        abandoned += releases.leftovers()
    models = store.root / "checkpoints", store.root / "quantized"
    for folder in (kind / name for kind in models for name in kind.names()):
        folders.append(folder)
        attempts = (
            attempt
            for v in sorted_versions(folder.names())
            for attempt in (folder / v).uncommitted()
        )
        abandoned += [attempt for attempt in attempts if re.fullmatch(_ID, attempt.name)]
    abandoned += [entry for folder in folders for entry in _entries(folder, _UNFINISHED)]
    yield from (("abandoned work", location) for location in abandoned)


def _old_report_pages(store: Store, name: str) -> list[Location]:
    """Return the pages of a set's validations that published nothing, except the last one's."""
    pages = _entries(store.root / "reports" / name, rf"{_ID}\.html|{_UNFINISHED}")
    if pages and (last := find_output(store, [name, "validation_report"], Report)):
        return [page for page in pages if page != store.report_page(name, last.digest)]
    return pages


def _entries(folder: Location, pattern: str) -> list[Location]:
    """Return the files and folders directly in `folder` whose names match."""
    return [folder / name for name in folder.names() if re.fullmatch(pattern, name)]


def _files(folder: Location, pattern: str) -> list[Location]:
    """Return the files at any depth whose paths in `folder` match."""
    return [folder / path for path, _ in folder.walk() if re.fullmatch(pattern, path)]


def _text_of(folder: Location) -> str:
    files = _files(folder, r".*\.json")
    return "".join(file.read().decode(errors="replace") for file in files)
