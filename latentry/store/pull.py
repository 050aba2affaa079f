"""A verified local copy of a release, which picks up where an earlier attempt stopped."""

import os
import shutil
from pathlib import Path

from filelock import FileLock

from latentry.errors import DamagedError, SpecError
from latentry.schemas.checkpoint import FileDigest
from latentry.store.fs import Disk, Location, locate, user_cache
from latentry.store.releases import METADATA, Release, read_metadata
from latentry.store.verification import expected_files
from latentry.support.digests import digest_values
from latentry.support.progress import Advance, bar
from latentry.support.threads import thread_map

CHUNK_BYTES = 16 << 20


def pull(release: Release, target: Path) -> Release:
    """The copy grows beside `target`, and takes its name only when it is whole."""
    target = Path(os.path.abspath(target))
    staged = target.with_name(f".{target.name}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):  # all ranks of a job pull at once
        if target.is_file() or locate(target).names():
            if (
                not (target / METADATA).is_file()
                or read_metadata(locate(target)) != release.metadata
            ):
                raise SpecError(f"{target} holds something else. Give a new or empty folder.")
            staged = target  # only what is damaged is fetched
        staged.mkdir(exist_ok=True)
        files = expected_files(release)
        for stale in (
            {each.name for each in staged.iterdir()} - files.keys() if staged != target else ()
        ):
            locate(staged / stale).remove()
        with bar("Pulling", release.metadata.size) as advance:
            list(
                thread_map(
                    lambda n: _fetch(release.directory / n, staged / n, files[n], advance), files, 4
                )
            )
        locate(staged / METADATA).write((release.directory / METADATA).read())
        if staged != target:
            _move(staged, target)
    return Release(locate(target), release.metadata)


def on_disk(release: Release) -> Release:
    """TensorFlow cannot read s3://, so a remote release goes through the user's cache."""
    if isinstance(release.directory, Disk):
        return release
    name = f"{release.metadata.ref}-{digest_values(release.directory.url)[:12]}"
    copy = user_cache() / "releases" / name
    return Release(locate(copy), release.metadata) if copy.is_dir() else pull(release, copy)


def _move(staged: Path, target: Path) -> None:
    if not target.is_dir():
        staged.rename(target)
        return
    # It may be someone's working directory, or a mount point, so it must stay the same folder.
    for file in sorted(staged.iterdir(), key=lambda each: each.name == METADATA):
        shutil.move(file, target)
    staged.rmdir()


def _fetch(source: Location, path: Path, expected: FileDigest, advance: Advance) -> None:
    for resumes in (True, False):
        with path.open("ab" if resumes else "wb") as file:
            advance(file.tell())
            for start in range(file.tell(), expected.size, CHUNK_BYTES):
                chunk = memoryview(bytearray(min(CHUNK_BYTES, expected.size - start)))
                try:
                    source.read_ranges([start], [len(chunk)], chunk)
                except (FileNotFoundError, EOFError):
                    raise DamagedError(f"{source} is missing or cut short.") from None
                advance(file.write(chunk))
        if locate(path).digest() == expected.digest:
            return
    path.unlink()
    raise DamagedError(f"{source} does not match its digest. The release is damaged at its source.")
