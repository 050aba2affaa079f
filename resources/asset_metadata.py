"""The metadata that Dagster shows for each manifest. Users' text is never Markdown."""

from collections.abc import Iterable, Mapping
from functools import singledispatch
from textwrap import shorten
from typing import Any

import dagster as dg
import numpy as np

from latentry.dataset.latents import Latents
from latentry.errors import LatentryError
from latentry.pipeline.encoder_checkpoint.commit import training_figures
from latentry.pipeline.raw_images import first_rows
from latentry.pipeline.release.publish import open_candidate
from latentry.schemas import Checkpoint, ImageIndex, PreprocessedTensors, ReleaseMetadata, Report
from latentry.schemas.base import Stored
from latentry.schemas.manifests import Candidate, ImageNote, Published
from latentry.store.layout import Store
from latentry.store.references import releases_made_from
from latentry.store.releases import Release
from latentry.support.messages import counted, some
from latentry.validation.report.server import report_url

Metadata = dict[str, Any]

_PREVIEW_ROWS = 10


@singledispatch
def asset_metadata(manifest: Stored, store: Store) -> Metadata:
    return {}


@asset_metadata.register
def _index(index: ImageIndex, store: Store) -> Metadata:
    first = first_rows(store, index, ["id", "split", "label", "image"])[:_PREVIEW_ROWS]
    return {
        "dagster/row_count": index.count,
        "splits": index.splits,
        "classes": some(index.labels, 20),
        "metadata_columns": ", ".join(index.columns),
        "warnings": "\n".join(index.warnings),
        "preview": _table(first.to_pylist()),
        "path": _path(store, index.table),
    }


@asset_metadata.register
def _tensors(tensors: PreprocessedTensors, store: Store) -> Metadata:
    return {
        "dagster/row_count": tensors.index.count - len(tensors.rejected),
        "shape": str((*tensors.recipe.size, 3)),
        "recipe": tensors.recipe.model_dump(
            mode="json", exclude={"normalize", "mirror", "channels"}
        ),
        "kept": tensors.kept,
        "holds": _holdings(tensors),
        "decoded": tensors.decoded,
        "rejected": len(tensors.rejected),
        **_notes("rejected_images", tensors.rejected),
        **_notes("warnings", tensors.warnings),
    }


def _holdings(tensors: PreprocessedTensors) -> str:
    if not tensors.kept:
        return "The recipe, and no pixels. Each image is decoded as it is encoded."
    return f"The recipe, and the pixels of {counted(tensors.cached, 'distinct image')}."


@asset_metadata.register
def _checkpoint(checkpoint: Checkpoint, store: Store) -> Metadata:
    entries: Metadata = {
        "name": checkpoint.name,
        "version": checkpoint.version,
        "releases": releases_of(store, checkpoint),
        "notes": checkpoint.notes,
        "digest": checkpoint.digest,
        "origin": checkpoint.origin + (f" at {checkpoint.commit}" if checkpoint.commit else ""),
    }
    if checkpoint.max_tokens:
        entries["max_tokens"] = checkpoint.max_tokens
    else:
        entries["outputs"] = {
            name: list(output.shape) for name, output in checkpoint.outputs.items()
        }
        entries["recipe"] = checkpoint.recipe.model_dump(mode="json")
    if checkpoint.vae:
        entries["vae"] = str(checkpoint.vae)
    if checkpoint.parent:
        entries["parent"] = checkpoint.parent.ref
    if (training := checkpoint.training) and training.held_out_losses:
        entries["held_out_loss"] = training.held_out_losses[-1][1]
        entries["mean_image_loss"] = training.mean_image_loss
    pictures = training_figures(store, checkpoint).items()
    return entries | {name.partition(".")[0]: _picture(uri) for name, uri in pictures}


@asset_metadata.register
def _published(published: Published, store: Store) -> Metadata:
    entries = {
        "version": published.metadata.version,
        "report": report_link(store, published.metadata.name, published.metadata.version),
        **({"warnings": "\n".join(published.cautions)} if published.cautions else {}),
    }
    report = _opened(store, published).report()
    return entries | (_accuracy(report) if report else {}) | _set(published, store)


