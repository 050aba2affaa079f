"""Finds the images of a source, with their splits, labels and metadata."""

import os
import posixpath
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import DamagedError, SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.digits import digits_folder
from latentry.sources.entries import TABLE, Scan, path_id, with_column
from latentry.sources.formats.detection import FORMATS, is_container, scan_container
from latentry.sources.formats.image_files import (
    is_hidden,
    is_metadata_table,
    passed_over,
    scan_files,
)
from latentry.sources.metadata.join import MetadataFile, join_tables
from latentry.sources.metadata.labels import concatenated
from latentry.sources.metadata.roles import apply_roles
from latentry.sources.metadata.splits import natural_order, read_folders, split_in_name
from latentry.store.fs import Location, Stat, locate, matching
from latentry.store.layout import Store
from latentry.support.arrow_ops import having, without
from latentry.support.digests import id_hashes
from latentry.support.messages import some
from latentry.support.progress import bar
from latentry.tfrecord.shard_sets import missing_shards, promised_rows

_BY_PATH = ["file", *(name for name, reader in FORMATS.items() if reader.ids_are_paths)]


def source_root(store: Store, spec: ImagesSpec) -> Location:
    """The folder that the index's paths start from."""
    if not spec.path:
        return digits_folder(store)
    location = locate(spec.path)
    return location if location.is_dir() else location.parent


def scan_source(store: Store, spec: ImagesSpec) -> Scan:
    root = source_root(store, spec)
    is_folder = not spec.path or root == locate(spec.path)
    files = _list_folder(root) if is_folder else _list_files(locate(str(spec.path)))
    scan, others = scan_files(store, root, files)
    # Beside image files, an archive or an array is more likely a backup than a further source.
    if not len(scan.table):
        containers = {
            p: files[p]
            for p in others
            if not is_folder or (is_container(p) and not is_metadata_table(p))
        }
        scan = _scan_containers(store, root, containers, spec, is_folder)
        others = [path for path in others if path not in containers and not _is_tfds_file(path)]
    with TemporaryDirectory() as scratch:
        tables = _embedded_tables(store, root, scan, spec, Path(scratch))
        if not len(scan.table):
            found = f" It has {some(others)}." if others else ""
            raise SpecError(f"{spec.path} holds no images.{found} Give a folder or file that does.")
        _place_by_folder(scan)
        if spec.metadata:
            tables = [MetadataFile(locate(spec.metadata), locate(spec.metadata).name)]
        else:
            tables = tables or _tables_beside(
                root, others if is_folder else root.names(), is_folder
            )
        classes = join_tables(scan, root, tables, spec)
    apply_roles(scan, spec, classes)
    used = {table.file for table in tables}
    scan.warnings += passed_over([path_id(path) for path in others if root / path not in used])
    if 0 < len(stray := scan.table["id"].filter(scan.table["split"].is_null())) < len(scan.table):
        scan.warnings.append(f"Some images name no split, and go to train: {some(stray, 3)}.")
    scan.table = with_column(scan.table, "split", _final_splits(scan.table, spec))
    return scan


def _list_folder(root: Location) -> dict[str, Stat]:
    return {path: stat for path, stat in root.walk(hidden=False) if not is_hidden(path)}


def _list_files(location: Location) -> dict[str, Stat]:
    """One file, or those that match a pattern."""
    names = [location.name] if location.is_file() else matching(location)
    if not (files := {name: stat for name in names if (stat := (location.parent / name).stat())}):
        raise SpecError(
            f"{location} does not exist. Give the folder or file that holds the images."
        )
    return files


def _is_tfds_file(path: str) -> bool:
    return path.endswith(("dataset_info.json", "features.json", ".labels.txt"))


def _scan_containers(
    store: Store, root: Location, files: dict[str, Stat], spec: ImagesSpec, is_folder: bool
) -> Scan:
    several = is_folder or not locate(str(spec.path)).is_file()
    warnings = _check_shards(root, list(files)) if is_folder else []
    scans = []
    with bar("Indexing", len(files) * several) as advance:
        for path, stat in files.items():
            scan = scan_container(store, root, path, stat, spec)
            table = scan.table
            if several and len(table):
                if table["reader"][0].as_py() in _BY_PATH:
                    table = with_column(
                        table, "id", pc.binary_join_element_wise(path_id(path), table["id"], "/")
                    )
                if split := split_in_name(path):
                    table = with_column(table, "split", table["split"].fill_null(split))
            scan.table = table
            scans.append(scan)
            advance(1)
    whole = concatenated(scans)
    whole.warnings += warnings
    return whole


