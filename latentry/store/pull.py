"""Make a verified local copy of a release, resuming any earlier attempt."""

import os
import shutil
from pathlib import Path

from filelock import FileLock

from latentry.errors import DamagedError, SpecError
from latentry.schemas.checkpoint import FileDigest
from latentry.store.fs import Location, locate
from latentry.store.fs.location import HUB_IS_READ_ONLY
from latentry.store.releases import METADATA, Release, read_metadata
from latentry.store.verification import expected_files
from latentry.support.progress import Advance, bar
from latentry.support.threads import thread_map

CHUNK_BYTES = 16 << 20


def pull(release: Release, target: Path) -> Release:
    """Copy a release to `target`, or repair the copy that is already there.

    A new copy is staged next to `target`, and moved there only when it is complete.
    """
    if target.parts[:1] == ("hf:",):  # what `Path` makes of the URL
        raise SpecError(f"Cannot pull to the hub. {HUB_IS_READ_ONLY}")
    target = Path(os.path.abspath(target))
    staged = target.with_name(f".{target.name}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):  # all ranks of a job pull at once
        if target.is_file() or locate(target).names():
            is_release = (target / METADATA).is_file()
            if not is_release or read_metadata(locate(target)) != release.metadata:
                raise SpecError(f"{target} already contains other data. Use a new or empty folder.")
            staged = target  # repair in place: only damaged files are fetched
        staged.mkdir(exist_ok=True)
        files = expected_files(release)
        if staged != target:
            for stale in set(os.listdir(staged)) - files.keys():
                locate(staged / stale).remove()
        downloads = [(release.directory / name, staged / name, files[name]) for name in files]
        with bar("Pulling", release.metadata.size) as advance:
            list(thread_map(lambda download: _fetch(*download, advance), downloads, 4))
        locate(staged / METADATA).write((release.directory / METADATA).read())
        if staged != target:
            _move(staged, target)
    return Release(locate(target), release.metadata)


def _move(staged: Path, target: Path) -> None:
    if not target.is_dir():
        staged.rename(target)
        return
    # Keep the existing folder, because it may be a working directory or a mount point.
    for file in sorted(staged.iterdir(), key=lambda path: path.name == METADATA):
        shutil.move(file, target)
    staged.rmdir()


def _fetch(source: Location, path: Path, expected: FileDigest, advance: Advance) -> None:
    """Download a file, resuming a partial one. Start again once if the digest is wrong."""
    for resume in (True, False):
        with path.open("ab" if resume else "wb") as file:
            advance(file.tell())
            for start in range(file.tell(), expected.size, CHUNK_BYTES):
                chunk = memoryview(bytearray(min(CHUNK_BYTES, expected.size - start)))
                try:
                    source.read_ranges([start], [len(chunk)], chunk)
                except (FileNotFoundError, EOFError):
                    raise DamagedError(f"{source} is missing or truncated.") from None
                advance(file.write(chunk))
        if locate(path).digest() == expected.digest:
            return
    path.unlink()
    raise DamagedError(f"{source} does not match its digest. The release is damaged at its source.")
