"""Find, add and read the checkpoints of one encoder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from latentry.errors import DamagedError, SpecError
from latentry.schemas.checkpoint import BaseCheckpoint
from latentry.store.documents import parse_stored
from latentry.store.fs import Location, file_digest, locate
from latentry.store.versions import next_version, sorted_versions
from latentry.support.messages import choices
from latentry.support.progress import log

MANIFEST = "checkpoint.json"

C = TypeVar("C", bound=BaseCheckpoint)


class Versioned(Protocol):
    """An encoder's spec, or the description of a checkpoint."""

    @property
    def version(self) -> str | None: ...

    @property
    def notes(self) -> str: ...


@dataclass(frozen=True)
class Checkpoints(Generic[C]):
    folder: Location
    model: type[C]

    def versions(self) -> list[str]:
        names = sorted_versions(self.folder.names())
        return [version for version in names if (self.folder / version).committed()]

    def directory(self, version: str) -> Location:
        if not (directory := (self.folder / version).committed()):
            hint = choices(version, self.versions(), "versions")
            raise SpecError(f"Unknown checkpoint {self.folder.name}@{version}. {hint}")
        return directory

    def get(self, version: str | None) -> C:
        """Read the checkpoint with this version, or the newest if `version` is None."""
        manifest = self.directory(version or (self.versions() or ["1.0.0"])[-1]) / MANIFEST
        return parse_stored(self.model, manifest.read(), manifest)

    def newest_first(self) -> list[C]:
        return [self.get(version) for version in reversed(self.versions())]

    def find(self, identity: str, version: str | None) -> C | None:
        """Return the newest checkpoint with this identity, or the one with this version.

        Raise SpecError if `version` exists with a different identity.
        """
        if version is None:
            return next((old for old in self.newest_first() if old.identity == identity), None)
        if version not in self.versions():
            return None
        if (checkpoint := self.get(version)).identity != identity:
            raise SpecError(
                f"The checkpoint {checkpoint.ref} exists with other weights or settings, and "
                f"checkpoints never change. Set a new encoder version, such as "
                f"{next_version(self.versions(), 'major')}, or omit it."
            )
        return checkpoint

    def reuse(self, identity: str, spec: Versioned) -> C | None:
        """Find the checkpoint for this spec, and warn if the spec's notes cannot be applied."""
        existing = self.find(identity, spec.version)
        if existing and spec.notes and spec.notes != existing.notes:
            log.warning(f"{existing.ref} keeps its original notes. New notes need a new version.")
        return existing

    def add(self, draft: C, files: Mapping[str, Location | bytes], version: str | None) -> C:
        """Commit the draft, or return the identical checkpoint that a concurrent run committed."""
        digests = {name: file_digest(content) for name, content in files.items()}
        while True:
            # Read the versions first: one that appears after `find` must make the commit fail.
            number = version or next_version(self.versions(), "major")
            if existing := self.find(draft.identity, version):
                return existing
            checkpoint = draft.model_copy(update={"version": number, "files": digests})
            manifest = checkpoint.model_dump_json(indent=2).encode()
            if (self.folder / number).commit({**files, MANIFEST: manifest}):
                return checkpoint

    @contextmanager
    def local(self, checkpoint: C) -> Iterator[Path]:
        """Yield a local folder with the checkpoint's files, after checking their digests.

        The check is needed because Keras loads a corrupted .h5 file without an error.
        """
        with self.directory(checkpoint.version).local() as folder:
            for name, expected in checkpoint.files.items():
                file = locate(folder / name)
                if not file.is_file() or file.digest() != expected.digest:
                    raise DamagedError(
                        f"{self.folder / checkpoint.version / name} is missing or damaged. Restore "
                        "it from a backup, or set a new encoder version to recreate it."
                    )
            yield folder
