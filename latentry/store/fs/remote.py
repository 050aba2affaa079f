"""Locations in an object store, through fsspec. Only S3 is tested.

An object store cannot rename a folder. So `commit` uploads the files under a unique prefix, then
writes a small manifest that names the prefix, using a put that fails if a manifest exists. The
manifest also lists the files that are shared with earlier commits, which stay where they are.
"""

import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from random import SystemRandom
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple, Self, TypeVar
from uuid import uuid4

import fsspec

from latentry.errors import AccessError, DamagedError, LatentryError, SpecError
from latentry.schemas.formats import current_version, migrate
from latentry.store.documents import stored_fields
from latentry.store.fs.disk import Disk
from latentry.store.fs.location import REQUEST_COST_BYTES, Location, Stat
from latentry.support.imports import import_extra
from latentry.support.messages import first_line
from latentry.support.threads import shared_pool, thread_map

T = TypeVar("T")

COMMIT = "commit.json"

_LINK = re.compile(r"[0-9][0-9.]*/[0-9a-f]{32}/\w[^/]*")  # VERSION/PREFIX/NAME
_S3_RETRIES = {"mode": "standard", "total_max_attempts": 6}  # for botocore, which backs off
_CONCURRENT_REQUESTS = 16
_CONCURRENT_READS = 64
_CONFLICT_ATTEMPTS = 8
_MERGED_BYTES = 8 << 20
_RERAISED = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, EOFError)


@lru_cache
def _filesystem(protocol: str) -> Any:
    options = {}
    if protocol == "s3":
        import_extra("s3fs", "s3", "An s3:// URL")
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        defaults = {"retries": _S3_RETRIES, "max_pool_connections": _CONCURRENT_READS}
        options["config_kwargs"] = defaults | configured
    try:  # a listing cache would hide what other processes have written
        return fsspec.filesystem(protocol, use_listings_cache=False, **options)
    except (ImportError, ValueError) as error:
        raise SpecError(f"{protocol}:// URLs cannot be used here: {first_line(error)}") from None


# A client cannot be used after a fork, such as that of a DataLoader's worker.
os.register_at_fork(after_in_child=_filesystem.cache_clear)


