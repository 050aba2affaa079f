"""`latentry export`: write a release in another format."""

from typing import Annotated

import typer

from latentry.cli.options import AsJson, ProjectFile, Ref, StoreUrl, option, optional, store_opener
from latentry.cli.terminal import print_result
from latentry.support.messages import byte_size, format_facts, some


def export(
    ref: Ref,
    directory: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    format_name: Annotated[
        str, option("parquet (the default), npy, safetensors, hdf5 or edm2.", "FORMAT", "--format")
    ] = "parquet",
    split: list[str] | None = optional("Export only this split. Repeat for several.", "NAME"),
    column: list[str] | None = optional("Export only this column. Repeat for several.", "NAME"),
    class_names: Annotated[
        bool, option("For Parquet, add label_name beside label.", None, "--class-names")
    ] = False,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Write a release in another format, with its lineage and a dataset card."""
    from latentry.dataset.export import export_views
    from latentry.dataset.index import IndexedRows
    from latentry.dataset.view import View
    from latentry.store.references import open_for_reading

    release = open_for_reading(ref, store_opener(store, project))
    metadata, source, views = release.metadata, IndexedRows(release), {}
    for name in split or metadata.splits:
        view = View.of(source, name, source.split_rows(name))
        views[name] = view.select(column) if column else view
    path, manifest = export_views(views, directory, format_name, class_names)
    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    fields = {"name": metadata.name, "version": metadata.version, "path": path, "bytes": size}
    fields |= manifest.model_dump(include={"format", "splits", "widened", "files"})
    rows = ", ".join(f"{count:,} {name}" for name, count in manifest.splits.items())
    facts = [("rows", f"{rows} ({byte_size(size)})"), ("path", path)]
    for files in manifest.files.values():
        for file in dict.fromkeys(files.values()):
            facts.append((file, some([key for key in files if files[key] == file], 8)))
    print_result(as_json, fields, format_facts(f"Exported {metadata.ref} as {format_name}", facts))
