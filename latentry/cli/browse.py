"""The commands that read the store."""

import sys
import tempfile
import webbrowser
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latentry.cli.options import AsJson, ProjectFile, Ref, StoreUrl
from latentry.cli.terminal import say, say_facts, say_json, say_table
from latentry.errors import LatentryError
from latentry.support.messages import byte_size

if TYPE_CHECKING:
    from latentry.store.fs.location import Location


def ls(store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False) -> None:
    """List the releases in the store."""
    from latentry.cli.summary import shape_of
    from latentry.project.file import find_store

    opened = find_store(store, project)
    listed: list[dict[str, Any]] = []
    for releases in map(opened.releases, opened.set_names()):
        retracted = releases.retracted()
        for version in releases.versions():
            row = {
                "name": releases.name,
                "version": version,
                "path": (releases.folder / version).url,
            }
            try:
                metadata = releases.get(version).metadata
            except LatentryError as error:
                listed.append({**row, "status": "unreadable", "notes": str(error)})
                continue
            checkpoint = metadata.lineage.checkpoint
            listed.append(
                {
                    **row,
                    "rows": metadata.rows,
                    "bytes": metadata.size,
                    "latent": checkpoint and shape_of(metadata.record_schema.columns["latent"]),
                    "checkpoint": checkpoint and checkpoint.ref,
                    "created": metadata.created.isoformat(),
                    "status": "retracted" if version in retracted else "ok",
                    "notes": metadata.release_notes[version],
                }
            )
    if as_json:
        say_json(listed)
    elif listed:
        header = ["RELEASE", "ROWS", "SIZE", "LATENT", "CHECKPOINT", "CREATED", "NOTES"]
        say_table([header, *map(_line, listed)])
    else:
        say(f"The store {opened.root} has no releases yet. Try: latentry demo")


def _line(release: dict[str, Any]) -> list[str]:
    notes = release["notes"].partition("\n")[0]
    return [
        f"{release['name']}@{release['version']}",
        f"{release.get('rows', 0):,}",
        byte_size(release.get("bytes", 0)),
        release.get("latent") or "-",
        release.get("checkpoint") or "-",
        release.get("created", "-")[:10],
        release["status"].upper() if release["status"] != "ok" else shorten(notes, 48),
    ]


def report(
    ref: Ref,
    open_it: Annotated[bool, typer.Option("--open/--no-open", help="In the browser.")] = True,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Open the validation report: a release's, or for SET that of its last run if it failed."""
    from latentry.project.file import find_store
    from latentry.store.references import find_report

    found, page = find_report(ref, partial(find_store, store, project))
    if as_json:
        say_json({**found.model_dump(mode="json", exclude={"pictures"}), "path": page.url})
        return
    facts = {
        "blocked": "\n".join(found.blockers),
        "warnings": "\n".join(found.cautions),
        "page": page,
    }
    say_facts(f"{found.name}: {found.verdict}", facts.items())
    if open_it and sys.stdout.isatty():
        webbrowser.open(_local_copy(page).as_uri())


def _local_copy(page: "Location") -> Path:
    """One that outlives this process, for the browser to read."""
    if "://" not in page.url:
        return Path(page.url)
    (copy := Path(tempfile.mkdtemp(), page.name)).write_bytes(page.read())
    return copy
