"""Locations on a local or mounted disk."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self
from uuid import uuid4

from latentry.store.fs.location import Location, Stat

UNFINISHED = ".unfinished-"
FINEST_TICK_NS = 20_000_000


class Disk(Location):
    @property
    def path(self) -> Path:
        return Path(self.url)

    def stat(self) -> Stat | None:
        try:
            status = os.stat(self.url)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return _stat(status) if stat.S_ISREG(status.st_mode) else None

    def is_dir(self) -> bool:
        return os.path.isdir(self.url)

    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.url))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def walk(self, hidden: bool = True, under: str = "") -> Iterator[tuple[str, Stat]]:
        if self.is_dir():
            for path, found in self.level(under, hidden):
                yield from [(path, found)] if found else self.walk(hidden, path)

    def level(self, under: str = "", hidden: bool = False) -> Iterator[tuple[str, Stat | None]]:
        """List one folder, following symlinks but not loops of them.

        A broken link, and anything that cannot be examined, is yielded as an empty file.
        """
        folder = self.path / under
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            if any(map(folder.samefile, folder.parents[: under.count("/")])):  # a symlink loop
                return
        except FileNotFoundError:  # another process removed it just now
            return
        except OSError:  # yield the folder itself, so that reading it reports the error
            if not under:
                raise
            yield under.removesuffix("/"), Stat(0, None)
            return
        for entry in entries:
            if entry.name.startswith(".") and not hidden:
                continue
            try:
                status = entry.stat()
            except OSError as error:
                if not isinstance(error, FileNotFoundError) or os.path.islink(entry.path):
                    yield under + entry.name, Stat(0, None)
                continue
            if stat.S_ISDIR(status.st_mode):
                yield f"{under}{entry.name}/", None
            elif stat.S_ISREG(status.st_mode):
                yield under + entry.name, _stat(status)

    def open(self) -> IO[bytes]:
        return open(self.url, "rb")

    def read(self) -> bytes:
        with open(self.url, "rb", buffering=0) as file:  # a buffer doubles the time of a small file
            return file.readall()

    def read_ranges(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> None:
        with open(self.url, "rb", buffering=0) as file:
            for start, size in zip(starts, sizes, strict=True):
                file.seek(start)
                while size:
                    if not (count := file.readinto(into[:size])):
                        raise EOFError
                    into, size = into[count:], size - count

    @contextmanager
    def local(self) -> Iterator[Path]:
        yield self.path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # TFDS reads any folder named like a version, so unfinished work needs another name.
        scratch = self.parent / f"{UNFINISHED}{uuid4().hex}"
        try:
            yield scratch.path
        finally:
            scratch.remove()

    def adopt(self, path: Path) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(path, self.url)

    def create(self, data: bytes) -> bool:
        with self.scratch() as path:
            path.write_bytes(data)
            _sync(path)
            try:
                _link_or_copy(path, self.path)
            except FileExistsError:
                return False
        return True

    def rename(self, target: Self) -> None:
        target.adopt(self.path)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            if self.is_dir() and not self.path.is_symlink():
                shutil.rmtree(self.url)
            else:
                os.unlink(self.url)

    def link(self, files: Mapping[str, Self]) -> Self:
        self.path.mkdir(parents=True, exist_ok=True)
        for name, file in files.items():
            _link_or_copy(file.path, self.path / name)
        return self

    def commit(self, files: Mapping[str, Self | bytes]) -> bool:
        with self.scratch() as staged:
            for name, content in files.items():
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, bytes):
                    (staged / name).write_bytes(content)
                else:
                    _link_or_copy(content.path, staged / name)
                _sync(staged / name)
            _sync(staged)
            try:
                os.rename(staged, self.url)
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    return False
                raise
        _sync(self.path.parent)
        return True

    def flush(self) -> None:
        _sync(self.path)

    def discard(self) -> None:
        with self.scratch() as renamed, suppress(FileNotFoundError):
            os.rename(self.url, renamed)

    def committed(self) -> Self | None:
        return self if self.is_dir() else None


def _stat(status: os.stat_result) -> Stat:
    # ctime reveals edits that restore mtime. But a second edit within the same clock tick would
    # not change it, so a file that was just changed gets no stamp.
    tick = 2_000_000_000 if status.st_ctime_ns % 10**9 == 0 else FINEST_TICK_NS
    if time.time_ns() - status.st_ctime_ns < tick:
        return Stat(status.st_size, None)
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    return Stat(status.st_size, stamp)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK):
            raise
        with source.open("rb") as original, target.open("xb") as copy:
            shutil.copyfileobj(original, copy, 1 << 22)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
