"""List and read a source's files on the workers, if there are any and enough files to share out."""

import os
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from latentry.compute.local import IN_PROCESS, Compute
from latentry.sources.entries import path_id
from latentry.store.fs import Location, Stat
from latentry.store.stamps import Examine, examine_in_threads
from latentry.support.arrow_ops import slices
from latentry.support.progress import Advance, bar, ignore

# With less, it is quicker to do the work than to start the workers.
MIN_FOLDERS = 16
MIN_BYTES = 64 << 20

_MAX_DEPTH = 3
_FOLDERS_PER_TASK = 64
_FILES_PER_TASK = 4096
_BYTES_PER_TASK = 256 << 20
_FILES = pa.schema(
    {"id": pa.string(), "path": pa.binary(), "size": pa.int64(), "stamp": pa.string()}
)


def walk(compute: Compute, root: Location) -> Iterable[tuple[str, Stat]]:
    """Return the files that `root.walk(hidden=False)` yields. Workers share its folders."""
    if not compute.has_workers:
        return root.walk(hidden=False)
    files, folders = dict[str, Stat](), [""]
    for _ in range(_MAX_DEPTH):
        if len(folders) < MIN_FOLDERS:
            found = [entry for folder in folders for entry in root.level(folder)]
            files |= {path: stat for path, stat in found if stat}
            folders = [path for path, stat in found if not stat]
    rows = _table((folder, Stat(0, None)) for folder in folders)
    runner = compute if len(folders) >= MIN_FOLDERS else IN_PROCESS
    parts = slices(rows, runner.rows_per_task(len(rows), _FOLDERS_PER_TASK))
    for result in runner.map(_walk_folders, root, parts, ignore):
        files |= _stats(result)
    return sorted(files.items(), key=lambda file: file[0].split("/"))


def examine_files(
    compute: Compute, examine: Examine, root: Location, files: Mapping[str, Stat]
) -> Iterator[dict[str, str]]:
    """Examine files for `scan_changed_files`: on the workers if that pays, or else in threads."""
    if not compute.has_workers or (size := sum(stat.size for stat in files.values())) < MIN_BYTES:
        yield from examine_in_threads(examine, root, files)
        return
    most = min(_BYTES_PER_TASK * len(files) // (size + 1) + 1, _FILES_PER_TASK)
    parts = slices(_table(files.items()), compute.rows_per_task(len(files), most))
    with bar("Indexing", len(files)) as advance:
        for result in compute.map(_examine_part, (examine, root), parts, advance):
            paths, results = (map(os.fsdecode, column.to_pylist()) for column in result.columns)
            yield dict(zip(paths, results, strict=True))


def _walk_folders(root: Location, folders: pa.Table, advance: Advance) -> pa.Table:
    return _table(file for folder in _stats(folders) for file in root.walk(False, folder))


def _examine_part(context: tuple[Examine, Location], rows: pa.Table, advance: Advance) -> pa.Table:
    results = [pair for part in examine_in_threads(*context, _stats(rows)) for pair in part.items()]
    paths, texts = (list(map(os.fsencode, column)) for column in zip(*results, strict=True))
    return pa.table({"path": paths, "result": texts})


def _table(files: Iterable[tuple[str, Stat]]) -> pa.Table:
    rows = [(path_id(path), os.fsencode(path), *stat) for path, stat in files]
    return pa.table(list(zip(*rows, strict=True)), schema=_FILES) if rows else _FILES.empty_table()


def _stats(table: pa.Table) -> dict[str, Stat]:
    rows = zip(*table.drop_columns("id").to_pydict().values(), strict=True)
    return {os.fsdecode(path): Stat(size, stamp) for path, size, stamp in rows}
