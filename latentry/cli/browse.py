"""`latentry ls` and `latentry report`: list releases and open their reports."""

import sys
import tempfile
import webbrowser
from collections.abc import Iterator
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latentry.cli.flagged import stopping_rejections
from latentry.cli.options import AsJson, ProjectFile, Ref, StoreUrl, store_opener
from latentry.cli.terminal import print_result
from latentry.errors import LatentryError
from latentry.support.messages import byte_size, counted, format_facts, format_table
from latentry.support.progress import log

if TYPE_CHECKING:
    from latentry.store.fs.location import Location
    from latentry.store.releases import Releases


def ls(store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False) -> None:
    """List the releases in the store."""
    opened = store_opener(store, project)()
    entries = [entry for name in opened.set_names() for entry in _entries(opened.releases(name))]
    header = ["RELEASE", "ROWS", "SIZE", "LATENT", "CHECKPOINT", "CREATED", "NOTES"]
    empty = f"The store {opened.root} has no releases yet. Try: latentry demo"
    print_result(as_json, entries, format_table(header, map(_row, entries)) if entries else empty)


def _entries(releases: "Releases") -> Iterator[dict[str, Any]]:
    """Yield the JSON entry of each release of a set, including unreadable releases."""
    from latentry.api.summary import describe_feature

    retracted = releases.retracted()
    for version in releases.versions():
        entry = {"name": releases.name, "version": version, "path": (releases.folder / version).url}
        try:
            metadata = releases.get(version).metadata
        except LatentryError as error:
            yield {**entry, "status": "unreadable", "notes": str(error)}
            continue
        latents = [
            describe_feature(metadata.record_schema.columns[name])
            + (" normalised" if column.normalized else "")
            for name, column in metadata.latent_columns.items()
        ]
        yield {
            **entry,
            "rows": metadata.rows,
            "bytes": metadata.size,
            "latent": ", ".join(latents) or None,
            "checkpoint": ", ".join(checkpoint.ref for checkpoint in metadata.checkpoints) or None,
            "created": metadata.created.isoformat(),
            "status": "retracted" if version in retracted else "ok",
            "notes": metadata.release_notes[version],
        }


def _row(entry: dict[str, Any]) -> list[str]:
    notes = entry["notes"].partition("\n")[0]
    return [
        f"{entry['name']}@{entry['version']}",
        f"{entry.get('rows', 0):,}",
        byte_size(entry.get("bytes", 0)),
        entry.get("latent") or "-",
        entry.get("checkpoint") or "-",
        entry.get("created", "-")[:10],
        entry["status"].upper() if entry["status"] != "ok" else shorten(notes, 48),
    ]


def report(
    ref: Ref,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open it in a browser.")] = True,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Open a release's validation report.

    If REF has no version and the set's last run was blocked or held, open that run's report.
    """
    from latentry.store.references import find_report, resolve, retraction

    open_store = store_opener(store, project)
    if rejected := stopping_rejections(ref, open_store, project):
        log.warning(
            f"The last run of {ref} has no report, because it stopped at "
            f"{counted(len(rejected), 'rejected image')}. See: latentry flagged {ref}"
        )
    result, page = find_report(ref, open_store)
    notice, reason = "", None
    if result.verdict not in ("block", "held"):
        release = resolve(ref, open_store, include_retracted=True)
        if mark := retraction(release):
            notice, reason = f"{release.metadata.ref} was retracted: {mark.reason}", mark.reason
    fields = result.model_dump(mode="json", exclude={"pictures"})
    fields |= {"path": page.url, "retracted": reason, "not_checked": result.not_checked}
    blockers, warnings = "\n".join(result.blockers), "\n".join(result.cautions)
    to_drop = 0 if rejected or result.audited is None else len(result.flagged())
    facts = [
        ("blocked", blockers),
        ("held", "\n".join(result.held)),
        ("accepted", "\n".join(result.accepted)),
        ("warnings", warnings),
        ("noted", "\n".join(result.noted)),
        ("unchecked", "\n".join(result.not_checked)),
        ("new encoder", result.comparison and result.comparison.accuracy),
        ("accuracy", result.quality and result.quality.summary),
        ("to drop", to_drop and f"{counted(to_drop, 'image')}; see: latentry flagged {ref}"),
        ("page", page),
    ]
    print_result(
        as_json, fields, format_facts(f"{notice}\n{result.name}: {result.verdict}".lstrip(), facts)
    )
    if browser and not as_json and sys.stdout.isatty():
        webbrowser.open(_local_copy(page, notice).as_uri())


def _local_copy(page: "Location", notice: str) -> Path:
    """Return a local path to the page. It outlives this process, so a browser can read it."""
    from latentry.validation.report.server import with_notice

    if "://" not in page.url and not notice:
        return Path(page.url)
    html = with_notice(page.read(), notice) if notice else page.read()
    (copy := Path(tempfile.mkdtemp(), page.name)).write_bytes(html)
    return copy
