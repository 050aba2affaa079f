"""Stage an export beside its folder, describe it, and move it into place."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np
from filelock import FileLock, Timeout

from latentry.dataset.export.card import dataset_card
from latentry.dataset.export.class_names import name_columns
from latentry.dataset.export.edm2 import EDM2, check_edm2, write_edm2
from latentry.dataset.export.writers import WRITERS, IdTable, Npy, Writer, divide_columns
from latentry.dataset.view import View
from latentry.errors import LatentryError, SpecError, is_full_disk
from latentry.schemas.export import ExportManifest, ExportSource
from latentry.schemas.release import INDEX
from latentry.store.fs import Disk, locate
from latentry.store.releases import METADATA
from latentry.support.messages import choices, some
from latentry.support.progress import Advance, bar, log
from latentry.tfrecord.leaves import schema_leaves

Format = Literal["parquet", "npy", "safetensors", "hdf5", "edm2"]
ColumnsByWriter = Mapping[type[Writer], list[str]]

MANIFEST = "_lineage.json"
CARD = "README.md"

_FORMAT_OF_SUFFIX = {f".{name}": name for name in WRITERS} | {".h5": "hdf5"}


class Exported(NamedTuple):
    path: Path
    manifest: ExportManifest


def export_views(
    views: Mapping[str, View],
    directory: str | os.PathLike[str],
    format_name: str,
    class_names: bool = False,
) -> Exported:
    """Export views that have the same columns, by split name."""
    if format_name not in get_args(Format):
        hint = choices(str(format_name), get_args(Format), "formats")
        raise SpecError(f"Unknown format {format_name!r}. {hint}")
    if format_name == EDM2:
        check_edm2(views)
    target, first = _target(directory, format_name), next(iter(views.values()))
    written: ColumnsByWriter = (
        {Npy: ["latent"]} if format_name == EDM2 else divide_columns(first, WRITERS[format_name])
    )
    manifest, files = _manifest(views, format_name, written, class_names), {}
    with _staged(target) as folder, bar("Exporting", sum(map(len, views.values()))) as advance:
        for split, view in views.items():
            if format_name == EDM2:
                files[split] = write_edm2(view, folder / split, advance)
            else:
                files[split] = _write(view, written, folder / split, manifest, advance)
        manifest = manifest.model_copy(update={"files": files})
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), "utf-8")
        (folder / CARD).write_text(dataset_card(manifest, folder), "utf-8")
    if manifest.widened:
        log.warning(
            f"{some(manifest.widened)} went from bfloat16 to float32, because the format has no "
            "bfloat16 for it. The values are exactly the same."
        )
    for name in (*first.bucketed_columns, *first.text_columns):
        if name in written.get(IdTable, []):
            log.warning(
                f"{name} varies in shape, which {format_name} cannot hold, so it is in the Parquet "
                "table of ids."
            )
    return Exported(target, manifest)


def _write(
    view: View, written: ColumnsByWriter, stem: Path, manifest: ExportManifest, advance: Advance
) -> dict[str, str]:
    """Write one split, and return the file that holds each column."""
    with ExitStack() as stack:
        writers = [
            stack.enter_context(writer(view, names, stem, manifest))
            for writer, names in written.items()
        ]
        start = 0
        for columns in view.blocks(np.arange(len(view))):
            for writer in writers:
                writer.write(columns, start)
            start += (rows := next(iter(columns.values())).rows)
            advance(rows)
    return {key: name for writer in writers[::-1] for key, name in writer.files.items()}


def _manifest(
    views: Mapping[str, View], format_name: str, written: ColumnsByWriter, class_names: bool
) -> ExportManifest:
    view = next(iter(views.values()))
    leaves = schema_leaves(view.read_schema)
    widened = [
        leaf.key
        for writer, names in written.items()
        for name in names
        for leaf in leaves[name]
        if leaf.dtype == "bfloat16" and not writer.keeps_bfloat16
    ]
    saved_normalized = [
        name
        for part in view.parts
        for name, stored in part.columns.items()
        if (column := part.metadata.latent_columns.get(stored)) and column.normalized
    ]
    sampled = [sampler.name for sampler in view.samplers if sampler.vae]
    return ExportManifest(
        format=format_name,
        splits={split: len(views[split]) for split in views},
        record_schema=view.read_schema,
        widened=widened,
        normalized=list(dict.fromkeys([*view.scales, *sampled, *saved_normalized])),
        name_columns=name_columns(view.schema, format_name) if class_names else {},
        releases=[ExportSource.of(part.metadata, list(part.columns)) for part in view.parts],
    )


def _target(directory: str | os.PathLike[str], format_name: str) -> Path:
    if not isinstance(location := locate(directory), Disk):
        upload = "run hf upload" if location.url.startswith("hf://") else "upload that"
        raise SpecError(f"Cannot export to {location}. Export to a local folder, and {upload}.")
    target = location.path.resolve()
    if (meant := _FORMAT_OF_SUFFIX.get(target.suffix, format_name)) != format_name:
        raise SpecError(
            f"{location} looks like {meant}, but the format is {format_name}. Choose the format, "
            "and name a folder: an export has several files."
        )
    if any((folder / INDEX).exists() and (folder / METADATA).exists() for folder in target.parents):
        raise SpecError(f"{location} is inside a release, which never changes. Export elsewhere.")
    if target.is_file() or location.names():
        raise SpecError(f"{location} already contains data. Use a new or empty folder.")
    if target == Path.cwd() or target.is_mount():  # neither can be replaced by a rename
        raise SpecError(f"Cannot replace {location}. Export to a new folder inside it.")
    return target


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """Yield a folder that becomes `target` if the block succeeds.

    Its name is fixed, so that the next export to `target` removes what a killed one left.
    """
    staged = Disk(str(target.with_name(f".{target.name}.exporting")))
    folder = staged / "files"
    try:
        with FileLock(staged.path / "lock", timeout=0):
            try:
                folder.remove()
                folder.path.mkdir()
                yield folder.path
                for name, _ in folder.walk():
                    (folder / name).flush()
                os.rename(folder.path, target)
            finally:
                staged.remove()
    except Timeout:
        raise LatentryError(f"Another process is exporting to {target}.") from None
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise LatentryError(f"The disk of {target} is full, so nothing was exported.") from error
