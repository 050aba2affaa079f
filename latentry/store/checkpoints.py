"""Find, add and read the checkpoints of one encoder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from latentry.errors import DamagedError, LatentryError, SpecError
from latentry.schemas.checkpoint import BaseCheckpoint, FileDigest
from latentry.store.documents import parse_stored
from latentry.store.fs import Disk, Location, file_digest, locate
from latentry.store.versions import next_version, sorted_versions
from latentry.support.messages import choices
from latentry.support.progress import log

MANIFEST = "checkpoint.json"
SHARED_BYTES = 1 << 16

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

    def next_version(self) -> str:
        """Return the version that a new checkpoint gets, unless it is given one."""
        return next_version(self.versions(), "major")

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
                f"{self.next_version()}, or omit it."
            )
        return checkpoint

    def reuse(self, identity: str, spec: Versioned) -> C | None:
        """Find the checkpoint for this spec, and warn if the spec's notes cannot be applied."""
        existing = self.find(identity, spec.version)
        if existing and spec.notes and spec.notes != existing.notes:
            log.warning(f"{existing.ref} keeps its original notes. New notes need a new version.")
        return existing

    def add(self, draft: C, files: Mapping[str, Location | bytes], version: str | None) -> C:
        """Commit the draft, or return the identical checkpoint that a concurrent run committed.

        A large file that the store already has is not stored again. On a disk it is hard-linked,
        and in an object store `held_by` has its path among the checkpoints.
        """
        digests = {name: file_digest(content) for name, content in files.items()}
        held, held_by = self._held(digests), {}
        if isinstance(self.folder, Disk):
            files = {**files, **held}
        else:
            files = {name: content for name, content in files.items() if name not in held}
            held_by = {n: f.url.removeprefix(f"{self.folder.parent}/") for n, f in held.items()}
        while True:
            # Read the versions first: one that appears after `find` must make the commit fail.
            number = version or self.next_version()
            if existing := self.find(draft.identity, version):
                return existing
            update = {"version": number, "files": digests, "held_by": held_by}
            checkpoint = draft.model_copy(update=update)
            manifest = checkpoint.model_dump_json(indent=2).encode()
            if (self.folder / number).commit({**files, MANIFEST: manifest}):
                return checkpoint

    def _held(self, wanted: Mapping[str, FileDigest]) -> dict[str, Location]:
        """Find intact copies of the large files among the checkpoints of every encoder."""
        names = {file.digest: name for name, file in wanted.items() if file.size >= SHARED_BYTES}
        held: dict[str, Location] = {}
        for encoder in self.folder.parent.names() if names else ():
            others = Checkpoints(self.folder.parent / encoder, self.model)
            with suppress(LatentryError, FileNotFoundError):
                for other in others.newest_first():
                    for path, file in other.files.items():
                        if (name := names.get(file.digest)) and name not in held:
                            copy = others.directory(other.version) / path
                            if copy.is_file() and copy.digest() == file.digest:
                                held[name] = copy
        return held

    def files(self, checkpoint: C) -> dict[str, Location]:
        """Return where each of the checkpoint's files is."""
        directory = self.directory(checkpoint.version)
        return {name: directory / name for name in checkpoint.files} | self._elsewhere(checkpoint)

    def check(self, checkpoint: C, digests: Mapping[str, str]) -> None:
        """Raise unless `digests` match the checkpoint's files. Keras would load a damaged one."""
        for name, expected in checkpoint.files.items():
            if digests.get(name) != expected.digest:
                raise self._damaged(checkpoint, name)

    def read(self, checkpoint: C, name: str) -> bytes:
        """Read one small file of a checkpoint, after checking its digest."""
        file = self.files(checkpoint)[name]
        if not file.is_file() or file_digest(data := file.read()) != checkpoint.files[name]:
            raise self._damaged(checkpoint, name)
        return data

    def _damaged(self, checkpoint: C, name: str) -> DamagedError:
        return DamagedError(
            f"{self.folder / checkpoint.version / name} is missing or damaged. Restore "
            "it from a backup, or set a new encoder version to recreate it."
        )

    @contextmanager
    def local(self, checkpoint: C, is_checked: bool = False) -> Iterator[Path]:
        """Yield a local folder with the checkpoint's files, after checking their digests."""
        with self.directory(checkpoint.version).local() as folder:
            for name, file in self._elsewhere(checkpoint).items():
                with suppress(FileNotFoundError):
                    locate(folder / name).copy_from(file)
            if not is_checked:
                files = {name: locate(folder / name) for name in checkpoint.files}
                self.check(checkpoint, {n: f.digest() for n, f in files.items() if f.is_file()})
            yield folder

    def _elsewhere(self, checkpoint: C) -> dict[str, Location]:
        return {
            name: self.folder.parent / path
            for name, path in checkpoint.held_by.items()
            if ".." not in f"{name}/{path}".split("/") and not name.startswith("/")
        }
