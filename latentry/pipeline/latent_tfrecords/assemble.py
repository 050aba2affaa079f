"""Write a set's shards from its stored latents, ids, labels and metadata.

This is the second half of the `latent_tfrecords` asset, after `encode`.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.arrow_data import without_bfloat16
from latentry.dataset.index import IndexedRows
from latentry.dataset.index_files import HASH, TEXT, index_bytes, shard_index_name
from latentry.encoders.backends import backend_for
from latentry.encoders.batching import Outputs
from latentry.encoders.casting import stack_views
from latentry.encoders.openvino import ir
from latentry.errors import DamagedError
from latentry.ingest.arrow import column_batches
from latentry.pipeline.latent_tfrecords.encode import LazyLatents
from latentry.pipeline.latent_tfrecords.items import EMPTY_CAPTION, ITEM
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet, latent_bytes, record_features
from latentry.pipeline.latent_tfrecords.shard_plan import PlannedShard, explain_rewrite, plan_shards
from latentry.pipeline.latent_tfrecords.stored_latents import (
    IN_A_PART,
    PLACE,
    ItemReader,
    StoredItems,
)
from latentry.pipeline.release.changes import excluded_bytes
from latentry.pipeline.release.draft import library_versions, write_draft
from latentry.schemas.checkpoint import FileDigest
from latentry.schemas.features import Schema
from latentry.schemas.latent_key import BUCKET, TEXT_TRUNCATED
from latentry.schemas.manifests import Candidate, Counts
from latentry.schemas.release import EXCLUDED, INDEX, ImagesLineage, Lineage, Shard
from latentry.sources.entries import METADATA_PREFIX, metadata_of
from latentry.store.fs import Disk, Location, locate
from latentry.store.releases import EMPTY_TEXT, Release
from latentry.store.verification import trust_files
from latentry.support.arrow_ops import constant, having, left_join, positions_in, slices
from latentry.support.digests import column_hashes
from latentry.support.progress import Advance, bar, log
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.shards import DamagedRowError, block_rows, write_records
from latentry.tfrecord.shred import Columns
from latentry.tfrecord.spans import Strings

# Stored latents are scattered over many files, so many are fetched at once.
_READ_BYTES = 32 << 20
_REMOTE_READ_BYTES = 128 << 20
_MAX_READ_ROWS = 1 << 17


@dataclass(frozen=True)
class _Context:
    latents: LatentSet
    schema: Schema
    labels: tuple[str, ...]
    stored_schemas: list[tuple[Schema, ...]]  # for each of `latents.items`
    directory: Location


class _Written(NamedTuple):
    shards: list[Shard]
    files: dict[str, bytes | FileDigest]  # the release's other files
    shared: dict[str, Location]  # the shards and files reused from an earlier release
    parts: set[str]  # the names of the cached parts that rows came from


class _DamagedInputsError(Exception):
    """Its argument is the URLs of the files whose stored results turned out to be damaged."""


def write_candidate(lazy: LazyLatents, run: str | None) -> Candidate:
    """Write the set as a candidate for release.

    If a release already has this content, nothing is written and that release is the candidate.
    """
    latents, store = lazy.latents, lazy.latents.store
    unchecked, shared = set[str](), dict[str, Location]()
    retractions = store.retractions(*latents.key.cache_digests)
    if not (release := lazy.place().existing):
        release, written = _write_draft(lazy, run)
        unchecked = written.parts.difference(*(items.parts.approved() for items in latents.items))
        shared = written.shared
    rows, rejected = len(lazy.contents.rows), len(lazy.tensors.rejected)
    images, encoded = lazy.tensors.index.count, min(lazy.encoded, rows)
    return Candidate(
        directory=store.relative(release.directory),
        metadata=release.metadata,
        counts=Counts(
            images=images,
            encoded=encoded,
            reused=rows - encoded,
            rejected=rejected,
            encoded_views=lazy.encoded_views if latents.key.views else None,
            encoded_texts=lazy.encoded_texts if latents.key.text else None,
        ),
        given_version=latents.spec.version,
        notes=latents.spec.notes,
        tensors=lazy.tensors,
        shared={name: store.relative(file) for name, file in shared.items()},
        unchecked_parts=sorted(unchecked),
        retractions=retractions,
        devices=lazy.device_names,
        runtimes=lazy.runtimes,
        speed=lazy.speed,
        device_warnings=sorted(filter(None, {device.warning for device in lazy.devices})),
    )


def _write_draft(lazy: LazyLatents, run: str | None) -> tuple[Release, _Written]:
    """Write the set, re-encoding the items whose stored results turn out to be damaged."""
    latents, store = lazy.latents, lazy.latents.store
    schema = Schema(features=record_features(latents, lazy.contents))
    while True:
        directory, previous = store.new_work(), lazy.place().previous
        try:
            written = _write_shards(lazy, schema, directory, previous)
            linked = directory.link(written.shared)
            break
        except (FileNotFoundError, DamagedError):
            if lazy.place().previous == previous:  # or it was removed just now: start again
                raise
            directory.remove()
            lazy.encode_missing()
        except _DamagedInputsError as error:
            directory.remove()
            _reencode_damaged(lazy, error.args[0])
    if excluded := lazy.tensors.index.excluded:
        written.files[EXCLUDED] = excluded_bytes(excluded)
    draft = write_draft(
        linked,
        name=latents.name,
        description=latents.spec.description,
        notes=latents.spec.notes,
        placement=lazy.place(),
        fingerprint=lazy.contents.fingerprint,
        schema=schema,
        shards=written.shards,
        lineage=lineage_of(lazy, run),
        files=written.files,
    )
    trust_files(store, draft, written.shared)
    explain_rewrite(latents, lazy.contents.rows, draft.metadata, previous)
    return draft, written


def _write_shards(
    lazy: LazyLatents, schema: Schema, directory: Location, previous: Release | None
) -> _Written:
    latents = lazy.latents
    plan = plan_shards(latents, lazy.contents.rows, schema, previous)
    rows, stored = _locate_items(lazy, plan.rows)
    new = dict(_by_shard(plan.shards, rows))
    schemas = [kind.schemas for kind in stored]
    context = _Context(latents, schema, lazy.tensors.index.labels, schemas, directory)
    with bar("Writing", len(rows)) as advance:
        results = list(lazy.compute.map(_write_shard, context, new.values(), advance))
    damaged = {
        result["damaged"][0].as_py() for result in results if "damaged" in result.column_names
    }
    written = _Written([], {}, {}, _cached_parts(rows))
    try:
        if latents.texts:
            written.files[EMPTY_TEXT] = _empty_text(latents, stored[-1])
    except DamagedRowError as error:
        damaged.add(error.file.url)
    if damaged:
        raise _DamagedInputsError(damaged)

    by_name, indexes = {result["shard"][0].as_py(): result for result in results}, []
    earlier = IndexedRows(previous) if previous else None
    for number, planned in enumerate(plan.shards):
        if earlier and planned.kept is not None:
            _keep_shard(written, earlier, planned, number)
            continue
        written.shards.append(_shard(planned, result := by_name[planned.name]))
        index = new[planned.name]
        for name in result.drop_columns(["shard", "digest"]).column_names:
            index = index.append_column(name, result[name])
        if latents.spec.shards == "append":
            written.files[shard_index_name(number)] = index_bytes(index, of_one_shard=True)
        else:
            indexes.append(index)
    if indexes:
        written.files[INDEX] = index_bytes(pa.concat_tables(indexes))
    return written


def _keep_shard(written: _Written, earlier: IndexedRows, shard: PlannedShard, number: int) -> None:
    """Share a shard of the earlier release, and its index file if it has one."""
    directory, metadata = earlier.release
    assert shard.kept is not None
    written.shards.append(metadata.shards[shard.kept].model_copy(update={"name": shard.name}))
    written.shared[shard.name] = earlier.files[shard.kept]
    name, earlier_name = shard_index_name(number), shard_index_name(shard.kept)
    if metadata.appends:
        written.shared[name] = directory / earlier_name
        written.files[name] = metadata.files[earlier_name]
    else:
        index = earlier.table.slice(earlier.shard_edges[shard.kept], shard.rows)
        if HASH not in index.column_names:
            index = index.append_column(HASH, [column_hashes(index["id"])])
        written.files[name] = index_bytes(index, of_one_shard=True)


def _locate_items(lazy: LazyLatents, rows: pa.Table) -> tuple[pa.Table, list[StoredItems]]:
    """Add to the rows where each view and caption is stored, and return the lookups too.

    The new columns are prefixed with the number of their view, or with `TEXT`.
    """
    latents, views = lazy.latents, lazy.view_items(rows)
    stored = [lazy.stored(latents.views, *views)]
    wanted = {str(number): (names, stored[0]) for number, names in enumerate(views)}
    if latents.texts:
        stored.append(lazy.stored_texts(rows))
        wanted[TEXT] = rows[TEXT], stored[1]
    for prefix, (names, found) in wanted.items():
        places = left_join(pa.table({ITEM: names}), found.table, ITEM)
        if places["stored_in"].null_count:
            raise _vanished(latents)
        for name in PLACE:
            rows = rows.append_column(f"{prefix}/{name}", places[name])
    return rows, stored


def _cached_parts(rows: pa.Table) -> set[str]:
    """Return the names of the cached parts among the places that `_locate_items` added."""
    names = (name for name in rows.column_names if not name.startswith(METADATA_PREFIX))
    prefixes = [name.removesuffix("/schema") for name in names if name.endswith("/schema")]
    urls = (
        rows[f"{prefix}/stored_in"].filter(pc.equal(rows[f"{prefix}/schema"], IN_A_PART))
        for prefix in prefixes
    )
    return {url.rpartition("/")[2] for column in urls for url in column.unique().to_pylist()}


def _vanished(latents: LatentSet) -> DamagedError:
    return DamagedError(
        f"Cached latents vanished from {latents.views.parts.folder.parent}. Run again."
    )


def _empty_text(latents: LatentSet, stored: StoredItems) -> bytes:
    """Return the file with the embedding of the empty caption."""
    assert latents.texts
    if not len(place := having(stored.table, ITEM, [EMPTY_CAPTION])[:1]):
        raise _vanished(latents)
    outputs = ItemReader(latents.texts, stored.schemas).read(place)
    del outputs[TEXT_TRUNCATED]
    np.savez(file := io.BytesIO(), **{key: without_bfloat16(x[0]) for key, x in outputs.items()})
    return file.getvalue()


def _reencode_damaged(lazy: LazyLatents, damaged: set[str]) -> None:
    """Stop using the files at these URLs, and encode their rows again."""
    caches = [items.parts for items in lazy.latents.items]
    for url in damaged:
        if url in lazy.distrusted:
            raise DamagedError(f"{url} is still damaged after being rewritten. Check the disk.")
        if parts := next((cache for cache in caches if url.startswith(cache.folder.url)), None):
            if locate(url).is_file():  # or another run has just released its rows
                parts.discard(url)
        else:
            log.warning(f"{url} is damaged, so no rows are reused from it.")
    lazy.distrusted |= damaged
    lazy.encode_missing()


def _by_shard(planned: list[PlannedShard], rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Yield the name and the rows of each shard to write. The column `shard` has the name too."""
    start = 0
    for shard in (shard for shard in planned if shard.kept is None):
        names = constant(shard.name, shard.rows)
        yield shard.name, rows.slice(start, shard.rows).append_column("shard", names)
        start += shard.rows


