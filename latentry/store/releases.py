"""Read, version, retract and remove the releases of one set."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from latentry.errors import DamagedError, SpecError, is_full_disk
from latentry.schemas.release import Fingerprint, ReleaseMetadata, Withdrawal
from latentry.schemas.report import Report
from latentry.store.documents import parse_stored, stored_fields, validate_stored
from latentry.store.fs import Disk, Location
from latentry.store.versions import Level, next_version, renumbered, sorted_versions
from latentry.support.digests import digest_bytes, digest_values
from latentry.support.messages import choices, some

METADATA = "metadata.json"
REPORT_JSON = "report.json"
REPORT_PAGE = "report.html"
EMPTY_TEXT = "empty_text.npz"

_PREFIX = re.compile("[0-9a-f]{32}")  # of a release's files, in an object store
_RELEASE_FILE = re.compile(
    rf"({_PREFIX.pattern}/)?"
    r"((metadata|dataset_info|features|report|commit)\.json|report\.html|index(-[0-9]+)?\.parquet"
    r"|excluded\.parquet|empty_text\.npz|[^/]+\.labels\.txt|[^/]+\.tfrecord-[0-9]+-of-[0-9]+|\.DS_Store)"
)


def metadata_bytes(metadata: ReleaseMetadata) -> bytes:
    """Serialise metadata.json with its own checksum, because no other file holds its digest."""
    fields = metadata.model_dump(mode="json")
    return json.dumps({**fields, "checksum": digest_values(fields)}, indent=1).encode()


def read_metadata(directory: Location) -> ReleaseMetadata:
    file = directory / METADATA
    try:
        fields = stored_fields("release", file.read(), file)
    except FileNotFoundError:
        raise DamagedError(f"{directory} is not a complete release: no {METADATA}.") from None
    if fields.pop("checksum", None) != digest_values(fields):
        raise DamagedError(f"{file} does not match its checksum: it was edited or damaged.")
    return validate_stored(ReleaseMetadata, fields, file)


def _foreign_files(folder: Location) -> list[str]:
    """Return the files in a release's folder that are not named like any file of a release."""
    return [path for path, _ in folder.walk() if not _RELEASE_FILE.fullmatch(path)]


class Release(NamedTuple):
    directory: Location
    metadata: ReleaseMetadata

    @property
    def location(self) -> Location:
        """The path that users see. An object store's commit has the files one level below it."""
        is_below = not isinstance(self.directory, Disk) and _PREFIX.fullmatch(self.directory.name)
        return self.directory.parent if is_below else self.directory

    def read(self, name: str) -> bytes:
        """Read one of its files, other than a shard, and verify it."""
        data = file.read() if (file := self.directory / name).is_file() else b""
        if digest_bytes(data) != self.metadata.files[name].digest:
            self.check_not_removed()
            raise DamagedError(f"{file} is missing or damaged. Copy the release again.")
        return data

    def check_not_removed(self) -> None:
        releases = Releases(self.location.parent.parent.parent, self.metadata.name)
        if releases.folder == self.location.parent and self.metadata.version in releases.removed():
            raise DamagedError(f"{self.metadata.ref} was removed while it was being read.")

    def report(self) -> Report | None:
        """Read the report that it was released with, unless that is missing or damaged."""
        with suppress(FileNotFoundError, DamagedError):
            return parse_stored(Report, (self.directory / REPORT_JSON).read(), REPORT_JSON)
        return None


class Content(NamedTuple):
    """All that decides a release's version."""

    fingerprint: Fingerprint
    description: str
    classes: Sequence[str] = ()
    renamed_classes: Mapping[str, str] = {}


class Placement(NamedTuple):
    """The version chosen for new content, and the releases that it relates to."""

    version: str
    existing: Release | None  # the release that already has this content
    previous: Release | None  # the release to compare with


