"""Write a set's shards from its stored latents, ids, labels and metadata.

This is the second half of the `latent_tfrecords` asset, after `encode`.
"""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.arrow_data import without_bfloat16
from latentry.dataset.index import TEXT
from latentry.encoders.backends import backend_for
from latentry.encoders.batching import Outputs
from latentry.encoders.casting import output_tensors, stack_views
from latentry.errors import DamagedError
from latentry.ingest.arrow import column_batches
from latentry.pipeline.latent_tfrecords.encode import LazyLatents
from latentry.pipeline.latent_tfrecords.items import EMPTY_CAPTION, ITEM
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet, record_features
from latentry.pipeline.latent_tfrecords.stored_latents import (
    IN_A_PART,
    PLACE,
    ItemReader,
    StoredItems,
)
from latentry.pipeline.release.draft import library_versions, write_draft
from latentry.schemas.features import Schema
from latentry.schemas.latent_key import BUCKET, TEXT_TRUNCATED
from latentry.schemas.manifests import Candidate, Counts
from latentry.schemas.release import ImagesLineage, Lineage, Shard
from latentry.sources.entries import METADATA_PREFIX, metadata_of
from latentry.store.fs import Location
from latentry.store.releases import EMPTY_TEXT
from latentry.support.arrow_ops import having, left_join, slices, tally, to_numpy
from latentry.support.progress import Advance, bar, log
from latentry.tfrecord import shards
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.leaves import numpy_dtype
from latentry.tfrecord.shards import DamagedRowError, block_rows, write_records
from latentry.tfrecord.shred import Columns
from latentry.tfrecord.spans import Strings
from latentry.tfrecord.tfds import shard_name

_INDEXED = ["id", "split", "image", "label", "metadata_crc", TEXT]
_TYPICAL_TOKENS = 64


@dataclass(frozen=True)
class _Context:
    latents: LatentSet
    schema: Schema
    labels: tuple[str, ...]
    stored_schemas: list[tuple[Schema, ...]]  # for each of `latents.items`
    directory: Location


def write_candidate(lazy: LazyLatents, run: str | None) -> Candidate:
    """Write the set as a candidate for release.

    If a release already has this content, nothing is written and that release is the candidate.
    """
    latents, store = lazy.latents, lazy.latents.store
    unchecked: set[str] = set()
    retractions = store.retractions(*latents.key.cache_digests)
    if not (release := lazy.place().existing):
        directory = store.new_work()
        schema = Schema(features=record_features(latents, lazy.contents))
        written, index, parts, files = _write_shards(lazy, schema, directory)
        unchecked = parts.difference(*(items.parts.approved() for items in latents.items))
        release = write_draft(
            directory,
            name=latents.name,
            description=latents.spec.description,
            notes=latents.spec.notes,
            placement=lazy.place(),
            fingerprint=lazy.contents.fingerprint,
            schema=schema,
            shards=written,
            index=index,
            lineage=lineage_of(lazy, run),
            files=files,
        )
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
        unchecked_parts=sorted(unchecked),
        retractions=retractions,
        devices=lazy.device_names,
        speed=lazy.speed,
        device_warnings=sorted(filter(None, {device.warning for device in lazy.devices})),
    )


def latent_bytes(latents: LatentSet) -> int:
    """Return the bytes that are encoded for one row. With buckets or text, it is an estimate."""
    key, size = latents.key, 0
    growth = math.prod(key.recipe.size) / math.prod(key.checkpoint.recipe.size)
    for name, tensor in output_tensors(key).items():
        values = math.prod(filter(None, key.checkpoint.outputs[name].shape))
        values = math.ceil(values * growth) if None in tensor.shape else values
        size += values * numpy_dtype(tensor.dtype).itemsize * len(key.view_names)
    for tensor in latents.texts.tensors.values() if latents.texts else ():
        values = math.prod(side or _TYPICAL_TOKENS for side in tensor.shape)
        size += values * numpy_dtype(tensor.dtype).itemsize
    return size


def _write_shards(
    lazy: LazyLatents, schema: Schema, directory: Location
) -> tuple[list[Shard], pa.Table, set[str], dict[str, bytes]]:
    """Write every shard, re-encoding the items whose stored results turn out to be damaged.

    Return the shards, the row index, the names of the cached parts that rows came from, and the
    release's other files.
    """
    latents, labels = lazy.latents, lazy.tensors.index.labels
    while True:
        rows, stored = _locate_items(lazy)
        schemas = [each.schemas for each in stored]
        context = _Context(latents, schema, labels, schemas, directory)
        with bar("Writing", len(rows)) as advance:
            results = list(
                lazy.compute.map(_write_shard, context, _by_shard(latents, rows), advance)
            )
        failures = [result for result in results if "damaged" in result.column_names]
        damaged = {result["damaged"][0].as_py() for result in failures}
        try:
            files = {EMPTY_TEXT: _empty_text(latents, stored[-1])} if latents.texts else {}
        except DamagedRowError as error:
            damaged.add(error.file.url)
        if not damaged:
            break
        _reencode_damaged(lazy, damaged)
    by_name = {result["shard"][0].as_py(): result for result in results}
    parts = [(part, by_name[part["shard"][0].as_py()]) for part in _by_shard(latents, rows)]
    places = pa.concat_tables(result for _, result in parts)
    index = rows.select([name for name in rows.column_names if name in _INDEXED])
    for name in places.column_names:
        index = index.append_column(name, places[name])
    cached = (each.table.filter(pc.equal(each.table["schema"], IN_A_PART)) for each in stored)
    urls = [url for table in cached for url in table["stored_in"].unique().to_pylist()]
    names = {url.rpartition("/")[2] for url in urls}
    return [_shard(*pair) for pair in parts], index, names, files


