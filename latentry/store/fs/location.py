"""A path on a disk or in an object store, with the few atomic operations that Latentry needs."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Self

from latentry.schemas.checkpoint import FileDigest
from latentry.support.digests import digest_bytes, digest_stream
from latentry.support.globs import Glob

REQUEST_COST_BYTES = 256 << 10  # one more request to an object store takes as long as this transfer


class Stat(NamedTuple):
    size: int
    stamp: str | None  # changes whenever the content does; None if that is not guaranteed


@dataclass(frozen=True)
class Location(ABC):
    url: str

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.url.rpartition("/")[0] or "/")

    def digest(self) -> str:
        with self.open() as stream:
            return digest_stream(stream)

    def is_file(self) -> bool:
        return self.stat() is not None

    def size(self) -> int:
        """Return the size of the file, or the total size of the folder."""
        stat = self.stat()
        return stat.size if stat else sum(file.size for _, file in self.walk())

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def head(self, size: int = 1024) -> bytes:
        """Return the first bytes, to recognise the file's format."""
        with self.open() as stream:
            return stream.read(size)

    def write(self, data: bytes) -> None:
        """Replace the file atomically."""
        with self.scratch() as path:
            path.write_bytes(data)
            self.adopt(path)

    def copy_from(self, source: "Location") -> None:
        with self.scratch() as path:
            with source.open() as original, path.open("wb") as copy:
                shutil.copyfileobj(original, copy, 1 << 22)
            self.adopt(path)

    @abstractmethod
    def stat(self) -> Stat | None:
        """Return the file's size and stamp, or None if this is not a file."""

    @abstractmethod
    def is_dir(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """Return the sorted names in the folder. A missing folder is empty."""

    @abstractmethod
    def walk(self, hidden: bool = True) -> Iterator[tuple[str, Stat]]:
        """Yield the relative path and stat of every file in the folder, recursively.

        Names that start with a dot are skipped unless `hidden` is set.
        """

    @abstractmethod
    def open(self) -> IO[bytes]: ...

    @abstractmethod
    def read_ranges(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> None:
        """Read byte ranges consecutively into `into`. Raise EOFError if the file is too short."""

    @abstractmethod
    def local(self) -> AbstractContextManager[Path]:
        """Provide the file or folder as a local path, for libraries that need one."""

    @abstractmethod
    def scratch(self) -> AbstractContextManager[Path]:
        """Provide a temporary local path that `adopt` can take over cheaply."""

    @abstractmethod
    def adopt(self, path: Path) -> None:
        """Atomically replace this file with a finished local file."""

    @abstractmethod
    def create(self, data: bytes) -> bool:
        """Atomically write the file unless it exists, and return whether it was written."""

    @abstractmethod
    def rename(self, target: Self) -> None: ...

    @abstractmethod
    def remove(self) -> None:
        """Delete the file or folder, if it exists."""

    @abstractmethod
    def commit(self, files: Mapping[str, Self | bytes]) -> bool:
        """Atomically create this folder with these files. Return False if it already exists."""

    @abstractmethod
    def discard(self) -> None:
        """Delete a committed folder, so that readers never see it partly deleted."""

    def flush(self) -> None:  # noqa: B027
        """Call fsync now, so that `commit` is faster."""

    def uncommitted(self) -> list[Self]:
        """Return what killed or losing attempts at `commit` left in this folder."""
        return []

    @abstractmethod
    def committed(self) -> Self | None:
        """Return the folder that holds the committed files, or None if there was no commit."""


def file_digest(content: Location | bytes) -> FileDigest:
    if isinstance(content, bytes):
        return FileDigest(size=len(content), digest=digest_bytes(content))
    return FileDigest(size=content.size(), digest=content.digest())


def matching(pattern: Location) -> list[str]:
    """Return the names in the parent folder that match the last component, such as `train-*`."""
    return list(filter(Glob(pattern.name).match, pattern.parent.names()))