@asset_metadata.register
def _report(report: Report, store: Store) -> Metadata:
    entries: Metadata = {
        "verdict": report.verdict,
        "problems": "\n".join([*report.blockers, *report.cautions]),
        "report": report_link(store, report.name, report.digest),
        "sampled_rows": report.sampled,
        "audited_rows": report.audited or report.sampled,
        **report.details,
        **_accuracy(report),
    }
    if quality := report.quality:
        entries |= {f"{name}_accuracy_on_pixels": value for name, value in quality.pixels}
        entries["chance"] = quality.chance
    if report.comparison:
        entries |= report.comparison.model_dump(include={"drift", "neighbours_kept"})
    return entries | ({"map": _picture(report.pictures.map)} if report.pictures.map else {})


def _accuracy(report: Report) -> Metadata:
    """Return plain numbers, which Dagster plots from one materialization to the next."""
    if not (quality := report.quality):
        return {}
    alone = {f"_{output}": accuracy for output, accuracy in quality.outputs.items()}
    return {
        f"{name}_accuracy{suffix}": value
        for suffix, accuracy in ({"": quality.latents} | alone).items()
        for name, value in accuracy
    }


def report_link(store: Store, name: str, key: str) -> Any:
    return dg.MetadataValue.url(report_url(store, name, key))


def releases_of(store: Store, checkpoint: Checkpoint) -> str:
    """List the releases made from a checkpoint, and mark those that were retracted."""
    made = releases_made_from(store, checkpoint)
    retracted = {
        name: store.releases(name).retracted() for name in {release.name for release in made}
    }
    refs = [
        release.ref + (" (retracted)" if release.version in retracted[release.name] else "")
        for release in made
    ]
    return ", ".join(refs) or "none"


@asset_metadata.register(Candidate)
def _set(manifest: Candidate | Published, store: Store) -> Metadata:
    is_encoded = manifest.metadata.lineage.images
    return {
        **_release(manifest.metadata),
        **(manifest.counts.model_dump(exclude_none=True) if is_encoded else {}),
        **({"device": ", ".join(manifest.devices)} if manifest.devices else {}),
        "preview": _preview(store, manifest),
        "path": _path(store, manifest.directory),
    }


def _release(metadata: ReleaseMetadata) -> Metadata:
    columns = [
        dg.TableColumn(
            name, f"{len(type_.names)} classes" if type_.kind == "label" else repr(type_)
        )
        for name, type_ in metadata.record_schema.columns.items()
    ]
    entries = {
        "version": metadata.version,
        "release_notes": metadata.release_notes[metadata.version],
        "all_release_notes": metadata.release_notes,
        "dagster/row_count": metadata.rows,
        "dagster/column_schema": dg.TableSchema(columns),
        "splits": metadata.splits,
        "bytes": metadata.size,
    }
    if checkpoint := metadata.lineage.checkpoint:
        fields = ("name", "version", "digest", "notes")
        entries |= {f"checkpoint_{field}": getattr(checkpoint, field) for field in fields}
    return entries


def _opened(store: Store, manifest: Candidate | Published) -> Release:
    if isinstance(manifest, Candidate):
        return open_candidate(store, manifest)
    directory = store.root / manifest.directory
    return Release(directory.committed() or directory, manifest.metadata)


def _preview(store: Store, manifest: Candidate | Published) -> Any:
    try:
        latents = Latents(_opened(store, manifest))
        first = next(iter(latents.values())).select(*latents.schema.columns)[:3]
        rows = [first[number] for number in range(len(first))]
    except LatentryError as error:
        return str(error)
    with np.printoptions(precision=3, threshold=4, edgeitems=2, linewidth=200):
        return _table({key: shorten(str(row[key]), 120) for key in row} for row in rows)


def _notes(name: str, notes: tuple[ImageNote, ...]) -> Metadata:
    return {name: _table(note.model_dump() for note in notes[:100])} if notes else {}


def _table(rows: Iterable[Mapping[str, Any]]) -> Any:
    records = [dg.TableRecord(dict(row)) for row in rows]
    columns = [dg.TableColumn(name) for name in records[0].data]
    return dg.MetadataValue.table(records, dg.TableSchema(columns))


def _picture(uri: str) -> Any:
    return dg.MetadataValue.md(f"![]({uri})")


def _path(store: Store, relative: str) -> Any:
    return dg.MetadataValue.path((store.root / relative).url)
