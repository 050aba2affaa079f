"""Scan the image files in a folder."""

import os
import posixpath

import numpy as np

from latentry.images.sniff import HEAD_BYTES, image_format
from latentry.sources.entries import Scan, entries, path_id
from latentry.store.fs import Location, Stat
from latentry.store.layout import Store
from latentry.store.stamps import scan_changed_files
from latentry.support.digests import Hasher, digest_values, id_hashes
from latentry.support.limits import MAX_FILE_BYTES
from latentry.support.messages import counted, first_line, some

IMAGE_SUFFIXES = frozenset({
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp",
    ".tif", ".tiff", ".avif", ".avifs", ".heic", ".heif",
})  # fmt: skip
REVISION = 1  # increment it when a fix changes which files count as images

_SYSTEM_NAMES = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r"}
    | {"lost+found", "system volume information"}
)
_METADATA_NAMES = {f"metadata.{ext}" for ext in ("csv", "tsv", "jsonl", "ndjson", "parquet")}
_NOT_IMAGE = "-"
_UNREADABLE = "!"


def is_hidden(path: str) -> bool:
    """Return whether any part of the path is a hidden or system file or folder."""
    return any(
        (part.startswith(".") and part not in (".", "..")) or part in _SYSTEM_NAMES
        for part in path.lower().split("/")
    )


def suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def is_metadata_file(path: str) -> bool:
    return path.lower().rpartition("/")[2] in _METADATA_NAMES


def ignored_files_warning(paths: list[str]) -> list[str]:
    return [f"Ignored {counted(len(paths), 'other file')}: {some(paths)}."] if paths else []


def is_image(path: str, head: bytes) -> bool:
    """Return whether the file has an image's suffix or an image's first bytes.

    The suffix is enough, so that a damaged image is reported as rejected instead of being ignored.
    """
    return suffix(path) in IMAGE_SUFFIXES or image_format(head) is not None


def scan_files(store: Store, root: Location, files: dict[str, Stat]) -> tuple[Scan, list[str]]:
    """Return a scan of the images among the files, and the paths of the other files."""
    results = scan_changed_files(
        store, root, files, _examine, lambda result: result[0] != _UNREADABLE, revision=REVISION
    )
    paths = [path for path in files if results[path] != _NOT_IMAGE]
    # Shards use this order too, so a first build reads its caches sequentially.
    paths = [paths[row] for row in np.argsort(id_hashes(map(path_id, paths)))]
    problems = {path: results[path][1:] for path in paths if results[path][0] == _UNREADABLE}
    columns = {
        "id": list(map(path_id, paths)),
        "image": [digest_values(path_id(p)) if p in problems else results[p] for p in paths],
        "problem": list(map(problems.get, paths)),
        "file": list(map(os.fsencode, paths)),
        "reader": ["file"] * len(paths),
    }
    return Scan(entries(columns)), [path for path in files if results[path] == _NOT_IMAGE]


def _examine(file: Location, stat: Stat) -> str:
    """Return the file's digest, or _NOT_IMAGE, or _UNREADABLE followed by the reason."""
    named_as_image = suffix(file.name) in IMAGE_SUFFIXES
    if stat.size > MAX_FILE_BYTES:
        return f"{_UNREADABLE}the file is larger than 2 GiB" if named_as_image else _NOT_IMAGE
    try:
        with file.open() as stream:
            if not is_image(file.name, data := stream.read(HEAD_BYTES)):
                return _NOT_IMAGE
            hasher = Hasher()
            while data:
                hasher.update(data)
                data = stream.read(1 << 22)
            return hasher.digest()
    except OSError as error:  # whatever its name, it may be an image or a folder of them
        if isinstance(error, FileNotFoundError) and os.path.islink(file.url):
            return f"{_UNREADABLE}it is a link to {os.readlink(file.url)}, which does not exist"
        return f"{_UNREADABLE}it cannot be opened: {error.strerror or first_line(error)}"