@dataclass(frozen=True)
class Releases:
    root: Location
    name: str

    @property
    def folder(self) -> Location:
        return self.root / "releases" / self.name

    def versions(self) -> list[str]:
        """Return the versions, oldest first, including retracted ones."""
        removed = self.removed()
        names = sorted_versions(self.folder.names())
        return [name for name in names if name not in removed and (self.folder / name).committed()]

    def usable(self) -> list[str]:
        """Return the versions that were not retracted, oldest first."""
        retracted = self.retracted()
        return [version for version in self.versions() if version not in retracted]

    def taken(self) -> list[str]:
        """Return the versions that can never be used again, oldest first."""
        return sorted_versions([*self.versions(), *self.removed()])

    def retracted(self) -> dict[str, Withdrawal]:
        return self._withdrawals("retractions")

    def removed(self) -> dict[str, Withdrawal]:
        return self._withdrawals("removals")

    def withdrawn(self) -> dict[str, str]:
        """Return a description of each version's retraction or removal."""
        retracted = {key: f"retracted: {mark.reason}" for key, mark in self.retracted().items()}
        return retracted | dict.fromkeys(self.removed(), "removed")

    def repeats_retraction(self, fingerprint: Fingerprint) -> str | None:
        """Return a message if a release with this content was retracted, or else None."""
        for version, mark in self.retracted().items():
            with suppress(DamagedError, SpecError):  # it may have been removed as well
                if self.get(version).metadata.fingerprint == fingerprint:
                    ref = f"{self.name}@{version}"
                    return f"It has the content of {ref}, which was retracted: {mark.reason}"
        return None

    def get(self, version: str) -> Release:
        ref, removed = f"{self.name}@{version}", version in self.removed()
        if not removed and (directory := (self.folder / version).committed()):
            return Release(directory, read_metadata(directory))
        problem = f"{ref} was removed" if removed else f"Unknown release {ref}"
        raise SpecError(f"{problem}. {choices('', self.usable(), 'versions')}")

    def latest(self) -> Release | None:
        usable = self.usable()
        try:
            return self.get(usable[-1]) if usable else None
        except DamagedError as error:
            command = f"latentry retract {self.name}@{usable[-1]} --reason damaged"
            raise DamagedError(f"{error} Restore it, or run: {command}") from None

    def place(self, content: Content, given: str | None) -> Placement:
        """Choose the version for this content. Raise SpecError if `given` is already taken."""
        removed = self.removed()
        taken = sorted_versions([*self.versions(), *removed])
        previous = self.latest()
        level = _change_level(previous.metadata, content) if previous else "minor"
        if level is None and previous and given in (None, previous.metadata.version):
            return Placement(previous.metadata.version, previous, previous)
        # Versions that share a major number must be comparable, including withdrawn ones.
        newest = {**self.retracted(), **removed}.get(taken[-1]) if taken else None
        if newest and newest.key != content.fingerprint.key:
            level = "major"
        for version in {*self.usable()[-1:], *self.versions()[-1:]}:
            with suppress(DamagedError):
                if renumbered(
                    self.get(version).metadata.classes, content.classes, content.renamed_classes
                ):
                    level = "major"
        proposal = next_version(taken, level or "patch")
        if given is None or given not in taken:
            return Placement(given or proposal, None, previous)
        if given in self.usable() and not _change_level(
            (same := self.get(given)).metadata, content
        ):
            return Placement(given, same, previous)
        state = "exists with other content" if given in self.usable() else "was withdrawn"
        raise SpecError(
            f"{self.name}@{given} {state}, and versions are never reused. "
            f"Set a new version, such as {proposal}, or omit it."
        )

    def retract(self, version: str, reason: str) -> None:
        if not self._record_withdrawal("retractions", version, reason):
            earlier = self.retracted()[version].reason
            raise SpecError(f"{self.name}@{version} is already retracted: {earlier}")

    def remove(self, version: str) -> None:
        """Delete a release and reserve its version. Refuse if its folder holds other files.

        In an object store, its files become `leftovers`.
        """
        folder = self.folder / version
        if foreign := _foreign_files(folder):
            raise SpecError(
                f"{folder} holds files that Latentry did not write: {some(foreign)}. "
                "Nothing was deleted. Move them elsewhere first."
            )
        try:
            self._record_withdrawal("removals", version, "removed")
        except OSError as error:
            if not is_full_disk(error):
                raise
            # Make room for the record. Until it is written, the folder reserves the version.
            for name in set(folder.names()) - {METADATA}:
                (folder / name).remove()
            self._record_withdrawal("removals", version, "removed")
        folder.discard()

    def leftovers(self) -> list[Location]:
        """Return what removed releases and failed commits have left, unless a release links to it.

        A run in progress may be about to link to more.
        """
        removed, folders = self.removed(), []
        for version in sorted_versions(self.folder.names()):
            folder = self.folder / version
            if version in removed and not _foreign_files(folder):
                folders.append(folder)
            else:
                folders += [
                    attempt for attempt in folder.uncommitted() if _PREFIX.fullmatch(attempt.name)
                ]
        live = ((self.folder / version).committed() for version in self.versions() if folders)
        used = {url for directory in live if directory for url in directory.references()}
        leftovers = []
        for folder in folders:
            files = [folder / path for path, _ in folder.walk()]
            unused = [file for file in files if file.url not in used]
            leftovers += [folder] if unused == files else unused
        return leftovers

    def _record_withdrawal(self, kind: str, version: str, reason: str) -> bool:
        """Record a retraction or removal. Return False if one is already recorded."""
        try:
            metadata = self.get(version).metadata
            key, digests = metadata.fingerprint.key, metadata.cache_digests
        except DamagedError:  # it must be possible to withdraw a damaged release
            key, digests = "", []
        withdrawal = Withdrawal(reason=reason, key=key, cache_digests=digests)
        record = withdrawal.model_dump_json(indent=2).encode()
        return (self.root / kind / self.name / f"{version}.json").create(record)

    def _withdrawals(self, kind: str) -> dict[str, Withdrawal]:
        folder = self.root / kind / self.name
        versions = sorted_versions(name.removesuffix(".json") for name in folder.names())
        files = {version: folder / f"{version}.json" for version in versions}
        return {name: parse_stored(Withdrawal, file.read(), file) for name, file in files.items()}


def _change_level(before: ReleaseMetadata, after: Content) -> Level | None:
    """Return which part of the version to increment, or None if nothing changed."""
    old, new = before.fingerprint, after.fingerprint
    if old.key != new.key:
        return "major"
    if old.rows != new.rows:
        return "minor"
    return None if (old, before.description) == (new, after.description) else "patch"
