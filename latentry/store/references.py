"""Resolve a reference (SET, SET@X.Y.Z or a path) to a release."""

import os
from collections.abc import Callable
from contextlib import suppress

from latentry.errors import DamagedError, LatentryError, SpecError
from latentry.schemas.base import is_version
from latentry.schemas.checkpoint import AnyCheckpoint, BaseCheckpoint, Checkpoint
from latentry.schemas.release import ReleaseMetadata, Withdrawal
from latentry.schemas.report import Report
from latentry.store.documents import parse_stored
from latentry.store.fs import Location, locate
from latentry.store.fs.disk import Disk
from latentry.store.layout import MARKER, Store
from latentry.store.outputs import find_output
from latentry.store.releases import (
    METADATA,
    REPORT_JSON,
    REPORT_PAGE,
    Release,
    Releases,
    read_metadata,
)
from latentry.store.versions import split_ref
from latentry.support.messages import choices
from latentry.support.progress import log

Ref = str | os.PathLike[str]


def is_path(ref: Ref) -> bool:
    return not isinstance(ref, str) or "/" in ref or os.sep in ref or ref == "." or is_version(ref)


def resolve(ref: Ref, store: Callable[[], Store], include_retracted: bool = False) -> Release:
    """Return the release that `ref` refers to. `store` is called only if `ref` is not a path."""
    if is_path(ref) or ((locate(ref) / METADATA).is_file() and ref not in store().set_names()):
        release = _release_at(locate(ref))
    else:
        releases, version = _find_version(str(ref), store(), include_retracted)
        release = releases.get(version)
    if not include_retracted and (retracted := retraction(release)):
        raise LatentryError(f"{release.metadata.ref} was retracted: {retracted.reason}")
    return release


def open_for_reading(ref: Ref, store: Callable[[], Store]) -> Release:
    """Like `resolve`, and warn if the release has rows of one that was retracted."""
    for warning in ancestry_warnings(release := resolve(ref, store)):
        log.warning(warning)
    return release


def retraction(release: Release) -> Withdrawal | None:
    """Return the release's retraction, if it is in a store and was retracted."""
    name, version = release.metadata.name, release.metadata.version
    marks = (store.releases(name).retracted() for store in enclosing_stores(release.location))
    return next((retracted[version] for retracted in marks if version in retracted), None)


def retracted_ancestors(store: Store, metadata: ReleaseMetadata) -> dict[str, str]:
    """Return the reason for each retracted release in the store that this one was derived from."""
    reasons = {}
    for parent in metadata.lineage.parents:
        releases = store.releases(parent.name)
        mark = releases.retracted().get(parent.version)
        if mark and mark.key == parent.fingerprint.key:
            reasons[parent.ref] = mark.reason
        with suppress(LatentryError):  # it may have been removed, or be in another store
            held = releases.get(parent.version).metadata
            if held.fingerprint == parent.fingerprint and held != metadata:
                reasons |= retracted_ancestors(store, held)
    return reasons


def ancestry_warnings(release: Release) -> list[str]:
    stores = enclosing_stores(release.location)[:1] if release.metadata.lineage.parents else []
    return [
        f"{release.metadata.ref} has rows of {ref}, which was retracted: {reason}"
        for store in stores
        for ref, reason in retracted_ancestors(store, release.metadata).items()
    ]


def find_in_store(ref: Ref, store: Callable[[], Store]) -> tuple[Releases, str]:
    """Return the set and version that `ref` refers to, without reading the release.

    This also works for a damaged release.
    """
    if not is_path(ref):
        releases, version = _find_version(str(ref), store(), include_retracted=True)
    else:
        folder = locate(ref)
        releases, version = Releases(folder.parent.parent.parent, folder.parent.name), folder.name
        if releases.folder != folder.parent:
            raise SpecError(f"{ref} is not in a Latentry store. Pass SET@X.Y.Z.")
    Store(releases.root).require_marker()
    if version not in releases.versions():
        hint = choices("", releases.versions(), "versions")
        raise SpecError(f"Unknown release {releases.name}@{version}. {hint}")
    return releases, version


