"""The versions of one latent set."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from latentry.errors import DamagedError, SpecError
from latentry.schemas.release import Fingerprint, ReleaseMetadata, Withdrawal
from latentry.store.documents import parse_stored, stored_fields, validate_stored
from latentry.store.fs import Disk, Location
from latentry.store.versions import Level, next_version, sorted_versions
from latentry.support.digests import digest_values
from latentry.support.messages import choices

METADATA = "metadata.json"
REPORT_JSON = "report.json"
REPORT_PAGE = "report.html"


def metadata_bytes(metadata: ReleaseMetadata) -> bytes:
    """Every other file's digest is in this one, so it carries its own."""
    fields = metadata.model_dump(mode="json")
    return json.dumps({**fields, "checksum": digest_values(fields)}, indent=1).encode()


def read_metadata(directory: Location) -> ReleaseMetadata:
    file = directory / METADATA
    try:
        fields = stored_fields("release", file.read(), file)
    except FileNotFoundError:
        raise DamagedError(f"{directory} has no {METADATA}: it is no whole release.") from None
    if fields.pop("checksum", None) != digest_values(fields):
        raise DamagedError(f"{file} does not match its checksum: it was edited or damaged.")
    return validate_stored(ReleaseMetadata, fields, file)


class Release(NamedTuple):
    directory: Location
    metadata: ReleaseMetadata

    @property
    def location(self) -> Location:
        """What users call its path. In an object store the files lie one level below."""
        return self.directory if isinstance(self.directory, Disk) else self.directory.parent


class Placement(NamedTuple):
    """Where content belongs among the releases."""

    version: str
    existing: Release | None  # the release that already is this content
    previous: Release | None  # the one to compare with


@dataclass(frozen=True)
class Releases:
    root: Location
    name: str

    @property
    def folder(self) -> Location:
        return self.root / "releases" / self.name

    def versions(self) -> list[str]:
        """Oldest first, with the retracted ones."""
        removed = self.removed()
        names = sorted_versions(self.folder.names())
        return [each for each in names if each not in removed and (self.folder / each).committed()]

    def usable(self) -> list[str]:
        retracted = self.retracted()
        return [version for version in self.versions() if version not in retracted]

    def retracted(self) -> dict[str, Withdrawal]:
        return self._marks("retractions")

    def removed(self) -> dict[str, Withdrawal]:
        return self._marks("removals")

    def get(self, version: str) -> Release:
        if version in self.removed():
            raise SpecError(
                f"{self.name}@{version} was removed. {choices('', self.usable(), 'versions')}"
            )
        if not (directory := (self.folder / version).committed()):
            raise SpecError(
                f"Unknown release {self.name}@{version}. {choices('', self.usable(), 'versions')}"
            )
        return Release(directory, read_metadata(directory))

    def latest(self) -> Release | None:
        usable = self.usable()
        try:
            return self.get(usable[-1]) if usable else None
        except DamagedError as error:
            advice = (
                f"Restore it, or run: latentry retract {self.name}@{usable[-1]} --reason damaged"
            )
            raise DamagedError(f"{error} {advice}") from None

    def place(self, fingerprint: Fingerprint, given: str | None) -> Placement:
        """Picks the version for this content, or refuses a given one that is taken."""
        removed = self.removed()
        taken = sorted_versions([*self.versions(), *removed])
        previous = self.latest()
        level = _level(previous.metadata.fingerprint, fingerprint) if previous else "minor"
        if level is None and previous and given in (None, previous.metadata.version):
            return Placement(previous.metadata.version, previous, previous)
        # Versions that share a major number must be comparable, the withdrawn ones too.
        newest = {**self.retracted(), **removed}.get(taken[-1]) if taken else None
        if newest and newest.key != fingerprint.key:
            level = "major"
        proposal = next_version(taken, level or "patch")
        if given is None or given not in taken:
            return Placement(given or proposal, None, previous)
        if given in self.usable() and (same := self.get(given)).metadata.fingerprint == fingerprint:
            return Placement(given, same, previous)
        raise self.refusal(given, proposal)

    def refusal(self, version: str, proposal: str) -> SpecError:
        state = "exists with other content" if version in self.usable() else "was withdrawn"
        return SpecError(
            f"{self.name}@{version} {state}, and a version is never used twice. "
            f"Give a new one, such as {proposal}, or none."
        )

    def retract(self, version: str, reason: str) -> None:
        if not self._mark("retractions", version, reason):
            earlier = self.retracted()[version].reason
            raise SpecError(f"{self.name}@{version} is already retracted: {earlier}")

    def remove(self, version: str) -> None:
        self._mark("removals", version, "removed")
        (self.folder / version).discard()

    def _mark(self, kind: str, version: str, reason: str) -> bool:
        try:
            key = self.get(version).metadata.fingerprint.key
        except DamagedError:  # a damaged release is the very one to withdraw
            key = ""
        mark = Withdrawal(reason=reason, key=key).model_dump_json(indent=2).encode()
        return (self.root / kind / self.name / f"{version}.json").create(mark)

    def _marks(self, kind: str) -> dict[str, Withdrawal]:
        folder = self.root / kind / self.name
        versions = sorted_versions(name.removesuffix(".json") for name in folder.names())
        files = {version: folder / f"{version}.json" for version in versions}
        return {each: parse_stored(Withdrawal, file.read(), file) for each, file in files.items()}


def _level(old: Fingerprint, new: Fingerprint) -> Level | None:
    if old.key != new.key:
        return "major"
    if old.rows != new.rows:
        return "minor"
    return "patch" if old.content != new.content else None
