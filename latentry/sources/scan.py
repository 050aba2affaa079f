"""Find the images of a source, with their splits, labels and metadata."""

import os
import posixpath
import re
import sys
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import DamagedError, SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.digits import digits_folder
from latentry.sources.entries import (
    METADATA_FILE,
    Scan,
    path_id,
    stacked,
    with_column,
    with_id_prefix,
)
from latentry.sources.formats.detection import FORMATS, is_container, scan_container
from latentry.sources.formats.image_files import (
    IMAGE_SUFFIXES,
    ignored_files_warning,
    is_hidden,
    is_metadata_file,
    scan_files,
    suffix,
)
from latentry.sources.metadata.join import MetadataFile, join_metadata
from latentry.sources.metadata.labels import concatenated, pin_classes
from latentry.sources.metadata.roles import apply_roles
from latentry.sources.metadata.splits import natural_order, read_folders, split_in_name
from latentry.store.fs import Location, Stat, locate, matching
from latentry.store.layout import FOLDERS, MARKER, Store
from latentry.support.arrow_ops import having, without
from latentry.support.digests import id_hashes
from latentry.support.messages import some
from latentry.support.progress import bar, log
from latentry.tfrecord.shard_sets import expected_rows, missing_shards

_PATH_READERS = ["file", *(name for name, reader in FORMATS.items() if reader.ids_are_paths)]


def source_root(store: Store, spec: ImagesSpec) -> Location:
    """Return the folder that the index's paths are relative to."""
    if not spec.path:
        return digits_folder(store)
    location = locate(spec.path)
    return location if location.is_dir() else location.parent


def scan_source(store: Store, spec: ImagesSpec) -> Scan:
    """Return a row for every image of the source, with its split, label and metadata."""
    root = source_root(store, spec)
    is_folder = not spec.path or root == locate(spec.path)
    files, stores = _list_folder(root) if is_folder else (_list_files(locate(str(spec.path))), [])
    scan, others = scan_files(store, root, files)
    unreadable = _take_unreadable(root, scan)
    # Next to image files, an archive or array file is probably a backup, so it is not read.
    if not len(scan.table):
        paths = [path for path in others if is_container(path) and not is_metadata_file(path)]
        containers = {path: files[path] for path in (paths if is_folder else others)}
        scan = _scan_containers(store, root, containers, spec, is_folder)
        others = [path for path in others if path not in containers and not _is_tfds_file(path)]
    with TemporaryDirectory() as scratch:
        metadata_files = _extract_metadata_files(store, root, scan, spec, Path(scratch))
        if not len(scan.table) and not len(unreadable):
            listed = f" It contains {some(others)}." if others else ""
            raise SpecError(f"{spec.path} holds no images.{listed} Pass a path that has images.")
        _apply_folder_roles(scan)
        if spec.metadata:
            metadata_files = [MetadataFile(locate(spec.metadata), locate(spec.metadata).name)]
        elif not metadata_files:
            neighbours = others if is_folder else root.names()
            metadata_files = _metadata_files_among(root, neighbours, optional=not is_folder)
        classes = join_metadata(scan, root, metadata_files, spec)
    apply_roles(scan, spec, classes)
    if spec.classes:
        pin_classes(scan, spec.classes)
    used = {metadata.file for metadata in metadata_files}
    ignored = [path_id(path) for path in others if root / path not in used]
    scan.warnings += ignored_files_warning(ignored)
    for folder in stores:
        log.info(f"Ignored the Latentry store in {root / folder}")
    unsplit = scan.table["id"].filter(scan.table["split"].is_null())
    if 0 < len(unsplit) < len(scan.table):
        scan.warnings.append(f"Some images have no split and go to train: {some(unsplit, 3)}.")
    scan.table = stacked([scan.table, unreadable]) if len(unreadable) else scan.table
    scan.table = with_column(scan.table, "split", _final_splits(scan.table, spec))
    return scan


def _list_folder(root: Location) -> tuple[dict[str, Stat], list[str]]:
    """Return the folder's files, and the stores inside it, whose own files are left out."""
    files = {path: stat for path, stat in root.walk(hidden=False) if not is_hidden(path)}
    stores = [_scope(path) for path in files if path.rpartition("/")[2] == MARKER]
    own = "|".join([*(f"{name}/" for name in FOLDERS), "inputs/[0-9a-f]{32}/", re.escape(MARKER)])
    for store in stores:
        pattern = re.compile(f"{re.escape(store)}({own})")
        files = {path: stat for path, stat in files.items() if not pattern.match(path)}
    return files, stores


def _take_unreadable(root: Location, scan: Scan) -> pa.Table:
    """Remove and return the rows that cannot be read and are not named like images.

    They may be folders, so they are rejected without affecting the splits and classes of the rest.
    """
    problems = scan.table.filter(scan.table["problem"].is_valid()).to_pylist()
    unknown = {
        row["id"]: row["problem"] for row in problems if suffix(row["id"]) not in IMAGE_SUFFIXES
    }
    has_images = len(unknown) < len(scan.table)
    for path, problem in unknown.items():
        if is_metadata_file(path) or (is_container(path) and not has_images):
            raise SpecError(f"Cannot read {root / path}: {problem}.")
    taken, scan.table = having(scan.table, "id", unknown), without(scan.table, "id", unknown)
    return taken


def _list_files(location: Location) -> dict[str, Stat]:
    """List a single file, or the files that match a glob pattern."""
    names = [location.name] if location.is_file() else matching(location)
    if not (files := {name: stat for name in names if (stat := (location.parent / name).stat())}):
        raise SpecError(f"{location} does not exist. Pass a folder or file of images.")
    return files


