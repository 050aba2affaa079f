"""Find and read the existing results of work items, in cached parts or in a set's releases."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from latentry.dataset.index_files import TEXT, index_names, read_index_files
from latentry.encoders.batching import Outputs
from latentry.encoders.casting import empty_outputs
from latentry.errors import DamagedError
from latentry.pipeline.latent_tfrecords.items import ITEM, Items
from latentry.schemas.features import Schema, tensors_in
from latentry.store.layout import Store
from latentry.store.releases import Release, Releases
from latentry.support.arrow_ops import having, to_numpy, without
from latentry.support.progress import log
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.shards import Places, read_records
from latentry.tfrecord.shred import unshred_column
from latentry.tfrecord.values import object_array

IN_A_PART = 0  # the `schema` of items that are in a cached part, not in a release
PLACE = ["stored_in", "offset", "length", "crc", "view", "schema"]

_RELEASES_SEARCHED = 8
_RELEASED = ".released"  # after SET@X.Y.Z, marks a release that has rows of deleted parts

# Takes a release and the URLs of some of its shards, and returns the URLs to avoid.
Damaged = Callable[[Release, set[str]], Collection[str]]


@dataclass(frozen=True)
class StoredItems:
    table: pa.Table  # the location of each item. The first match wins
    schemas: tuple[Schema, ...]  # of the records, by their `schema`


def find_stored(
    items: Items, name: str, wanted: pa.ChunkedArray, damaged: Damaged = lambda *_: ()
) -> StoredItems:
    """Locate the wanted items, ignoring the release shards that are `damaged`.

    Releases are searched before the cache, because they passed validation.
    """
    cached = items.parts.read()  # first, since another run may move its rows to a release
    schemas, tables, searched = [items.schema], [], set[str]()
    for releases, version in _releases_to_search(items, name) if len(wanted) else ():
        try:
            release = releases.get(version)
            held = _unsearched_items(items, release, searched)
        except DamagedError as error:
            log.warning(f"No rows are reused from {releases.name}@{version}. {error}")
            continue
        if held is not None:
            held = having(as_places(held, len(schemas)), ITEM, wanted)
            tables.append(without(held, "stored_in", damaged(release, _urls_in(held))))
            schemas.append(release.metadata.record_schema)
            wanted = without(pa.table({ITEM: wanted}), ITEM, tables[-1][ITEM])[ITEM]
        if not len(wanted):
            break
    tables.append(as_places(cached.append_column("view", _repeat(0, cached)), IN_A_PART))
    return StoredItems(pa.concat_tables(tables), tuple(schemas))


def drop_released_parts(store: Store, release: Release) -> None:
    """Delete the cached parts that the release holds, and leave a marker for other sets."""
    for items in (Items(store, digest, {}) for digest in release.metadata.cache_digests):
        if not (_may_borrow(items) and len(cached := items.parts.read())):
            continue
        if (held := _unsearched_items(items, release, set())) is None:
            continue
        others = without(cached.select([ITEM, "stored_in"]), ITEM, held[ITEM])
        if released := _urls_in(cached) - _urls_in(others):
            (items.parts.folder / f"{release.metadata.ref}{_RELEASED}").write(b"")
            items.parts.remove(released)


def _urls_in(table: pa.Table) -> set[str]:
    return set(table["stored_in"].unique().to_pylist())


def as_places(held: pa.Table, schema: int) -> pa.Table:
    """Convert rows of the cache or of `Items.of_release` to rows of `StoredItems.table`."""
    tagged = held.append_column("schema", _repeat(schema, held))
    return tagged.select([ITEM, *PLACE]).replace_schema_metadata()


def _may_borrow(items: Items) -> bool:
    """Return whether other sets' releases may be reused. After a retraction, any may be bad."""
    return not items.store.retractions(items.digest)


def _releases_to_search(items: Items, name: str) -> Iterator[tuple[Releases, str]]:
    """Yield the set's last releases, and those of any set that took rows out of the cache."""
    files = items.parts.folder.names() if _may_borrow(items) else ()
    markers = (file for file in files if file.endswith(_RELEASED))
    refs = dict.fromkeys(marker.removesuffix(_RELEASED) for marker in markers)
    for set_name in dict.fromkeys([name, *(ref.partition("@")[0] for ref in refs)]):
        usable = (releases := items.store.releases(set_name)).usable()[::-1]
        marked = [version for version in usable if f"{set_name}@{version}" in refs]
        own = usable[:_RELEASES_SEARCHED] if set_name == name else []
        yield from ((releases, v) for v in dict.fromkeys([*own, *marked[:_RELEASES_SEARCHED]]))


def _unsearched_items(items: Items, release: Release, searched: set[str]) -> pa.Table | None:
    """List a release's items, but not from index files that it shares with one already searched."""
    metadata, names = release.metadata, index_names(release.metadata)
    new = [n for n, name in enumerate(names) if metadata.files[name].digest not in searched]
    if not (new and items.are_in(metadata)):
        return None
    index = read_index_files(release, (names[n] for n in new), ["image", TEXT, *PLACE])
    searched.update(metadata.files[name].digest for name in names)
    return items.of_release(release, index, new if metadata.appends else None)


class ItemReader:
    def __init__(self, items: Items, schemas: tuple[Schema, ...]) -> None:
        self._tensors, self._codecs = items.tensors, [Codec(schema) for schema in schemas]
        self._columns = list(dict.fromkeys(key.partition("/")[0] for key in items.tensors))

    def read(self, rows: pa.Table) -> Outputs:
        """Read the items at rows of `StoredItems.table`, or raise `DamagedRowError`."""
        places, schema_of_row = Places.of(rows), to_numpy(rows["schema"])
        outputs = empty_outputs(self._tensors, len(rows))
        for number in np.unique(schema_of_row).tolist():
            chosen = np.flatnonzero(schema_of_row == number)
            views = to_numpy(rows["view"])[chosen]
            decoded = self._decode(self._codecs[number], places.take(chosen), views)
            for key, values in decoded.items():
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


def _repeat(number: int, table: pa.Table) -> pa.Array:
    return pa.repeat(pa.scalar(number, pa.int16()), len(table))
