"""Cache whole files by key. An entry that is damaged, or has another format version, is a miss."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from latentry.schemas.formats import current_version
from latentry.store.documents import parse_table, table_bytes
from latentry.store.fs import Location, locate
from latentry.store.fs.disk import FINEST_TICK_NS
from latentry.support.digests import digest_bytes, digest_values


@dataclass(frozen=True)
class CachedFile:
    """One entry: a line with the format version and the content's digest, and then the content."""

    location: Location

    @classmethod
    def of(cls, folder: Location, *key: object) -> "CachedFile":
        return cls(folder / f"{digest_values(*key)}.cached")

    def get(self) -> bytes | None:
        with suppress(FileNotFoundError):
            header, end, data = self.location.read().partition(b"\n")
            return data if header + end == _header(data) else None
        return None

    def put(self, data: bytes) -> None:
        with self.location.scratch() as path:
            with path.open("wb") as stream:
                stream.writelines([_header(data), data])
            self.location.adopt(path)

    def get_or_create(self, create: Callable[[], bytes]) -> bytes:
        if (data := self.get()) is None:
            self.put(data := create())
        return data

    def get_table(self) -> pa.Table | None:
        return parse_table("cache", data, self.location) if (data := self.get()) else None

    def put_table(self, table: pa.Table, **metadata: str) -> None:
        self.put(table_bytes("cache", table, **metadata))

    def get_or_create_large(self, write: Callable[[Path], None]) -> Location:
        """Return a file that is read in place. The entry itself has the file's digest and stamp."""
        file = self.location.parent / f"{self.location.name}.data"
        digest, _, stamp = (self.get() or b"").decode().partition(" ")
        if (stat := file.stat()) and stat.stamp == stamp:
            return file
        if not (stat and file.digest() == digest):
            with file.scratch() as path:
                write(path)
                digest = locate(path).digest()
                file.adopt(path)
            time.sleep(FINEST_TICK_NS / 1e9)  # a file has no stamp until the clock has moved on
            stat = file.stat()
        self.put(f"{digest} {stat and stat.stamp}".encode())
        return file


def _header(data: bytes) -> bytes:
    return f"latentry cache {current_version('cache')} {digest_bytes(data)}\n".encode()
