"""Tell image files from others, and hash them."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.compute.local import Compute
from latentry.errors import AccessError
from latentry.images.corrections import CORRECTIONS, SMALL_FILE, file_digest
from latentry.images.samples import PixelOptions
from latentry.images.sniff import HEAD_BYTES, image_format
from latentry.images.video import VIDEO_SUFFIXES
from latentry.sources.entries import entries, path_id, with_column
from latentry.sources.unsupported import unsupported
from latentry.sources.workers import examine_files
from latentry.store.fs import Location, Stat
from latentry.store.layout import Store
from latentry.store.stamps import Examine, in_one_thread, scan_changed_files
from latentry.support.digests import digest_values, id_hashes
from latentry.support.helpers import start_helper
from latentry.support.limits import MAX_FILE_BYTES
from latentry.support.messages import first_line

IMAGE_SUFFIXES = frozenset({
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp",
    ".tif", ".tiff", ".avif", ".avifs", ".heic", ".heif", ".ppm", ".pgm", ".pbm", ".pnm",
})  # fmt: skip
REVISION = 2  # increment it when a fix changes which files count as images

_SYSTEM_NAMES = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r"}
    | {"lost+found", "system volume information"}
)
_SIDECAR_SUFFIXES = (".txt", ".caption", ".json", ".xml")
_METADATA_NAMES = {f"metadata.{ext}" for ext in ("csv", "tsv", "jsonl", "ndjson", "parquet")}
_HIDDEN = re.compile(
    rf"(?:^|/)(?:\.(?!\.?(?:/|$))|(?:{'|'.join(map(re.escape, _SYSTEM_NAMES))})(?:/|$))",
    re.IGNORECASE,
)

IMAGE = "image"
UNREADABLE = "!"  # followed by the reason


def is_hidden(path: str) -> bool:
    """Return whether any part of the path is a hidden or system file or folder."""
    return bool(_HIDDEN.search(path))


def suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def is_metadata_file(path: str) -> bool:
    return path.lower().rpartition("/")[2] in _METADATA_NAMES


def is_image(path: str, head: bytes) -> bool:
    """Return whether the file has an image's suffix or an image's first bytes.

    The suffix is enough, so that a damaged image is reported as rejected instead of being ignored.
    """
    return suffix(path) in IMAGE_SUFFIXES or bool(image_format(head) and not unsupported(path))


def file_kinds(
    store: Store, root: Location, files: dict[str, Stat], identify: Callable[[str, bytes], str]
) -> dict[str, str]:
    """Return each file's kind: IMAGE, UNREADABLE and a reason, or else what `identify` says.

    Only files whose names leave it open are read, so that this is quick for a large folder.
    """
    endings = tuple(IMAGE_SUFFIXES)
    kinds = {path: IMAGE for path in files if path.lower().endswith(endings)}
    if len(kinds) < len(files):
        stems = {path.rpartition(".")[0] for path in kinds}
        sidecars = (path for path in files if path.endswith(_SIDECAR_SUFFIXES))
        kinds |= {path: "" for path in sidecars if path.rpartition(".")[0] in stems}

    def examine(file: Location, stat: Stat) -> str:
        try:
            head = file.head(HEAD_BYTES)
        except (OSError, AccessError) as error:  # it may be an image, or a folder of them
            return _problem(file, error)
        is_small_image = is_image(file.name, head) and stat.size <= MAX_FILE_BYTES
        return IMAGE if is_small_image else identify(file.name, head)

    unknown = {path: stat for path, stat in files.items() if path not in kinds}
    kinds |= scan_changed_files(
        store, root, unknown, examine, _is_readable, "kinds", REVISION, run=in_one_thread
    )
    return {path: kinds[path] for path in files}


def file_rows(kinds: Mapping[str, str]) -> pa.Table:
    """Return a row for each file, with no digest yet."""
    problems = (kind[1:] if kind.startswith(UNREADABLE) else None for kind in kinds.values())
    columns = {
        "id": list(map(path_id, kinds)),
        "problem": list(problems),
        "file": list(map(os.fsencode, kinds)),
        "reader": ["file"] * len(kinds),
    }
    return entries(columns)


def with_digests(
    store: Store,
    root: Location,
    files: dict[str, Stat],
    table: pa.Table,
    options: PixelOptions,
    compute: Compute,
) -> pa.Table:
    """Hash the image files among the rows. Only new and changed ones are read."""
    is_file = pc.equal(table["reader"], "file")
    if not len(rows := table.filter(is_file)):
        return table
    # Shards use this order too, so a first build reads its caches sequentially.
    rows = rows.take(np.argsort(id_hashes(rows["id"].to_pylist())))
    paths = list(map(os.fsdecode, rows["file"].to_pylist()))

    def hash_new(
        examine: Examine, root: Location, new: Mapping[str, Stat]
    ) -> Iterator[dict[str, str]]:
        if not compute.has_workers:
            start_helper()  # they will be decoded next
        return examine_files(compute, examine, root, new)

    results = scan_changed_files(
        store,
        root,
        files,
        _digest,
        _is_readable,
        revision=REVISION + len(CORRECTIONS),
        wanted=paths,
        run=hash_new,
    )
    problems = {path: results[path][1:] for path in paths if not _is_readable(results[path])}
    digests = [
        digest_values(path_id(path)) if path in problems else options.key(results[path])
        for path in paths
    ]
    rows = with_column(rows, "image", pa.array(digests, pa.string()))
    rows = with_column(rows, "size", pa.array((files[path].size for path in paths), pa.int64()))
    rows = with_column(rows, "problem", pa.array(map(problems.get, paths), pa.string()))
    return pa.concat_tables([table.filter(pc.invert(is_file)), rows])


def _is_readable(result: str) -> bool:
    return not result.startswith(UNREADABLE)


def _digest(file: Location, stat: Stat) -> str:
    if stat.size > MAX_FILE_BYTES and suffix(file.name) not in VIDEO_SUFFIXES:
        return f"{UNREADABLE}the file is larger than 2 GiB"
    try:
        if stat.size < SMALL_FILE:
            return file_digest(file.read())
        with file.open() as stream:
            return file_digest(stream)
    except (OSError, AccessError) as error:
        return _problem(file, error)


def _problem(file: Location, error: Exception) -> str:
    if isinstance(error, FileNotFoundError) and os.path.islink(file.url):
        return f"{UNREADABLE}it is a link to something that does not exist"
    reason = (
        "access is denied" if isinstance(error, AccessError) else getattr(error, "strerror", None)
    )
    return f"{UNREADABLE}it cannot be opened: {reason or first_line(error)}"
