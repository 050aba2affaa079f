"""Read-only locations in a repository on the Hugging Face hub.

A location and those derived from it stay at the commit that was first read. A commit never changes,
so each folder is listed once. Call `locate` again to see a newer commit.
"""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import IO, Any, NoReturn, Self, cast
from urllib.parse import unquote

from fsspec.spec import AbstractBufferedFile

from latentry.errors import LatentryError, SpecError
from latentry.store.fs.location import HUB_IS_READ_ONLY
from latentry.store.fs.remote import Remote, T
from latentry.support.imports import import_extra
from latentry.support.messages import first_line
from latentry.support.process_state import restoring_settings

with restoring_settings():  # the client reads the variable as it is imported
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import_extra("huggingface_hub", "hf", "An hf:// URL")
    from huggingface_hub import HfApi, HfFileSystem, errors

_URL = re.compile(
    r"hf://(?!buckets/)(?:(dataset|model|space)s/)?+([^/@]+/[^/@]+)"
    r"(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?=/|$)"
)

# Without it, each of many threads would ask for the same listing.
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@lru_cache(8)
def _files_at(root: str) -> Any:
    """Return a file system for one commit, whose listings are freed with it."""
    return HfFileSystem(skip_instance_cache=True)


@dataclass
class _Revision:
    url: str
    kind: str
    repo: str
    name: str
    commit: str | None = None

    def root(self) -> str:
        """Return the commit's path in the client's file system."""
        with _lock, self.explaining_errors():
            if not self.commit:
                options: Any = {"revision": self.name, "expand": ["sha"], "timeout": 30}
                self.commit = HfApi().repo_info(self.repo, repo_type=self.kind, **options).sha
        return f"{self.kind}s/{self.repo}@{self.commit}".removeprefix("models/")

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Translate the client's errors. An `AccessError` would only reject one image."""
        log_in = "log in with hf auth login, or set HF_TOKEN"
        try:
            yield
        except errors.GatedRepoError:
            raise LatentryError(
                f"{self.url} is gated. Request access on its page on the hub, then {log_in}."
            ) from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise SpecError(
                f"The {self.kind} {self.repo} is not on the Hugging Face hub, or is private. Check "
                f"the name (a dataset's URL starts with hf://datasets/), or {log_in}."
            ) from None
        except errors.RevisionNotFoundError:
            raise SpecError(
                f"{self.repo} has no revision {self.name}. Name a branch, a tag or a commit."
            ) from None
        except errors.EntryNotFoundError as error:
            raise FileNotFoundError(first_line(error)) from None
        except Exception as error:  # the client lets its HTTP library's errors through
            if isinstance(error, FileNotFoundError) and not error.__cause__:  # only the path
                raise
            advice = {
                401: f"Check the token: {log_in}",
                403: "Check the token's permissions",
                429: f"That is the hub's rate limit. Wait, or for a higher one {log_in}",
            }.get(
                getattr(getattr(error, "response", None), "status_code", 0),
                "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE",
            )
            raise LatentryError(
                f"Cannot read {self.url} ({first_line(error)}). {advice}."
            ) from None


@dataclass(frozen=True)
class Hub(Remote):
    revision: _Revision = field(compare=False, kw_only=True)

    @classmethod
    def at(cls, url: str) -> Self:
        if not (match := _URL.match(url)):
            raise SpecError(
                f"{url} names no repository. Write hf://datasets/OWNER/REPO[@REVISION]/PATH, "
                "without datasets/ for a model."
            )
        kind, repo, name = match.groups()
        return cls(
            url, revision=_Revision(match[0], kind or "model", repo, unquote(name or "main"))
        )

    def __truediv__(self, name: str) -> Self:
        return replace(self, url=f"{self.url}/{name}".rstrip("/"))

    @property
    def parent(self) -> Self:
        return replace(self, url=self.url.rpartition("/")[0])

    def head(self, size: int = 1024) -> bytes:
        return self._read(start=0, end=size)

    def open(self) -> IO[bytes]:
        size = self._request(self._fs.info)["size"]
        return cast(IO[bytes], _File(self, self.url, block_size=1, size=size))

    def committed(self) -> Self | None:
        return self if self.is_dir() else None

    def _refuse(self, *_: Any) -> NoReturn:
        raise SpecError(f"Cannot change {self}. {HUB_IS_READ_ONLY}")

    write = create = adopt = rename = remove = commit = _refuse  # type: ignore[assignment]

    @property
    def _fs(self) -> Any:
        return _files_at(self.revision.root())

    @property
    def _path(self) -> str:
        if not self.url.startswith(self.revision.url):  # a parent of the repository
            raise FileNotFoundError(self.url)
        return self.revision.root() + self.url.removeprefix(self.revision.url)

    def _read(self, **span: int) -> bytes:
        self._request(self._fs.info)  # the client would list the folder too, but without the lock
        fs, path = self._fs, self._path
        with self.revision.explaining_errors():  # by default it reads 5 MB beyond each range
            return bytes(fs.cat_file(path, cache_type="none", **span))

    def _request(self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        path = self._path
        with _lock, self.revision.explaining_errors():
            return call(path, *arguments, **options)


class _File(AbstractBufferedFile):  # type: ignore[misc]
    """The client's own streams raise `OSError`, which readers take for a damaged file."""

    fs: Hub

    def _fetch_range(self, start: int, end: int) -> bytes:
        self.cache.blocksize = 4 << 20  # read ahead only from now on: many want only the head
        return self.fs._read(start=start, end=end)