@dataclass(frozen=True)
class Remote(Location):
    links: Mapping[str, str] = field(default_factory=dict, compare=False)  # URLs, by file name

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.links[name]) if name in self.links else super().__truediv__(name)

    @property
    def _fs(self) -> Any:
        return _filesystem(self.url.partition("://")[0])

    def stat(self) -> Stat | None:
        with suppress(FileNotFoundError):
            if (info := self._request(self._fs.info))["type"] == "file":
                return _stat(info)
        return None

    def is_dir(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._request(self._fs.info)["type"] == "directory")
        return False

    def names(self) -> list[str]:
        with suppress(FileNotFoundError):
            paths = self._request(self._fs.ls, detail=False)
            return sorted({name.rstrip("/") for name in map(self._relative, paths)} - {""})
        return []

    def walk(self, hidden: bool = True, under: str = "") -> Iterator[tuple[str, Stat]]:
        folder = self / under.removesuffix("/") if under else self
        for path, info in sorted(folder._request(self._fs.find, detail=True).items()):
            name = folder._relative(path)
            if name and not name.endswith("/") and (hidden or "/." not in f"/{name}"):
                yield under + name, _stat(info)

    def level(self, under: str = "") -> Iterator[tuple[str, Stat | None]]:
        folder = self / under.removesuffix("/") if under else self
        with suppress(FileNotFoundError):
            for info in folder._request(self._fs.ls, detail=True):
                if (name := folder._relative(info["name"]).rstrip("/")) and name[0] != ".":
                    is_file = info["type"] == "file"
                    yield (under + name, _stat(info)) if is_file else (f"{under}{name}/", None)

    def open(self) -> IO[bytes]:
        stream: IO[bytes] = self._request(self._fs.open, "rb", block_size=4 << 20)
        return stream

    def read(self) -> bytes:
        return self._read()

    def read_ranges(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> None:
        def fetch(ranges: list[_Range]) -> None:
            first, end = ranges[0].start, ranges[-1].end
            data = memoryview(self._read(start=first, end=end))
            if len(data) != end - first:
                raise EOFError
            for byte_range in ranges:
                byte_range.into[:] = data[byte_range.start - first : byte_range.end - first]

        list(shared_pool("requests", _CONCURRENT_READS).map(fetch, _requests(starts, sizes, into)))

    @contextmanager
    def local(self) -> Iterator[Path]:
        with TemporaryDirectory() as folder:
            for name, _ in self.walk(hidden=False):  # this also skips ".."
                (Disk(folder) / name).copy_from(self / name)
            yield Path(folder)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        # Avoid s3fs's open("wb"), which commits a partial object after an exception.
        with TemporaryDirectory() as folder:
            yield Path(folder, "scratch")

    def adopt(self, path: Path) -> None:
        self._request(lambda url: self._fs.put_file(str(path), url))

    def write(self, data: bytes) -> None:
        self._request(self._fs.pipe_file, data)

    def create(self, data: bytes) -> bool:
        for attempt in range(_CONFLICT_ATTEMPTS):
            try:
                self._request(self._fs.pipe_file, data, mode="create")
                return True
            except FileExistsError:
                with suppress(FileNotFoundError):  # S3 refuses racing puts, and neither may win
                    return self.read() == data  # our own write may have succeeded before a retry
            time.sleep(SystemRandom().uniform(0, 0.05 * 2**attempt))
        raise LatentryError(f"Other writers keep {self} from being created. Run again.")

    def rename(self, target: Self) -> None:
        self._request(self._fs.cp_file, target.url)
        self.remove()

    def remove(self) -> None:
        def delete(file: Self) -> None:
            with suppress(FileNotFoundError):
                file._request(self._fs.rm_file)

        files = [type(self)(self.url) / name for name, _ in self.walk()] or [self]  # not links
        list(thread_map(delete, files, _CONCURRENT_REQUESTS))

    def link(self, files: Mapping[str, Self]) -> Self:
        return type(self)(self.url, {name: file.url for name, file in files.items()})

    def references(self) -> set[str]:
        return set(self.links.values())

    def commit(self, files: Mapping[str, Self | bytes]) -> bool:
        prefix, siblings = self / uuid4().hex, f"{self.parent.url}/"
        links = {
            name: file.url.removeprefix(siblings)
            for name, file in files.items()
            if not isinstance(file, bytes) and file.url.startswith(siblings)
        }

        def upload(name: str) -> None:
            if isinstance(content := files[name], bytes):
                (prefix / name).write(content)
            else:  # a server-side copy
                content._request(self._fs.cp_file, (prefix / name).url)

        list(thread_map(upload, files.keys() - links, _CONCURRENT_REQUESTS))
        manifest = {
            "format_version": current_version("commit"),
            "prefix": prefix.name,
            "links": links,
        }
        if not (won := (self / COMMIT).create(json.dumps(manifest).encode())):
            prefix.remove()
        return won

    def committed(self) -> Self | None:
        try:
            fields = stored_fields("commit", (self / COMMIT).read(), self / COMMIT)
        except FileNotFoundError:
            return None
        fields = migrate("commit", fields["format_version"], fields)
        prefix, links = fields.get("prefix"), fields.get("links", {})
        if not (isinstance(prefix, str) and prefix.isalnum()):
            raise DamagedError(f"{self / COMMIT} is damaged: it has no valid prefix.")
        if not (isinstance(links, dict) and all(_LINK.fullmatch(str(to)) for to in links.values())):
            raise DamagedError(f"{self / COMMIT} is damaged: it has an invalid link.")
        return (self / prefix).link({name: self.parent / path for name, path in links.items()})

    def uncommitted(self) -> list[Self]:
        kept = self.committed()
        return [self / name for name in self.names() if name != COMMIT and self / name != kept]

    def discard(self) -> None:
        (self / COMMIT).remove()

    @property
    def _path(self) -> str:
        """What the file system's listings call it."""
        return self.url.partition("://")[2].strip("/")

    def _relative(self, path: str) -> str:
        return path.lstrip("/")[len(self._path) + 1 :]

    def _read(self, **span: int) -> bytes:
        return bytes(self._request(self._fs.cat_file, **span))

    def _request(self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Make one call on this URL and translate its errors. The client library retries."""
        try:
            return call(self.url, *arguments, **options)
        except _RERAISED:
            raise
        except Exception as error:  # each file system has its own error types
            cause = f"{type(error).__name__}: {first_line(error)}"
            if "range is not satisfiable" in cause.lower():
                raise EOFError from None
            if _status(error) in (409, 412):  # s3fs recognises only Amazon's wording of this error
                raise FileExistsError(self.url) from None
            if isinstance(error, PermissionError):
                needs = "Listing a folder needs s3:ListBucket, and reading a file s3:GetObject."
                advice = needs if self.url.startswith("s3:") else "Check the permissions."
                raise AccessError(
                    f"Access to {self} is denied ({cause}). Check the credentials. {advice}"
                ) from None
            raise LatentryError(
                f"Cannot reach {self} ({cause}). Check the URL and the credentials."
            ) from None


class _Range(NamedTuple):
    start: int
    end: int
    into: memoryview


def _requests(starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> list[list[_Range]]:
    """Group ranges that are close enough for one request to be cheaper than two."""
    groups: list[list[_Range]] = []
    for start, size in zip(starts, sizes, strict=True):
        is_near = groups and 0 <= start - groups[-1][-1].end <= REQUEST_COST_BYTES
        if not (is_near and start + size - groups[-1][0].start <= _MERGED_BYTES):
            groups.append([])
        groups[-1].append(_Range(start, start + size, into[:size]))
        into = into[size:]
    return groups


def _status(error: Exception) -> object:
    response = getattr(error.__cause__, "response", None)
    return isinstance(response, dict) and response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _stat(info: dict[str, Any]) -> Stat:
    tag = info.get("ETag") or info.get("etag") or info.get("generation") or info.get("blob_id")
    return Stat(info["size"], f"{info['size']}:{tag}" if tag else None)
