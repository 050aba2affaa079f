"""`latentry convert` and `latentry inspect`: write tables as TFRecords, and examine TFRecords."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from latentry.cli.options import AsJson, Name, ProjectFile, StoreUrl, optional, store_opener
from latentry.cli.terminal import print_outcome, print_result
from latentry.support.messages import counted, format_table


def convert(
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="A Parquet, JSON Lines, CSV or .npz file.")
    ],
    name: Name,
    column: list[str] | None = optional("Keep only this column. Repeat for several.", "NAME"),
    compression: str | None = optional("none (the default) or zlib.", "METHOD"),
    decimal: str | None = optional("The table's decimal mark, if it is ambiguous.", ".|,"),
    encoding: str | None = optional("The encoding of text that is not Unicode.", "NAME"),
    version: str | None = optional("The release's version. Default: automatic.", "X.Y.Z"),
    notes: str | None = optional("Release notes.", "TEXT"),
    description: str | None = optional("A description of the set.", "TEXT"),
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Release a table as TFRecords, keeping its column types."""
    from latentry.pipeline.release.saved_data import SaveOptions, save_splits
    from latentry.project.parsing import parse_spec

    notes, description = notes or "", description or ""
    release_fields = {"name": name, "version": version, "notes": notes, "description": description}
    table_fields: dict[str, Any] = {"columns": column or None, "compression": compression}
    table_fields |= {"decimal": decimal, "encoding": encoding}
    opened = store_opener(store, project)()
    settings = parse_spec(SaveOptions, release_fields | table_fields)
    print_outcome(opened.root.url, save_splits(opened, {"train": table}, settings), as_json)


def inspect(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A file, a folder, or a quoted glob pattern.")
    ],
    store: Annotated[str | None, typer.Option(hidden=True)] = None,  # every command accepts it
    as_json: AsJson = False,
) -> None:
    """Check any TFRecord files and list their features.

    Shows each feature's type and shape. The files need not come from Latentry.
    """
    from latentry.store.fs import locate
    from latentry.tfrecord.inspection import inspect_records

    summary = inspect_records(locate(path))
    print_result(as_json, summary, _format_inspection(summary))


def _format_inspection(summary: dict[str, Any]) -> Iterator[str]:
    kinds = ", ".join(filter(None, [*summary["kinds"], summary["compression"]]))
    records, files = counted(summary["records"], "record"), counted(summary["files"], "file")
    yield f"{records} in {files} ({kinds or 'empty'})"
    for title, section in (("FEATURE", "features"), ("FEATURE LIST", "feature_lists")):
        if rows := [_row(key, feature) for key, feature in summary[section].items()]:
            yield ""
            yield from format_table([title, "TYPE", "SHAPE", "RECORDS", "CONTENT"], rows)
    if summary["schema"]:
        yield f"\n{summary['schema']}"


def _row(key: str, feature: dict[str, Any]) -> list[str]:
    axes = [str(low) if low == high else f"{low}..{high}" for low, high in feature["ranges"]]
    shape = f"[{', '.join(axes)}]"
    return [key, feature["type"], shape, f"{feature['records']:,}", feature["content"] or ""]
