"""The versions of one encoder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from latentry.errors import DamagedError, SpecError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import BaseEncoderSpec
from latentry.store.documents import parse_stored
from latentry.store.fs import Location, file_digest, locate
from latentry.store.versions import next_version, sorted_versions
from latentry.support.messages import choices
from latentry.support.progress import log

MANIFEST = "checkpoint.json"


@dataclass(frozen=True)
class Checkpoints:
    folder: Location

    def versions(self) -> list[str]:
        names = sorted_versions(self.folder.names())
        return [version for version in names if (self.folder / version).committed()]

    def directory(self, version: str) -> Location:
        if not (directory := (self.folder / version).committed()):
            raise SpecError(
                f"There is no checkpoint {self.folder.name}@{version}. "
                + choices(version, self.versions(), "versions")
            )
        return directory

    def get(self, version: str | None) -> Checkpoint:
        """The newest where no version is given."""
        manifest = self.directory(version or (self.versions() or ["1.0.0"])[-1]) / MANIFEST
        return parse_stored(Checkpoint, manifest.read(), manifest)

    def newest_first(self) -> list[Checkpoint]:
        return [self.get(version) for version in reversed(self.versions())]

    def find(self, identity: str, version: str | None) -> Checkpoint | None:
        """The newest match. A given version that holds something else is refused."""
        if version is None:
            return next((each for each in self.newest_first() if each.identity == identity), None)
        if version not in self.versions():
            return None
        if (checkpoint := self.get(version)).identity != identity:
            raise SpecError(
                f"The checkpoint {checkpoint.ref} exists with other weights or settings, and "
                f"checkpoints never change. Give the encoder a new version, such as "
                f"{next_version(self.versions(), 'major')}, or none."
            )
        return checkpoint

    def reuse(self, identity: str, spec: BaseEncoderSpec) -> Checkpoint | None:
        """Find the checkpoint for this spec, and warn if the spec's notes cannot be applied."""
        found = self.find(identity, spec.version)
        if found and spec.notes and spec.notes != found.notes:
            log.warning(f"{found.ref} keeps its first notes. New notes need a new version.")
        return found

    def add(
        self, draft: Checkpoint, files: Mapping[str, Location | bytes], version: str | None
    ) -> Checkpoint:
        """Commits the draft, or returns the checkpoint that a racing run made from the same."""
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
    def local(self, checkpoint: Checkpoint) -> Iterator[Path]:
        """Its files, checked first: Keras loads an .h5 with a flipped bit without complaint."""
        with self.directory(checkpoint.version).local() as folder:
            for name, expected in checkpoint.files.items():
                file = locate(folder / name)
                if not file.is_file() or file.digest() != expected.digest:
                    raise DamagedError(
                        f"{self.folder / checkpoint.version / name} is missing or damaged. Restore "
                        "it from a backup, or give the encoder a new version to make it again."
                    )
            yield folder
