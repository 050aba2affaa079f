"""Write, validate and publish the data that is passed to `latentry.save`."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from latentry.dataset.index import IndexedRows
from latentry.dataset.index_files import index_bytes
from latentry.dataset.split import Split, view_of
from latentry.dataset.view import View
from latentry.errors import SpecError
from latentry.ingest.inputs import is_split_mapping, open_stream
from latentry.ingest.streams import Stream
from latentry.ingest.write import with_schema, write_splits
from latentry.pipeline.release.described import (
    GivenCheckpoint,
    record_checkpoint,
    resolve_checkpoint,
)
from latentry.pipeline.release.draft import library_versions, write_draft
from latentry.pipeline.release.provenance import channel_axes, leaks, saved_lineage, text_parent
from latentry.pipeline.release.publish import publish
from latentry.schemas import Candidate, Lineage, Published, Report, Schema
from latentry.schemas.base import Model, Name, Version
from latentry.schemas.latent_key import BUCKET
from latentry.schemas.manifests import Counts
from latentry.schemas.project import Encoding, ValidationSpec, check_split
from latentry.schemas.release import INDEX, Fingerprint, ReleaseMetadata, Shard
from latentry.schemas.report import ValidationSettings
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.store.releases import EMPTY_TEXT, Content, Release
from latentry.support.arrow_ops import repeated
from latentry.support.digests import digest_values
from latentry.support.messages import counted, some
from latentry.support.progress import log
from latentry.validation import checks
from latentry.validation.readback import ReadBack
from latentry.validation.while_writing import RunningStatistics, ends_of_shards


class SaveOptions(Model):
    name: Name
    version: Version | None = None
    notes: str = ""
    description: str = ""
    batched: bool | None = None
    columns: list[str] | None = None
    compression: Literal["none", "zlib"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Encoding | None = None


def as_splits(data: Any) -> Mapping[str, Any]:
    is_of_views = isinstance(data, Mapping) and {type(value) for value in data.values()} == {Split}
    if is_of_views or is_split_mapping(data):
        return dict(data)
    if isinstance(data, Split) and data.name != "train":
        log.warning(
            f"These rows of {data.name} are saved as the split train. To keep the name, pass "
            f'splits={{"{data.name}": view}}.'
        )
    return {"train": data}


def save_splits(
    store: Store,
    splits: Mapping[str, Any],
    options: SaveOptions,
    schema: Schema | None = None,
    run: str | None = None,
    checkpoint: GivenCheckpoint | None = None,
) -> Published:
    if not splits or options.columns == []:
        raise SpecError(f"Nothing to save: no {'columns' if splits else 'splits'} were given.")
    made_by = None if checkpoint is None else resolve_checkpoint(store, checkpoint)
    splits = {check_split(str(name)): data for name, data in splits.items()}
    views = {name: _view(data, options) for name, data in splits.items()}
    typed = with_schema({n: _stream(splits[n], views[n], options) for n in splits}, schema)
    lineage = saved_lineage(views, typed.schema, made_by)
    text = text_parent(views.values(), lineage.saved_text)
    if options.compression:
        typed.schema = typed.schema.model_copy(update={"compression": options.compression})
    directory = store.new_work()
    with running(store), ExitStack() as cleanup:
        cleanup.callback(directory.remove)
        measured = RunningStatistics(typed.schema, lineage, splits, channel_axes(views.values()))
        shards, index = write_splits(typed, options.name, directory, measured.add)
        index = _with_images(index, list(views.values()))
        fingerprint = _fingerprint(typed.schema, shards, lineage)
        releases, description = store.releases(options.name), options.description
        if not description and (latest := releases.latest()):
            description = latest.metadata.description
        placement = releases.place(Content(fingerprint, description), options.version)
        if placement.previous:
            _warn_of_lost_lineage(placement.previous.metadata, lineage)
        files = {EMPTY_TEXT: text.source.release.read(EMPTY_TEXT)} if text else {}
        files[INDEX] = index_bytes(index)
        draft = write_draft(
            directory,
            name=options.name,
            description=description,
            notes=options.notes,
            placement=placement,
            fingerprint=fingerprint,
            schema=typed.schema,
            shards=shards,
            lineage=lineage.model_copy(
                update={"libraries": library_versions(), "dagster_run": run}
            ),
            files=files,
        )
        candidate = Candidate(
            directory=store.relative(directory),
            metadata=draft.metadata,
            counts=Counts(images=len(index), encoded=len(index), reused=0, rejected=0),
            given_version=options.version,
            notes=options.notes,
        )
        report = _validate(draft, candidate.counts, index["id"], measured, views)
        if made_by:
            record_checkpoint(store, made_by)
        return publish(store, candidate, report)


def _view(data: Any, options: SaveOptions) -> View | None:
    if not isinstance(data, Split):
        return None
    return view_of(data.select(*options.columns) if options.columns else data)


def _stream(data: Any, view: View | None, options: SaveOptions) -> Stream:
    if view is None:
        return open_stream(
            data, options.batched, options.columns, options.decimal, options.encoding
        )
    batches = map(view.batch, view.blocks(np.arange(len(view))))
    return Stream(batches, view.read_schema.features)


def _warn_of_lost_lineage(previous: ReleaseMetadata, lineage: Lineage) -> None:
    if previous.lineage.images:
        log.warning(
            f"{previous.ref} was encoded from images, and this saved data now becomes the newest "
            f"release of {previous.name}. If that is not meant, retract it and use another name."
        )
    elif previous.lineage.checkpoint and not lineage.checkpoint:
        log.warning(f"This release has no checkpoint, unlike {previous.ref}.")


def _with_images(index: pa.Table, views: list[View | None]) -> pa.Table:
    """Copy the image columns of the parents' indexes, which `diff` and `join` need."""
    parts = [view.parts[0] for view in views if view is not None]
    for name in ("image", "label", "metadata_crc") if len(parts) == len(views) else ():
        chunks = [chunk for part in parts for chunk in part.index(name).chunks]
        index = index.append_column(name, pa.chunked_array(chunks))
    buckets = [None if view is None else view.buckets for view in views]
    if all(names is not None for names in buckets):
        chunks = [chunk for names in buckets if names is not None for chunk in names.chunks]
        index = index.append_column(BUCKET, pa.chunked_array(chunks, pa.string()))
    return index