def _find_version(ref: str, store: Store, include_retracted: bool) -> tuple[Releases, str]:
    name, version = split_ref(ref)
    releases = store.releases(name)
    if not (versions := releases.versions()) and version not in releases.removed():
        hint = choices(name, store.set_names(), "sets")
        raise SpecError(f"Unknown set {name!r} in the store {store.root}. {hint}")
    if version:
        return releases, version
    if usable := releases.usable() or (versions if include_retracted else []):
        return releases, usable[-1]
    reason = releases.retracted()[versions[-1]].reason
    newest = f"{name}@{versions[-1]}"
    raise LatentryError(f"All releases of {name} were retracted. The reason for {newest}: {reason}")


def _release_at(folder: Location) -> Release:
    if folder.is_file():
        raise SpecError(f"{folder} is a file, but a release is a folder. Unpack an archive first.")
    directory = folder if (folder / METADATA).is_file() else folder.committed()
    if not directory:
        raise SpecError(f"{folder} does not exist. Pass a release's directory, or SET@X.Y.Z.")
    if not (directory / METADATA).is_file() and (inner := list(filter(is_version, folder.names()))):
        raise SpecError(f"{folder} holds several versions. Pass one, such as {folder / inner[-1]}.")
    return Release(directory, read_metadata(directory))


def enclosing_stores(release: Location) -> list[Store]:
    """Return the store that a release's folder is in, both by its path and behind any link."""
    paths = (
        [release, Disk(os.path.realpath(release.url))] if isinstance(release, Disk) else [release]
    )
    roots = [path.parent.parent.parent for path in paths if path.parent.parent.name == "releases"]
    return [Store(root) for root in roots if (root / MARKER).is_file()]


def find_report(ref: str, store: Callable[[], Store]) -> tuple[Report, Location]:
    """Return a release's report and the location of its HTML page.

    For a set's name without a version, return the report of its last run if that was blocked or
    held, or validated the newest release again, as it does when the settings have changed.
    """
    last = None
    if not is_path(ref) and split_ref(ref)[1] is None:
        last = find_output(store(), [ref, "validation_report"], Report)
        if last and last.verdict in ("block", "held"):
            return last, store().last_report(ref)
    directory, metadata = resolve(ref, store, include_retracted=True)
    report = parse_stored(Report, (directory / REPORT_JSON).read(), directory / REPORT_JSON)
    if last and last.audited and last.covers(metadata) and last.digest != report.digest:
        return last, store().last_report(ref)
    return report, directory / REPORT_PAGE


def find_checkpoint(store: Store, ref: str) -> Checkpoint:
    """Return `NAME@X.Y.Z`, or for a name alone the weights that the encoder last ran with.

    Those are not the newest version if the encoder has gone back to earlier weights.
    """
    name, version = split_ref(ref)
    if not version and (current := find_output(store, [name, "encoder_checkpoint"], Checkpoint)):
        return current
    return store.checkpoints(name).get(version)


def find_any_checkpoint(store: Store, ref: str) -> AnyCheckpoint:
    """Like `find_checkpoint`, but also find one that was described to `save`."""
    name, version = split_ref(ref)
    if not store.checkpoints(name).versions() and store.external_checkpoints(name).versions():
        return store.external_checkpoints(name).get(version)
    return find_checkpoint(store, ref)


def find_page(store: Store, name: str, key: str) -> Location | None:
    """Return the HTML report of a set's version, or of the validation with this digest."""
    if (page := store.report_page(name, key)).is_file():
        return page
    releases = store.releases(name)
    for version in reversed(releases.versions()):
        if version == key:
            return releases.get(version).directory / REPORT_PAGE
        if not is_version(key):
            with suppress(DamagedError):
                if (report := (release := releases.get(version)).report()) and report.digest == key:
                    return release.directory / REPORT_PAGE
    return None


def releases_made_from(store: Store, checkpoint: BaseCheckpoint) -> list[ReleaseMetadata]:
    """Return the releases, of any set, whose latents came from these weights."""
    found = []
    for releases in map(store.releases, store.set_names()):
        for version in releases.versions():
            with suppress(LatentryError):  # `latentry ls` reports unreadable releases
                metadata = releases.get(version).metadata
                if any(used.digest == checkpoint.digest for used in metadata.checkpoints):
                    found.append(metadata)
    return found