def _is_tfds_file(path: str) -> bool:
    return path.endswith(("dataset_info.json", "features.json", ".labels.txt"))


def _scan_containers(
    store: Store, root: Location, files: dict[str, Stat], spec: ImagesSpec, is_folder: bool
) -> Scan:
    """Scan container files and concatenate the results. A file's name may give its split."""
    several = is_folder or not locate(str(spec.path)).is_file()
    warnings = _check_shards(root, list(files)) if is_folder else []
    scans = []
    with bar("Indexing", len(files) if several else 0) as advance:
        for path, stat in files.items():
            scan = scan_container(store, root, path, stat, spec)
            if several and len(scan.table):
                if scan.table["reader"][0].as_py() in _PATH_READERS:
                    scan.table = with_id_prefix(scan.table, path)
                if split := split_in_name(path):
                    splits = scan.table["split"].fill_null(split)
                    scan.table = with_column(scan.table, "split", splits)
            scans.append(scan)
            advance(1)
    combined = concatenated(scans)
    combined.warnings += warnings
    return combined


def _check_shards(root: Location, paths: list[str]) -> list[str]:
    """Raise if a split lacks some of its shards. Return a warning if it lacks all of them."""
    warnings = []
    for folder, group in groupby(sorted(paths, key=posixpath.dirname), posixpath.dirname):
        names = list(map(posixpath.basename, group))
        if gaps := missing_shards(names):
            raise DamagedError(f"{root / folder} lacks the shard {some(gaps)}. Download it again.")
        if absent := missing_shards(names, expected_rows(root / folder)):
            warnings.append(f"Ignored a split whose shards are all missing: {some(absent)}.")
    return warnings


def _extract_metadata_files(
    store: Store, root: Location, scan: Scan, spec: ImagesSpec, scratch: Path
) -> list[MetadataFile]:
    """Move the metadata files inside archives out of the scan and into `scratch`.

    The copies are numbered, so that a member's name is never used as a path to write to.
    """
    files: list[MetadataFile] = []
    for row in having(scan.table, "image", [METADATA_FILE]).to_pylist():
        file = scratch / f"{len(files)}{posixpath.splitext(row['id'])[1]}"
        path = root / os.fsdecode(row["file"])
        if row["problem"]:
            raise SpecError(f"Cannot read {row['id']} in {path}: {row['problem']}.")
        with FORMATS[row["reader"]](store, path, spec) as archive:
            file.write_bytes(bytes(archive.read(row["member"], row["position"], row["size"])))
        files.append(MetadataFile(locate(file), row["id"], _scope(row["id"])))
    scan.table = without(scan.table, "image", [METADATA_FILE])
    return _one_per_folder(files)


def _metadata_files_among(root: Location, paths: list[str], optional: bool) -> list[MetadataFile]:
    names = {path: path_id(path) for path in paths if is_metadata_file(path)}
    files = [MetadataFile(root / path, id_, _scope(id_), optional) for path, id_ in names.items()]
    return _one_per_folder(files)


def _scope(path: str) -> str:
    """Return the folder part of a path, with its trailing slash."""
    return path[: path.rfind("/") + 1]


def _one_per_folder(files: list[MetadataFile]) -> list[MetadataFile]:
    if len({file.scope for file in files}) < len(files):
        names = some([file.name for file in files])
        raise SpecError(f"Found several tables: {names}. Choose one with metadata (--metadata).")
    return files


def _apply_folder_roles(scan: Scan) -> None:
    """Fill in missing splits and labels from the folder names."""
    table = scan.table
    by_path = pc.is_in(table["reader"], pa.array(_PATH_READERS))
    if not pc.any(by_path).as_py():
        return
    folders = [
        _folder(id_, file, reader) if reader in _PATH_READERS else None
        for batch in table.select(["id", "file", "reader"]).to_batches(65536)
        for id_, file, reader in zip(*batch.to_pydict().values(), strict=True)
    ]
    roles, warnings = read_folders({path for path in folders if path is not None})
    scan.warnings += warnings
    for column in ("split",) if scan.labels else ("split", "label"):
        guesses = [None if path is None else getattr(roles[path], column) for path in folders]
        filled = pc.coalesce(table[column], pa.array(guesses, pa.string()))
        table = with_column(table, column, filled)
    names = natural_order(table["label"].drop_null().unique().to_pylist())
    scan.table, scan.labels = table, scan.labels or tuple(names)


def _folder(id_: str, file: bytes, reader: str) -> str:
    """Return an image's folder, leaving out its archive's name so that it is not a class."""
    archive = path_id(os.fsdecode(file))
    if reader != "file" and id_.startswith(f"{archive}/"):
        id_ = _scope(archive) + id_[len(archive) + 1 :]
    return sys.intern(id_.rpartition("/")[0])


def _final_splits(table: pa.Table, spec: ImagesSpec) -> pa.ChunkedArray:
    """Default the split to train, then divide train by the ratios in `spec.splits`, if any."""
    splits = table["split"].fill_null("train")
    if not spec.splits:
        return splits
    # Hash the id, so that an image keeps its split when others are added or removed.
    names = sorted(spec.splits)
    shares = np.cumsum([spec.splits[name] for name in names])
    draws = id_hashes(table["id"].to_pylist(), "split:") / 2.0**64 * shares[-1]
    drawn = pa.array(names).take(np.searchsorted(shares[:-1], draws, "right"))
    return pc.if_else(pc.equal(splits, "train"), drawn, splits)