def _fingerprint(schema: Schema, shards: list[Shard], lineage: Lineage) -> Fingerprint:
    latents = lineage.saved_latents.items()
    spaces = [(name, latent.space) for name, latent in latents]
    spaces += [(name, checkpoint.digest) for name, checkpoint in lineage.saved_text.items()]
    key = digest_values(schema.features.model_dump(), *spaces)
    rows = digest_values([(shard.split, shard.digest) for shard in shards])
    refs = (latent.checkpoint.ref for _, latent in latents)
    content = digest_values(key, rows, schema.equal_lengths, *refs)
    return Fingerprint(key=key, rows=rows, content=content)


def _validate(
    draft: Release,
    counts: Counts,
    ids: pa.ChunkedArray,
    measured: RunningStatistics,
    views: Mapping[str, View | None],
) -> Report:
    """Validate saved data. NaNs and duplicate ids are the user's own, so they only warn."""
    rows, readback = IndexedRows(draft), ReadBack(measured.rows, stats=measured.results())
    warnings = [
        f"{key} has {counted(stats.not_finite, 'NaN or infinite value')}."
        for key, stats in readback.stats.items()
        if stats.not_finite
    ]
    if ids.null_count < len(ids):
        for split in draft.metadata.splits:
            span = rows.split_rows(split)
            if duplicates := repeated(ids.slice(span.start, len(span))):
                warnings.append(f"Duplicate ids in {split} break id lookup: {some(duplicates)}.")
    results = [checks.counts(counts, readback, "given row"), ends_of_shards(rows)]
    return Report.of(
        draft.metadata,
        counts=counts,
        settings=ValidationSettings.of(ValidationSpec()),
        checks=results,
        stats=readback.stats,
        warnings=[*warnings, *leaks(views)],
    )