def _write_shard(context: _Context, rows: pa.Table, advance: Advance) -> pa.Table:
    """Write one shard, and return each row's offset, length, checksum and any bucket.

    If a stored latent is damaged, return its file's URL in a `damaged` column instead.
    """
    latents, codec = context.latents, Codec(context.schema)
    readers = list(map(ItemReader, latents.items, context.stored_schemas))
    by_view, buckets, row_bytes = latents.keys_by_view, list[str](), latent_bytes(latents)

    def read(reader: ItemReader, block: pa.Table, prefix: object) -> Outputs:
        return reader.read(pa.table({name: block[f"{prefix}/{name}"] for name in PLACE}))

    def records(block: pa.Table) -> Iterator[Strings]:
        views = [read(readers[0], block, n) for n in range(len(latents.key.view_names))]
        encoded = views[0] | {key: stack_views([view[key] for view in views]) for key in by_view}
        encoded |= read(readers[1], block, TEXT) if latents.key.text else {}
        buckets.extend(f"{height}x{width}" for height, width in encoded.get(BUCKET, ()))
        for start in range(0, len(block), step := block_rows(row_bytes)):
            part = block.slice(start, step)
            values = {key: array[start : start + step] for key, array in encoded.items()}
            columns = {"id": part["id"].to_pylist(), **latents.nested(values, Columns)}
            if context.labels:
                columns["label"] = positions_in(part["label"], pa.array(context.labels))
            advance(len(part))
            yield codec.encode(Columns({**columns, **column_batches(metadata_of(part))}))

    shard = context.directory / rows["shard"][0].as_py()
    at_once = _READ_BYTES if isinstance(shard, Disk) else _REMOTE_READ_BYTES
    with shard.scratch() as path:
        blocks = slices(rows, min(at_once // row_bytes + 1, _MAX_READ_ROWS))
        try:
            written = write_records(path, chain.from_iterable(map(records, blocks)))
        except DamagedRowError as error:
            return pa.table({"damaged": [error.file.url]})
        shard.adopt(path)
    digests = constant(written.file.digest, len(rows))
    result = written.rows.append_column("shard", rows["shard"]).append_column("digest", digests)
    return result.append_column(BUCKET, pa.array(buckets)) if buckets else result


def _shard(planned: PlannedShard, result: pa.Table) -> Shard:
    return Shard(
        name=planned.name,
        split=planned.split,
        rows=len(result),
        size=pc.sum(result["length"]).as_py(),
        digest=result["digest"][0].as_py(),
    )


def lineage_of(lazy: LazyLatents, run: str | None) -> Lineage:
    latents, index = lazy.latents, lazy.tensors.index
    backend = backend_for((checkpoint := latents.key.checkpoint).kind)
    source = index.source.model_dump(mode="json", exclude_defaults=True, exclude={"keep_tensors"})
    libraries = [*backend.libraries_of(checkpoint)]
    libraries += ["openvino"] if ir.DEVICE in lazy.devices or latents.key.quantized else []
    libraries += latents.key.text.checkpoint.libraries if latents.key.text else ()
    return Lineage(
        images=ImagesLineage(
            name=index.name,
            source=source,
            digest=index.digest,
            count=index.count,
            rejected=len(lazy.tensors.rejected),
            patterns=index.patterns,
            left_out=index.left_out,
            decisions=index.review.applied if index.review else {},
            array_dtypes=index.array_dtypes,
            renamed_classes=index.renamed_classes,
        ),
        libraries=library_versions(*(["dagster"] if run else []), "pillow", *libraries),
        devices=lazy.device_names,
        runtimes=lazy.runtimes,
        dagster_run=run,
        shards="append" if latents.spec.shards == "append" else None,
        **dict(latents.key),
    )
