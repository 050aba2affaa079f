"""Resolve a reference (SET, SET@X.Y.Z or a path) to a release."""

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


def resolve(ref: Ref, store: Callable[[], Store], include_retracted: bool = False) -> Release:
    """Return the release that `ref` refers to. `store` is called only if `ref` is not a path."""
    if is_path(ref):
        release = _release_at(locate(ref))
    else:
        releases, version = _find_version(str(ref), store(), include_retracted)
        release = releases.get(version)
    if not include_retracted and (retracted := retraction(release)):
        raise LatentryError(f"{release.metadata.ref} was retracted: {retracted.reason}")
    return release


def retraction(release: Release) -> Withdrawal | None:
    """Return the release's retraction, if it is in a store and was retracted."""
    releases = _enclosing_releases(release.location)
    return releases.retracted().get(release.metadata.version) if releases else None


def find_in_store(ref: Ref, store: Callable[[], Store]) -> tuple[Releases, str]:
    """Return the set and version that `ref` refers to, without reading the release.

    This also works for a damaged release.
    """
    if not is_path(ref):
        releases, version = _find_version(str(ref), store(), include_retracted=True)
    elif enclosing := _enclosing_releases(locate(ref)):
        releases, version = enclosing, locate(ref).name
    else:
        raise SpecError(f"{ref} is not in a store. Pass SET@X.Y.Z.")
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
    directory = folder if (folder / METADATA).is_file() else folder.committed()
    if not directory:
        raise SpecError(f"{folder} does not exist. Pass a release's directory, or SET@X.Y.Z.")
    if not (directory / METADATA).is_file() and (inner := list(filter(is_version, folder.names()))):
        raise SpecError(f"{folder} holds several versions. Pass one, such as {folder / inner[-1]}.")
    return Release(directory, read_metadata(directory))


def _enclosing_releases(folder: Location) -> Releases | None:
    """Return the set that contains this folder, if the folder is in a store."""
    top = folder.parent.parent
    return Releases(top.parent, folder.parent.name) if top.name == "releases" else None


def find_report(ref: str, store: Callable[[], Store]) -> tuple[Report, Location]:
    """Return a release's report and the location of its HTML page.

    For a set's name without a version, return the report of its last run if that was blocked.
    """
    if not is_path(ref) and split_ref(ref)[1] is None:
        last = find_output(store(), [ref, "validation_report"], Report)
        if last and last.verdict == "block":
            return last, store().last_report(ref)
    directory = resolve(ref, store, include_retracted=True).directory
    report = parse_stored(Report, (directory / REPORT_JSON).read(), directory / REPORT_JSON)
    return report, directory / REPORT_PAGE
