"""Cache the result of scanning a file, for as long as the file's stamp is unchanged."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import pyarrow as pa

from latentry.store.caches import Cache
from latentry.store.fs import Disk, Location, Stat
from latentry.store.layout import Store
from latentry.support.progress import bar
from latentry.support.threads import chunked, thread_map

Examine = Callable[[Location, Stat], str]
Runner = Callable[[Examine, Location, Mapping[str, Stat]], Iterable[dict[str, str]]]

_SCHEMA = pa.schema({"path": pa.binary(), "stamp": pa.string(), "result": pa.string()})
_MIN_FILES_FOR_BAR = 100


def examine_in_threads(
    examine: Examine, root: Location, files: Mapping[str, Stat], threads: int | None = None
) -> Iterator[dict[str, str]]:
    def examine_all(paths: list[str]) -> dict[str, str]:
        return {path: examine(root / path, files[path]) for path in paths}

    count = threads if isinstance(root, Disk) else 32  # remote reads are latency-bound
    with bar("Indexing", len(files) if len(files) >= _MIN_FILES_FOR_BAR else 0) as advance:
        for examined in thread_map(examine_all, chunked(files, 32), count):
            yield examined
            advance(len(examined))


in_one_thread = partial(examine_in_threads, threads=1)  # for work that holds the GIL


def scan_changed_files(
    store: Store,
    root: Location,
    files: Mapping[str, Stat],
    examine: Examine,
    keep: Callable[[str], bool] = bool,
    topic: str = "",
    revision: int = 1,
    wanted: Iterable[str] | None = None,
    run: Runner = examine_in_threads,
) -> dict[str, str]:
    """Return the result of `examine` for each file under `root`, reading only changed files.

    Only results that `keep` accepts are cached. `topic` separates different scans of one root,
    and a new `revision` invalidates the cache. Files that are not `wanted` are not examined, but
    keep their cached results.
    """
    entry = Cache.SCANS.file(store, ascii(root.url), ascii(topic), revision)
    cached = entry.get_table() or _SCHEMA.empty_table()
    results = {}
    for batch in cached.to_batches(65536):
        for name, stamp, result in zip(*batch.to_pydict().values(), strict=True):
            if (stat := files.get(path := os.fsdecode(name))) and stat.stamp == stamp:
                results[path] = result
    if not (new := [path for path in (files if wanted is None else wanted) if path not in results]):
        return results
    for examined in run(examine, root, {path: files[path] for path in new}):
        results |= examined
    kept = [path for path, result in results.items() if files[path].stamp and keep(result)]
    columns = map(os.fsencode, kept), (files[p].stamp for p in kept), map(results.get, kept)
    if store.fills_caches:
        entry.put_table(pa.table(list(map(list, columns)), schema=_SCHEMA))
    return results


def file_digests(store: Store, files: Mapping[str, Location]) -> dict[str, str]:
    """Return each file's digest, from the cache if the file is unchanged."""

    def digest(file: Location) -> str:
        stats = {file.name: file.stat() or Stat(0, None)}
        digests = scan_changed_files(
            store, file.parent, stats, lambda f, _: f.digest(), topic=file.name
        )
        return digests[file.name]

    return {name: digest(file) for name, file in files.items()}
