"""Find and read existing latents, in cached parts or in a set's releases."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.index import IndexedRows
from latentry.encoders.batching import Outputs
from latentry.errors import DamagedError
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.schemas.features import Schema
from latentry.store.fs import locate
from latentry.support.arrow_ops import having, to_numpy, without
from latentry.support.progress import log
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.leaves import numpy_dtype
from latentry.tfrecord.shards import Places, read_records

IN_A_PART = 0  # the `schema` of rows that are in a cached part, not in a release

_COLUMNS = ["image", "stored_in", "offset", "length", "crc"]
_RELEASES_SEARCHED = 8


@dataclass(frozen=True)
class StoredLatents:
    table: pa.Table  # _COLUMNS, and `schema`: an index into `schemas`
    schemas: tuple[Schema, ...]


def find_stored(
    latents: LatentSet, images: pa.ChunkedArray, distrusted: Collection[str] = ()
) -> StoredLatents:
    """Locate the stored latents of these images, ignoring the release shards in `distrusted`.

    Releases are searched before the cache, because their rows have passed validation.
    """
    schemas, tables = [latents.part_schema], []
    releases = latents.store.releases(latents.name)
    for version in releases.usable()[::-1][:_RELEASES_SEARCHED]:
        try:
            release = releases.get(version)
            if not len(images) or release.metadata.fingerprint.key != latents.key.digest:
                continue
            table = IndexedRows(release).table
        except DamagedError as error:
            log.warning(f"No rows are reused from {latents.name}@{version}. {error}")
            continue
        urls = pc.binary_join_element_wise(release.directory.url, table["shard"], "/")
        table = without(table.append_column("stored_in", urls), "stored_in", distrusted)
        tables.append(_with_schema_column(having(table, "image", images), len(schemas)))
        schemas.append(release.metadata.record_schema)
        images = images.filter(pc.invert(pc.is_in(images, tables[-1]["image"])))
    if len(images) or not tables:
        cached = having(latents.parts.catalogue(), "image", images)
        tables.append(_with_schema_column(cached, IN_A_PART))
    return StoredLatents(pa.concat_tables(tables), tuple(schemas))


class LatentReader:
    def __init__(self, latents: LatentSet, schemas: tuple[Schema, ...]) -> None:
        self._tensors, self._keys = latents.tensors, latents.key.record_keys
        self._codecs = [Codec(schema) for schema in schemas]

    def read(self, rows: pa.Table) -> Outputs:
        """Read the latents for rows of `StoredLatents.table`, or raise `DamagedRowError`."""
        files = {url: locate(url) for url in rows["stored_in"].unique().to_pylist()}
        places, schema_of_row = Places.of(rows, "stored_in", files), to_numpy(rows["schema"])
        outputs = {
            name: np.empty((len(rows), *filter(None, tensor.shape)), numpy_dtype(tensor.dtype))
            for name, tensor in self._tensors.items()
        }
        for number in np.unique(schema_of_row).tolist():
            codec, chosen = self._codecs[number], np.flatnonzero(schema_of_row == number)
            columns = codec.decode(*read_records(places.take(chosen)), codec.leaves_for(["latent"]))
            for name, key in self._keys.items():
                outputs[name][chosen] = columns[key].values
        return outputs


def _with_schema_column(table: pa.Table, schema: int) -> pa.Table:
    tagged = table.select(_COLUMNS).append_column("schema", pa.repeat(schema, len(table)))
    return tagged.replace_schema_metadata()
