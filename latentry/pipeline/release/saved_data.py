"""Write, validate and publish the data that is passed to `latentry.save`."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Literal

from latentry.dataset.index import IndexedRows
from latentry.errors import SpecError
from latentry.ingest.inputs import is_split_mapping, open_stream
from latentry.ingest.write import with_schema, write_splits
from latentry.pipeline.release.draft import library_versions, write_draft
from latentry.pipeline.release.publish import publish
from latentry.schemas import Candidate, Lineage, Published, Report, Schema
from latentry.schemas.base import Model, Name, Version
from latentry.schemas.manifests import Counts
from latentry.schemas.project import Encoding, ValidationSpec, check_split
from latentry.schemas.release import Fingerprint
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.store.releases import Release
from latentry.support.arrow_ops import repeated
from latentry.support.digests import digest_values
from latentry.support.messages import counted, some
from latentry.validation import checks
from latentry.validation.readback import read_back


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
    return data if is_split_mapping(data) else {"train": data}


def save_splits(
    store: Store,
    splits: Mapping[str, Any],
    options: SaveOptions,
    schema: Schema | None = None,
    run: str | None = None,
) -> Published:
    if not splits or options.columns == []:
        raise SpecError(f"Nothing to save: no {'columns' if splits else 'splits'} were given.")
    reading = options.batched, options.columns, options.decimal, options.encoding
    streams = {check_split(str(name)): open_stream(data, *reading) for name, data in splits.items()}
    typed = with_schema(streams, schema)
    if options.compression:
        typed.schema = typed.schema.model_copy(update={"compression": options.compression})
    directory = store.new_work()
    with running(store), ExitStack() as cleanup:
        cleanup.callback(directory.remove)
        shards, index = write_splits(typed, options.name, directory)
        key = digest_values(typed.schema.features.model_dump())
        rows = digest_values([(shard.split, shard.digest) for shard in shards])
        content = digest_values(key, rows, typed.schema.equal_lengths)
        fingerprint = Fingerprint(key=key, rows=rows, content=content)
        draft = write_draft(
            directory,
            name=options.name,
            description=options.description,
            notes=options.notes,
            placement=store.releases(options.name).place(fingerprint, (), options.version),
            fingerprint=fingerprint,
            schema=typed.schema,
            shards=shards,
            index=index,
            lineage=Lineage(libraries=library_versions(), dagster_run=run),
        )
        candidate = Candidate(
            directory=store.relative(directory),
            metadata=draft.metadata,
            counts=Counts(images=len(index), encoded=len(index), reused=0, rejected=0),
            given_version=options.version,
            notes=options.notes,
        )
        with ThreadPoolExecutor(1) as pool:  # flush the shards while the rows are read back
            flushes = [pool.submit((directory / shard.name).flush) for shard in shards]
            report = _validate(draft, candidate.counts)
        for flush in flushes:
            flush.result()
        return publish(store, candidate, report)


def _validate(draft: Release, counts: Counts) -> Report:
    """Read the draft back and check it.

    NaNs and duplicate ids are part of the user's data here, so they only cause warnings.
    """
    rows = IndexedRows(draft)
    readback = read_back(rows, sample_size=0)
    warnings = [
        f"{key} has {counted(stats.not_finite, 'NaN or infinite value')}."
        for key, stats in readback.stats.items()
        if stats.not_finite
    ]
    ids = rows.table["id"]
    if ids.null_count < len(ids):
        for split in draft.metadata.splits:
            span = rows.split_rows(split)
            if duplicates := repeated(ids.slice(span.start, len(span))):
                warnings.append(f"Duplicate ids in {split} break id lookup: {some(duplicates)}.")
    results = [checks.counts(counts, readback, "given row"), checks.integrity(readback)]
    return Report.of(
        draft.metadata,
        counts=counts,
        settings=ValidationSpec(),
        checks=results,
        stats=readback.stats,
        warnings=warnings,
    )
