"""The store and its folders. docs/reference/formats.md describes their contents."""

import os
from dataclasses import dataclass
from functools import cache
from uuid import uuid4

from latentry.errors import SpecError
from latentry.schemas.base import Stored
from latentry.schemas.checkpoint import Checkpoint, ExternalCheckpoint, QuantizedModel
from latentry.store.checkpoints import Checkpoints
from latentry.store.documents import parse_stored
from latentry.store.fs import Location, is_url, locate
from latentry.store.fs.disk import UNFINISHED
from latentry.store.fs.location import HUB_IS_READ_ONLY
from latentry.store.releases import Releases

MARKER = "latentry-store.json"
FOLDERS = (
    *("releases", "checkpoints", "retractions", "removals", "specs", "outputs"),
    *("reports", "scans", "builtin", "dagster", "indexes", "cache", "work", "leases"),
    *("external_checkpoints", "quantized", "pins"),
)


class _Folder:
    """A folder of the store, named after the attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, store: "Store", owner: type) -> Location:
        return store.root / self._name


@dataclass(frozen=True)
class Store:
    root: Location
    fills_caches: bool = True  # false for a reader, which may not be allowed to write

    work, indexes, pins = _Folder(), _Folder(), _Folder()
    inputs, specs, outputs, leases = _Folder(), _Folder(), _Folder(), _Folder()

    @classmethod
    def at(cls, url: str | os.PathLike[str]) -> "Store":
        if os.fspath(url).startswith("hf://"):
            raise SpecError(
                f"{url} cannot be a store. {HUB_IS_READ_ONLY} To read a release there, pass its "
                "folder's URL in place of its name."
            )
        return cls(locate(url))

    def prepare(self) -> None:
        """Check that the store is usable, and create its marker file. Call this before writing."""
        marker = self.root / MARKER
        if is_url(self.root.url):
            _check_conditional_puts(self.root)
        if marker.is_file():
            parse_stored(Stored, marker.read(), marker)
        elif self.root.is_file():
            raise SpecError(f"The store {self.root} is a file. Use a folder as the store.")
        else:
            marker.create(Stored().model_dump_json().encode())

    def require_marker(self) -> None:
        """Like `prepare`, but raise SpecError if the folder is not already a store."""
        if not (self.root / MARKER).is_file():
            raise SpecError(f"{self.root} is not a Latentry store (no {MARKER}). Check the path.")
        self.prepare()

    def relative(self, location: Location) -> str:
        return location.url.removeprefix(f"{self.root.url}/")

    def releases(self, name: str) -> Releases:
        return Releases(self.root, name)

    def set_names(self) -> list[str]:
        return [name for name in (self.root / "releases").names() if self.releases(name).versions()]

    def retractions(self, *digests: str) -> int:
        """Count the retracted releases, across all sets, with rows from any of these caches."""
        return sum(
            not {retraction.key, *retraction.cache_digests}.isdisjoint(digests)
            for name in (self.root / "retractions").names()
            for retraction in self.releases(name).retracted().values()
        )

    def checkpoints(self, name: str) -> Checkpoints[Checkpoint]:
        return Checkpoints(self.root / "checkpoints" / name, Checkpoint)

    def external_checkpoints(self, name: str) -> Checkpoints[ExternalCheckpoint]:
        return Checkpoints(self.root / "external_checkpoints" / name, ExternalCheckpoint)

    def quantized_models(self, encoder: str) -> Checkpoints[QuantizedModel]:
        return Checkpoints(self.root / "quantized" / encoder, QuantizedModel)

    def checkpoint_names(self) -> list[str]:
        names = (self.root / "checkpoints").names()
        return [name for name in names if self.checkpoints(name).versions()]

    def external_checkpoint_names(self) -> list[str]:
        names = (self.root / "external_checkpoints").names()
        return [name for name in names if self.external_checkpoints(name).versions()]

    def last_report(self, name: str) -> Location:
        """Return the page of a set's last validation. A blocked run has no release to hold it."""
        return self.root / "reports" / f"{name}.html"

    def report_page(self, name: str, digest: str) -> Location:
        """Return the page of one validation. It is here until a release takes it over."""
        return self.root / "reports" / name / f"{digest}.html"

    def rejections(self, images: str) -> Location:
        """Return the rejected images that stopped a run. A run that gets past them removes it."""
        return self.outputs / images / "rejections.json"

    def new_work(self) -> Location:
        """Return a new work folder that no other run writes to."""
        return self.work / uuid4().hex


@cache
def _check_conditional_puts(root: Location) -> None:
    """Raise SpecError unless the object store supports create-if-absent writes."""
    probe = root / f"{UNFINISHED}{uuid4().hex}"
    try:
        overwritten = probe.create(b"first") and probe.create(b"second")
    except FileNotFoundError:
        raise SpecError(f"The bucket of {root} does not exist. Create it first.") from None
    probe.remove()
    if overwritten:
        raise SpecError(
            f"{root} ignores conditional puts (If-None-Match), so concurrent runs could "
            "overwrite a release. Use a store that supports them."
        )
