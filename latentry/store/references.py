"""From what the user calls a release to the release."""

import os
from collections.abc import Callable

from latentry.errors import LatentryError, SpecError
from latentry.schemas.base import is_version
from latentry.schemas.release import Withdrawal
from latentry.schemas.report import Report
from latentry.store.documents import parse_stored
from latentry.store.fs import Location, locate
from latentry.store.layout import Store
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

Ref = str | os.PathLike[str]


def is_path(ref: Ref) -> bool:
    return not isinstance(ref, str) or "/" in ref or os.sep in ref or ref == "." or is_version(ref)


def resolve(ref: Ref, store: Callable[[], Store], retracted_too: bool = False) -> Release:
    """The store is looked for only where `ref` is a name."""
    if is_path(ref):
        release = _at(locate(ref))
    else:
        releases, version = _find_version(str(ref), store(), retracted_too)
        release = releases.get(version)
    if not retracted_too and (mark := retraction(release)):
        raise LatentryError(f"{release.metadata.ref} was retracted: {mark.reason}")
    return release


def retraction(release: Release) -> Withdrawal | None:
    releases = _releases_around(release.location)
    return releases.retracted().get(release.metadata.version) if releases else None


def in_store(ref: Ref, store: Callable[[], Store]) -> tuple[Releases, str]:
    """Without reading the release, which may be damaged."""
    if not is_path(ref):
        releases, version = _find_version(str(ref), store(), retracted_too=True)
    elif around := _releases_around(locate(ref)):
        releases, version = around, locate(ref).name
    else:
        raise SpecError(f"{ref} lies in no store. Give SET@X.Y.Z.")
    if version not in releases.versions():
        raise SpecError(
            f"Unknown release {releases.name}@{version}. "
            + choices("", releases.versions(), "versions")
        )
    return releases, version


def _find_version(ref: str, store: Store, retracted_too: bool = False) -> tuple[Releases, str]:
    name, version = split_ref(ref)
    releases = store.releases(name)
    if not (versions := releases.versions()) and version not in releases.removed():
        raise SpecError(
            f"The store {store.root} has no set {name}. {choices(name, store.set_names(), 'sets')}"
        )
    if version:
        return releases, version
    if usable := releases.usable() or (versions if retracted_too else []):
        return releases, usable[-1]
    reason = releases.retracted()[versions[-1]].reason
    raise LatentryError(
        f"Every release of {name} was retracted. The last, {versions[-1]}: {reason}"
    )


def _at(folder: Location) -> Release:
    directory = folder if (folder / METADATA).is_file() else folder.committed()
    if not directory:
        raise SpecError(f"{folder} does not exist. Give a release's directory, or SET@X.Y.Z.")
    if not (directory / METADATA).is_file() and (inner := list(filter(is_version, folder.names()))):
        raise SpecError(f"{folder} holds several versions. Give one, such as {folder / inner[-1]}.")
    return Release(directory, read_metadata(directory))


def _releases_around(folder: Location) -> Releases | None:
    """A path may lead into a store, which then knows of retractions."""
    above = folder.parent.parent
    return Releases(above.parent, folder.parent.name) if above.name == "releases" else None


def find_report(ref: str, store: Callable[[], Store]) -> tuple[Report, Location]:
    """With its page. A set's name alone gives its last run's, if that was blocked."""
    if not is_path(ref) and split_ref(ref)[1] is None:
        last = find_output(store(), [ref, "validation_report"], Report)
        if last and last.verdict == "block":
            return last, store().last_report(ref)
    directory = resolve(ref, store, retracted_too=True).directory
    report = parse_stored(Report, (directory / REPORT_JSON).read(), directory / REPORT_JSON)
    return report, directory / REPORT_PAGE
