"""A path on a disk or in an object store, with the few atomic operations that Latentry needs."""

import io
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, Self, cast

from latentry.schemas.checkpoint import FileDigest
from latentry.support.digests import digest_bytes, digest_stream
from latentry.support.globs import Glob

REQUEST_COST_BYTES = 256 << 10  # one more request to an object store takes as long as this transfer
HUB_IS_READ_ONLY = "Latentry only reads hf:// URLs. Use a local folder, and then hf upload."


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

    def random_access(self, size: int) -> IO[bytes]:
        """Return a stream of a file of this size, which reads only what is asked for."""
        return cast(IO[bytes], _RandomAccess(self, size))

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
    def walk(self, hidden: bool = True, under: str = "") -> Iterator[tuple[str, Stat]]:
        """Yield the relative path and stat of every file in the folder, recursively.

        Names that start with a dot are skipped unless `hidden` is set. `under` limits it to one
        subfolder, such as `train/cat/`.
        """

    @abstractmethod
    def level(self, under: str = "") -> Iterator[tuple[str, Stat | None]]:
        """Like `walk` without hidden names, but yield a subfolder as `path/` and None."""

    @abstractmethod
    def open(self) -> IO[bytes]: ...

    @abstractmethod
    def read(self) -> bytes: ...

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
    def link(self, files: Mapping[str, Self]) -> Self:
        """Give this folder other folders' files without copying them, and return it with them.

        On a disk they are hard links. In an object store they are references, which only the
        result knows of, until a `commit` of files from it records them.
        """

    @abstractmethod
    def commit(self, files: Mapping[str, Self | bytes]) -> bool:
        """Atomically create this folder with these files. Return False if it already exists.

        A file that a sibling of this folder has committed is linked, not copied.
        """

    def references(self) -> set[str]:
        """Return the URLs of the files elsewhere that this folder cannot do without."""
        return set()

    @abstractmethod
    def discard(self) -> None:
        """Undo a commit atomically. An object store keeps the files, which others may link to."""

    def flush(self) -> None:  # noqa: B027
        """Call fsync now, so that `commit` is faster."""

    def uncommitted(self) -> list[Self]:
        """Return what killed or losing attempts at `commit` left in this folder."""
        return []

    @abstractmethod
    def committed(self) -> Self | None:
        """Return the folder that holds the committed files, or None if there was no commit."""


class _RandomAccess(io.RawIOBase):
    """A seekable stream that keeps nothing open, so it needs no closing and survives a fork."""

    def __init__(self, file: Location, size: int) -> None:
        self._file, self._size, self._position = file, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        self._file.read_ranges([self._position], [count], memoryview(buffer)[:count])
        self._position += count
        return count


def file_digest(content: Location | bytes) -> FileDigest:
    if isinstance(content, bytes):
        return FileDigest(size=len(content), digest=digest_bytes(content))
    return FileDigest(size=content.size(), digest=content.digest())


def matching(pattern: Location) -> list[str]:
    """Return the names in the parent folder that match the last component, such as `train-*`."""
    return list(filter(Glob(pattern.name).match, pattern.parent.names()))
