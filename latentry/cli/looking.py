"""The commands that read the store."""

from textwrap import shorten
from typing import Any

from latentry.cli.options import AsJson, ProjectFile, StoreUrl
from latentry.cli.terminal import say, say_json, say_table
from latentry.errors import LatentryError
from latentry.wording import byte_size


def ls(store: StoreUrl = None, project: ProjectFile = None, as_json: AsJson = False) -> None:
    """List the releases in the store."""
    from latentry.cli.summary import shape_of
    from latentry.project import find_store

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
