"""A path on a disk or in an object store, with the few atomic operations that Latentry needs."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, NamedTuple, Self

from latentry.schemas.checkpoint import FileDigest
from latentry.support.digests import digest_bytes, digest_stream


class Stat(NamedTuple):
    size: int
    stamp: str | None  # changes whenever the content does; None where that cannot be promised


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
        """Of the file, or of everything in the folder."""
        stat = self.stat()
        return stat.size if stat else sum(each.size for _, each in self.walk())

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def head(self, size: int = 1024) -> bytes:
        """Return the first bytes, to recognise the file's format."""
        with self.open() as stream:
            return stream.read(size)

    def write(self, data: bytes) -> None:
        """Replaces the file in one step."""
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
        """None where there is no file."""

    @abstractmethod
    def is_dir(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """What the folder holds, sorted. A missing folder is empty."""

    @abstractmethod
    def walk(self, hidden: bool = True) -> Iterator[tuple[str, Stat]]:
        """Every file below, by its relative path. Names that start with a dot are optional."""

    @abstractmethod
    def open(self) -> IO[bytes]: ...

    @abstractmethod
    def read_ranges(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> None:
        """Fills `into` with the ranges, end to end. Raises `EOFError` if the file is too short."""

    @abstractmethod
    def local(self) -> AbstractContextManager[Path]:
        """The file or folder on this machine, for libraries that read nothing else."""

    @abstractmethod
    def scratch(self) -> AbstractContextManager[Path]:
        """A local path to write to, which `adopt` can take cheaply. Deleted afterwards."""

    @abstractmethod
    def adopt(self, path: Path) -> None:
        """Makes a finished local file this file, in one step."""

    @abstractmethod
    def create(self, data: bytes) -> bool:
        """Writes the file unless it exists, in one step."""

    @abstractmethod
    def rename(self, target: Self) -> None: ...

    @abstractmethod
    def remove(self) -> None:
        """Deletes the file or the folder, if it is there."""

    @abstractmethod
    def commit(self, files: Mapping[str, Self | bytes]) -> bool:
        """Makes this a folder of these files, whole or not at all, unless it already is one."""

    @abstractmethod
    def discard(self) -> None:
        """Undoes `commit`. The folder is whole until it is gone."""

    def flush(self) -> None:  # noqa: B027
        """Does early the waiting for the disk that `commit` would do."""

    def uncommitted(self) -> list[Self]:
        """What attempts at `commit` that were killed, or lost a race, left inside."""
        return []

    @abstractmethod
    def committed(self) -> Self | None:
        """Where the files of `commit` are, if it has happened."""


def file_digest(content: Location | bytes) -> FileDigest:
    if isinstance(content, bytes):
        return FileDigest(size=len(content), digest=digest_bytes(content))
    return FileDigest(size=content.size(), digest=content.digest())


def matching(pattern: Location) -> list[str]:
    """The names in its folder that its last part matches, such as `train-*`."""
    return [name for name in pattern.parent.names() if fnmatchcase(name, pattern.name)]