def _check_shards(root: Location, paths: list[str]) -> list[str]:
    """A split that was never fetched is a warning, and a gap within one is an error."""
    warnings = []
    for folder in sorted(set(map(posixpath.dirname, paths))):
        names = [posixpath.basename(path) for path in paths if posixpath.dirname(path) == folder]
        if gaps := missing_shards(names):
            raise DamagedError(f"{root / folder} lacks the shard {some(gaps)}. Fetch it again.")
        if absent := missing_shards(names, promised_rows(root / folder)):
            warnings.append(
                f"A whole split is left out, because its shards are missing: {some(absent)}."
            )
    return warnings


def _embedded_tables(
    store: Store, root: Location, scan: Scan, spec: ImagesSpec, scratch: Path
) -> list[MetadataFile]:
    """Takes the tables that lie inside archives out of the scan, into files of our own naming."""
    tables: list[MetadataFile] = []
    for row in having(scan.table, "image", [TABLE]).to_pylist():
        file = scratch / f"{len(tables)}{posixpath.splitext(row['id'])[1]}"
        with FORMATS[row["reader"]](store, root / os.fsdecode(row["file"]), spec) as archive:
            file.write_bytes(bytes(archive.read(row["member"], row["position"], row["size"])))
        tables.append(MetadataFile(locate(file), row["id"], _scope(row["id"])))
    scan.table = without(scan.table, "image", [TABLE])
    return _one_a_folder(tables)


def _tables_beside(root: Location, paths: list[str], is_folder: bool) -> list[MetadataFile]:
    found = filter(is_metadata_table, paths)
    return _one_a_folder(
        [MetadataFile(root / p, path_id(p), _scope(path_id(p)), not is_folder) for p in found]
    )


def _scope(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _one_a_folder(tables: list[MetadataFile]) -> list[MetadataFile]:
    if len({table.scope for table in tables}) < len(tables):
        names = some([table.name for table in tables])
        raise SpecError(
            f"There are several tables: {names}. Choose one with metadata (--metadata)."
        )
    return tables


def _place_by_folder(scan: Scan) -> None:
    """Fills in the splits and labels that the files themselves do not state."""
    table = scan.table
    by_path = pc.is_in(table["reader"], pa.array(_BY_PATH))
    if not pc.any(by_path).as_py():
        return
    folders = [
        _folder(id_, file, reader) if reader in _BY_PATH else None
        for batch in table.select(["id", "file", "reader"]).to_batches(65536)
        for id_, file, reader in zip(*batch.to_pydict().values(), strict=True)
    ]
    placements, warnings = read_folders({each for each in folders if each is not None})
    scan.warnings += warnings
    for column in ("split", "label") if not scan.labels else ("split",):
        guesses = [None if each is None else getattr(placements[each], column) for each in folders]
        table = with_column(
            table, column, pc.coalesce(table[column], pa.array(guesses, pa.string()))
        )
    names = natural_order(table["label"].drop_null().unique().to_pylist())
    scan.table, scan.labels = table, scan.labels or tuple(names)


def _folder(id_: str, file: bytes, reader: str) -> str:
    """An archive's own name is no folder, and so no class."""
    archive = path_id(os.fsdecode(file))
    if reader != "file" and id_.startswith(f"{archive}/"):
        id_ = _scope(archive) + id_[len(archive) + 1 :]
    return sys.intern(id_.rpartition("/")[0])


def _final_splits(table: pa.Table, spec: ImagesSpec) -> pa.ChunkedArray:
    splits = table["split"].fill_null("train")
    if not spec.splits:
        return splits
    # By a hash of the id, so that no image changes its split as others come and go.
    names = sorted(spec.splits)
    shares = np.cumsum([spec.splits[name] for name in names])
    draws = id_hashes(table["id"].to_pylist(), "split:") / 2.0**64 * shares[-1]
    drawn = pa.array(names).take(np.searchsorted(shares[:-1], draws, "right"))
    return pc.if_else(pc.equal(splits, "train"), drawn, splits)
