"""Write a set's shards from its stored latents, ids, labels and metadata.

This is the second half of the `latent_tfrecords` asset, after `encode`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from latentry.encoders.backends import backend_for
from latentry.errors import DamagedError
from latentry.ingest.arrow import column_batches
from latentry.pipeline.latent_tfrecords.encode import LazyLatents
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet, record_features
from latentry.pipeline.latent_tfrecords.stored_latents import IN_A_PART, LatentReader
from latentry.pipeline.release.draft import library_versions, write_draft
from latentry.schemas.features import Schema
from latentry.schemas.manifests import Candidate, Counts
from latentry.schemas.release import ImagesLineage, Lineage, Shard
from latentry.sources.entries import METADATA_PREFIX, metadata_of
from latentry.store.fs import Location
from latentry.support.arrow_ops import left_join, slices, tally, to_numpy
from latentry.support.progress import Advance, bar, log
from latentry.tfrecord import shards
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.leaves import schema_leaves
from latentry.tfrecord.shards import DamagedRowError, block_rows, write_records
from latentry.tfrecord.shred import Columns
from latentry.tfrecord.spans import Strings
from latentry.tfrecord.tfds import shard_name

_INDEXED = ["id", "split", "image", "label", "metadata_crc"]


@dataclass(frozen=True)
class _Context:
    latents: LatentSet
    schema: Schema
    labels: tuple[str, ...]
    stored_schemas: tuple[Schema, ...]
    directory: Location


def write_candidate(lazy: LazyLatents, run: str | None) -> Candidate:
    """Write the set as a candidate for release.

    If a release already has this content, nothing is written and that release is the candidate.
    """
    latents, store = lazy.latents, lazy.latents.store
    unchecked: set[str] = set()
    retractions = store.retractions(latents.key.digest)
    if not (release := lazy.place().existing):
        directory = store.new_work()
        schema = Schema(features=record_features(latents, lazy.contents))
        written, index, parts = _write_shards(lazy, schema, directory)
        unchecked = parts - latents.parts.approved()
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
        )
    rows, rejected = len(lazy.contents.rows), len(lazy.tensors.rejected)
    images, encoded = lazy.tensors.index.count, min(lazy.encoded, rows)
    return Candidate(
        directory=store.relative(release.directory),
        metadata=release.metadata,
        counts=Counts(images=images, encoded=encoded, reused=rows - encoded, rejected=rejected),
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
    """Return the size in bytes of one row's latent."""
    return sum(leaf.element_bytes for leaf in schema_leaves(latents.part_schema)["latent"])


def _write_shards(
    lazy: LazyLatents, schema: Schema, directory: Location
) -> tuple[list[Shard], pa.Table, set[str]]:
    """Write every shard, re-encoding the rows whose stored latents turn out to be damaged.

    Return the shards, the row index, and the names of the cached parts that rows came from.
    """
    latents = lazy.latents
    while True:
        stored = lazy.stored()
        metadata = [name for name in lazy.table.column_names if name.startswith(METADATA_PREFIX)]
        rows = left_join(lazy.contents.rows.select([*_INDEXED, *metadata]), stored.table, "image")
        if rows["stored_in"].null_count:
            raise DamagedError(f"Cached latents vanished from {latents.parts.folder}. Run again.")
        context = _Context(latents, schema, lazy.tensors.index.labels, stored.schemas, directory)
        shard_rows = _by_shard(latents, rows)
        with bar("Writing", len(rows)) as advance:
            results = list(lazy.compute.map(_write_shard, context, shard_rows, advance))
        failures = [result for result in results if "damaged" in result.column_names]
        damaged = {result["damaged"][0].as_py() for result in failures}
        if not damaged:
            break
        _reencode_damaged(lazy, damaged)
    by_name = {result["shard"][0].as_py(): result for result in results}
    parts = [(part, by_name[part["shard"][0].as_py()]) for part in _by_shard(latents, rows)]
    places = pa.concat_tables(result for _, result in parts)
    index = rows.select(_INDEXED)
    for name in ("shard", "offset", "length", "crc"):
        index = index.append_column(name, places[name])
    urls = rows.filter(pc.equal(rows["schema"], IN_A_PART))["stored_in"].unique().to_pylist()
    return [_shard(*pair) for pair in parts], index, {url.rpartition("/")[2] for url in urls}


def _reencode_damaged(lazy: LazyLatents, damaged: set[str]) -> None:
    """Stop using the files at these URLs, and encode their rows again."""
    parts = lazy.latents.parts
    for url in damaged:
        if url in lazy.distrusted:
            raise DamagedError(f"{url} is still damaged after being rewritten. Check the disk.")
        if url.startswith(parts.folder.url):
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
    """Write one shard, and return each row's offset, length and checksum.

    If a stored latent is damaged, return its file's URL in a `damaged` column instead.
    """
    latents, codec = context.latents, Codec(context.schema)
    reader = LatentReader(latents, context.stored_schemas)

    def records(block: pa.Table) -> Strings:
        columns = {"id": block["id"].to_pylist(), "latent": latents.column(reader.read(block))}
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
    return written.rows.append_column("shard", rows["shard"]).append_column("digest", digests)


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
        libraries=library_versions("dagster", "pillow", *backend.libraries_of(checkpoint)),
        devices=lazy.device_names,
        dagster_run=run,
        **dict(latents.key),
    )