def _locate_items(lazy: LazyLatents) -> tuple[pa.Table, list[StoredItems]]:
    """Return the rows with the place of each of their items, and what was found of each kind.

    The columns of a place start with the number of its view, or with `TEXT`.
    """
    latents, contents, views = lazy.latents, lazy.contents.rows, lazy.view_items()
    stored = [lazy.stored(latents.views, *views)]
    wanted = {str(number): (names, stored[0]) for number, names in enumerate(views)}
    if latents.texts:
        stored.append(lazy.stored_texts())
        wanted[TEXT] = contents[TEXT], stored[1]
    rows = contents.select(
        [
            name
            for name in contents.column_names
            if name in _INDEXED or name.startswith(METADATA_PREFIX)
        ]
    )
    for prefix, (names, found) in wanted.items():
        places = left_join(pa.table({ITEM: names}), found.table, ITEM)
        if places["stored_in"].null_count:
            raise _vanished(latents)
        for name in PLACE:
            rows = rows.append_column(f"{prefix}/{name}", places[name])
    return rows, stored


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
            parts.discard(url)
        else:
            log.warning(f"{url} is damaged, so no rows are reused from it.")
    lazy.distrusted |= damaged
    lazy.encode_missing()


def _by_shard(latents: LatentSet, rows: pa.Table) -> Iterator[pa.Table]:
    """Yield the rows of each shard, with its file name in a `shard` column."""
    start = 0
    for split, count in tally(rows["split"]).items():
        total = min(math.ceil(count * latent_bytes(latents) / shards.SHARD_BYTES), count)
        for number in range(total):
            first, stop = (count * n // total for n in (number, number + 1))
            name = shard_name(latents.name, split, number, total)
            part = rows.slice(start + first, stop - first)
            yield part.append_column("shard", pa.repeat(name, len(part)))
        start += count


def _write_shard(context: _Context, rows: pa.Table, advance: Advance) -> pa.Table:
    """Write one shard, and return each row's offset, length, checksum and any bucket.

    If a stored latent is damaged, return its file's URL in a `damaged` column instead.
    """
    latents, codec = context.latents, Codec(context.schema)
    readers = list(map(ItemReader, latents.items, context.stored_schemas))
    by_view, buckets = latents.keys_by_view, list[str]()

    def read(reader: ItemReader, block: pa.Table, prefix: object) -> Outputs:
        return reader.read(pa.table({name: block[f"{prefix}/{name}"] for name in PLACE}))

    def records(block: pa.Table) -> Strings:
        views = [read(readers[0], block, n) for n in range(len(latents.key.view_names))]
        encoded = views[0] | {key: stack_views([view[key] for view in views]) for key in by_view}
        encoded |= read(readers[1], block, TEXT) if latents.key.text else {}
        buckets.extend(f"{height}x{width}" for height, width in encoded.get(BUCKET, ()))
        columns = {"id": block["id"].to_pylist(), **latents.nested(encoded, Columns)}
        if context.labels:
            indices = pc.index_in(block["label"], pa.array(context.labels))
            columns["label"] = to_numpy(indices.fill_null(-1))
        advance(len(block))
        return codec.encode(Columns({**columns, **column_batches(metadata_of(block))}))

    shard = context.directory / rows["shard"][0].as_py()
    with shard.scratch() as path:
        blocks = slices(rows, block_rows(latent_bytes(latents)))
        try:
            written = write_records(path, map(records, blocks))
        except DamagedRowError as error:
            return pa.table({"damaged": [error.file.url]})
        shard.adopt(path)
    digests = pa.repeat(written.file.digest, len(rows))
    result = written.rows.append_column("shard", rows["shard"]).append_column("digest", digests)
    return result.append_column(BUCKET, pa.array(buckets)) if buckets else result


def _shard(rows: pa.Table, result: pa.Table) -> Shard:
    return Shard(
        name=result["shard"][0].as_py(),
        split=rows["split"][0].as_py(),
        rows=len(result),
        size=pc.sum(result["length"]).as_py(),
        digest=result["digest"][0].as_py(),
    )


def lineage_of(lazy: LazyLatents, run: str | None) -> Lineage:
    latents, index = lazy.latents, lazy.tensors.index
    backend = backend_for((checkpoint := latents.key.checkpoint).kind)
    source = index.source.model_dump(mode="json", exclude_defaults=True, exclude={"keep_tensors"})
    libraries = [*backend.libraries_of(checkpoint)]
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
            array_dtypes=index.array_dtypes,
        ),
        libraries=library_versions("dagster", "pillow", *libraries),
        devices=lazy.device_names,
        dagster_run=run,
        **dict(latents.key),
    )
