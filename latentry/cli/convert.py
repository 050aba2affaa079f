"""The commands for data that is no set of images."""

from typing import Annotated, Any

import typer

from latentry.cli.options import (
    AsJson,
    Decimal,
    Description,
    Name,
    Notes,
    ProjectFile,
    StoreUrl,
    Version,
    optional,
)
from latentry.cli.terminal import say, say_json, say_table
from latentry.support.messages import counted


def convert(
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="Parquet, JSON Lines, CSV or .npz.")
    ],
    name: Name,
    column: list[str] | None = optional("Keep only this column. Repeat for several.", "NAME"),
    compression: str | None = optional("none (the default) or zlib.", "HOW"),
    decimal: Decimal = None,
    version: Version = None,
    notes: Notes = None,
    description: Description = None,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Release a table as TFRecords, with its types."""
    from latentry.cli.summary import summarise
    from latentry.pipeline.release.saved_data import SaveOptions, save_splits
    from latentry.project.file import find_store
    from latentry.project.parsing import parse_spec

    told = {
        "name": name,
        "version": version,
        "notes": notes or "",
        "description": description or "",
    }
    how = {"columns": column or None, "compression": compression, "decimal": decimal}
    opened = find_store(store, project)
    summarise(
        opened, save_splits(opened, {"train": table}, parse_spec(SaveOptions, told | how)), as_json
    )


def inspect(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A file, a folder, or a quoted pattern.")
    ],
    store: Annotated[str | None, typer.Option(hidden=True)] = None,  # every command takes it
    as_json: AsJson = False,
) -> None:
    """Check anyone's TFRecord files, and list their features, types and shapes."""
    from latentry.store.fs import locate
    from latentry.tfrecord.inspection import inspect_records

    found = inspect_records(locate(path))
    if as_json:
        say_json(found)
        return
    kinds = ", ".join(filter(None, [*found["kinds"], found["compression"]]))
    records, files = counted(found["records"], "record"), counted(found["files"], "file")
    say(f"{records} in {files} ({kinds or 'empty'})")
    for title, section in (("FEATURE", "features"), ("FEATURE LIST", "feature_lists")):
        if found[section]:
            say("")
            say_table(
                [
                    [title, "TYPE", "SHAPE", "RECORDS", "CONTENT"],
                    *map(_line, found[section].items()),
                ]
            )
    if found["schema"]:
        say("", found["schema"])


def _line(item: tuple[str, dict[str, Any]]) -> list[str]:
    key, seen = item
    shape = ", ".join(str(low) if low == high else f"{low}..{high}" for low, high in seen["ranges"])
    return [key, seen["type"], f"[{shape}]", f"{seen['records']:,}", seen["content"] or ""]
