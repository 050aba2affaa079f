"""`latentry.save`"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Literal

from pydantic import BaseModel

from latentry.dataset.index import IndexedRows
from latentry.dataset.latents import Latents
from latentry.errors import SpecError
from latentry.ingest.infer import from_annotation
from latentry.ingest.inputs import is_split_mapping, open_stream
from latentry.ingest.write import with_schema, write_splits
from latentry.pipeline.release.draft import library_versions, write_draft
from latentry.pipeline.release.publish import publish
from latentry.project.file import AnyPath, find_store
from latentry.project.parsing import checked, parse_spec
from latentry.schemas.base import Model, Name, Version
from latentry.schemas.features import Schema
from latentry.schemas.manifests import Candidate, Counts, Published
from latentry.schemas.project import ValidationSpec, check_split
from latentry.schemas.release import Fingerprint, Lineage
from latentry.schemas.report import Report
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.store.parquet import repeated
from latentry.store.releases import Release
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


def save(
    data: Any = None,
    *,
    name: str,
    splits: Mapping[str, Any] | None = None,
    store: AnyPath | None = None,
    schema: Schema | type[BaseModel] | Mapping[str, Any] | None = None,
    batched: bool | None = None,
    columns: Sequence[str] | None = None,
    compression: Literal["none", "zlib"] | None = None,
    version: str | None = None,
    notes: str = "",
    description: str = "",
) -> Latents:
    """Writes any data as a release that comes back exactly, and opens it.

    `data` is a `tf.data.Dataset`, arrays or a dict or tuple of them, an iterable of rows (or of
    batches, with `batched=True`), an Arrow, pandas or Hugging Face table, or a table's path.
    It becomes the split `train`; `splits` takes several. `schema` is inferred unless given.
    """
    if (data is None) == (splits is None):
        raise SpecError('Give either the data, or splits={"train": ..., "test": ...}.')
    told = {"name": name, "version": version, "notes": notes, "description": description}
    how = {"batched": batched, "columns": columns, "compression": compression}
    options = parse_spec(SaveOptions, told | how)
    opened = find_store(store)
    published = save_splits(opened, as_splits(data) if splits is None else splits, options, schema)
    return Latents(opened.releases(name).get(published.metadata.version))


def as_splits(data: Any) -> Mapping[str, Any]:
    return data if is_split_mapping(data) else {"train": data}


def save_splits(
    store: Store,
    splits: Mapping[str, Any],
    options: SaveOptions,
    schema: Any = None,
    run: str | None = None,
) -> Published:
    if not splits or options.columns == []:
        raise SpecError(
            f"There is nothing to save: no {'columns' if splits else 'splits'} were given."
        )
    streams = {
        checked(check_split, str(split)): open_stream(
            data, options.batched, options.columns, options.decimal
        )
        for split, data in splits.items()
    }
    typed = with_schema(streams, _declared(schema))
    if options.compression:
        typed.schema = typed.schema.model_copy(update={"compression": options.compression})
    directory = store.new_work()
    with running(store), ExitStack() as afterwards:
        afterwards.callback(directory.remove)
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
            placement=store.releases(options.name).place(fingerprint, options.version),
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
        with ThreadPoolExecutor(1) as pool:  # the disk catches up while the rows are read back
            flushes = [pool.submit((directory / shard.name).flush) for shard in shards]
            report = _validate(draft, candidate.counts)
        for flush in flushes:
            flush.result()
        return publish(store, candidate, report)


def _validate(draft: Release, counts: Counts) -> Report:
    """NaN and repeated ids are the user's own data here: they are reported, and kept."""
    rows = IndexedRows(draft)
    seen = read_back(rows, sample_size=0)
    warnings = [
        f"{key} has {counted(each.not_finite, 'value')} that are NaN or infinite."
        for key, each in seen.stats.items()
        if each.not_finite
    ]
    for split in draft.metadata.splits if rows.table["id"].null_count < len(rows.table) else ():
        span = rows.split_rows(split)
        if twice := repeated(rows.table["id"].slice(span.start, len(span))):
            warnings.append(
                f"In {split}, ids repeat, so rows cannot be found by id: {some(twice)}."
            )
    results = [checks.counts(counts, seen, "given row"), checks.integrity(seen)]
    return Report.of(
        draft.metadata,
        counts=counts,
        settings=ValidationSpec(),
        checks=results,
        stats=seen.stats,
        warnings=warnings,
    )


def _declared(schema: Any) -> Schema | None:
    if schema is None or isinstance(schema, Schema):
        return schema
    is_class = isinstance(schema, type)
    return parse_spec(
        Schema, {"features": from_annotation(schema) if is_class else schema}, "schema"
    )
