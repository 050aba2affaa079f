"""Find and read the existing results of work items, in cached parts or in a set's releases."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.index import IndexedRows
from latentry.encoders.batching import Outputs
from latentry.encoders.casting import empty_outputs
from latentry.errors import DamagedError
from latentry.pipeline.latent_tfrecords.items import ITEM, Items
from latentry.schemas.features import Schema, tensors_in
from latentry.store.fs import locate
from latentry.store.releases import Release
from latentry.support.arrow_ops import having, to_numpy, without
from latentry.support.progress import log
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.shards import Places, read_records
from latentry.tfrecord.shred import unshred_column
from latentry.tfrecord.values import object_array

IN_A_PART = 0  # the `schema` of items that are in a cached part, not in a release
PLACE = ["stored_in", "offset", "length", "crc", "view", "schema"]

_RELEASES_SEARCHED = 8


@dataclass(frozen=True)
class StoredItems:
    table: pa.Table  # ITEM and PLACE, where `schema` is an index into `schemas`
    schemas: tuple[Schema, ...]


def find_stored(
    items: Items, name: str, wanted: pa.ChunkedArray, distrusted: Collection[str] = ()
) -> StoredItems:
    """Locate the wanted items, ignoring the release shards in `distrusted`.

    The releases of the set `name` are searched before the cache, because they passed validation.
    """
    schemas, tables, releases = [items.schema], [], items.store.releases(name)
    for version in releases.usable()[::-1][:_RELEASES_SEARCHED]:
        try:
            release = releases.get(version)
            if not len(wanted) or not items.are_in(release.metadata):
                continue
            held = having(items.of_release(IndexedRows(release)), ITEM, wanted)
        except DamagedError as error:
            log.warning(f"No rows are reused from {name}@{version}. {error}")
            continue
        tables.append(without(in_release(release, held, len(schemas)), "stored_in", distrusted))
        schemas.append(release.metadata.record_schema)
        wanted = wanted.filter(pc.invert(pc.is_in(wanted, tables[-1][ITEM])))
    if len(wanted) or not tables:
        cached = having(items.parts.catalogue(), ITEM, wanted)
        tables.append(_places(cached.append_column("view", _repeat(0, cached)), IN_A_PART))
    return StoredItems(pa.concat_tables(tables), tuple(schemas))


def in_release(release: Release, held: pa.Table, schema: int) -> pa.Table:
    """Convert rows of `Items.of_release` to rows of `StoredItems.table`."""
    urls = pc.binary_join_element_wise(release.directory.url, held["shard"], "/")
    return _places(held.append_column("stored_in", urls), schema)


class ItemReader:
    def __init__(self, items: Items, schemas: tuple[Schema, ...]) -> None:
        self._tensors, self._codecs = items.tensors, [Codec(schema) for schema in schemas]
        self._columns = list(dict.fromkeys(key.partition("/")[0] for key in items.tensors))

    def read(self, rows: pa.Table) -> Outputs:
        """Read the items at rows of `StoredItems.table`, or raise `DamagedRowError`."""
        files = {url: locate(url) for url in rows["stored_in"].unique().to_pylist()}
        places, schema_of_row = Places.of(rows, "stored_in", files), to_numpy(rows["schema"])
        outputs = empty_outputs(self._tensors, len(rows))
        for number in np.unique(schema_of_row).tolist():
            chosen = np.flatnonzero(schema_of_row == number)
            views = to_numpy(rows["view"])[chosen]
            for key, values in self._decode(
                self._codecs[number], places.take(chosen), views
            ).items():
                outputs[key][chosen] = values
        return outputs

    def _decode(self, codec: Codec, places: Places, views: np.ndarray) -> Outputs:
        features = codec.schema.columns
        names = [name for name in features if name.partition("/")[0] in self._columns]
        columns = codec.decode(*read_records(places), codec.leaves_for(names))
        stored = {k: t for name in names for k, t in tensors_in(features[name], name).items()}
        outputs = {}
        for key, tensor in self._tensors.items():
            values = unshred_column(stored[key], key, columns)
            if len(stored[key].shape) > len(tensor.shape):  # the record has every view
                picked = [row[view] for row, view in zip(values, views, strict=True)]
                values = object_array(picked) if None in tensor.shape else np.stack(picked)
            outputs[key] = values
        return outputs


def _places(table: pa.Table, schema: int) -> pa.Table:
    tagged = table.append_column("schema", _repeat(schema, table))
    return tagged.select([ITEM, *PLACE]).replace_schema_metadata()


def _repeat(number: int, table: pa.Table) -> pa.Array:
    return pa.repeat(pa.scalar(number, pa.int8()), len(table))
