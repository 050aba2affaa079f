"""The files of a release's index, which has a row for each record.

It is one file, or with `shards: append` one for each shard, so that it is shared with its shard.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import DamagedError
from latentry.schemas.latent_key import BUCKET
from latentry.schemas.release import INDEX, ReleaseMetadata
from latentry.store.documents import TableFile, parse_table, table_bytes
from latentry.store.releases import Release
from latentry.support.arrow_ops import conform
from latentry.support.digests import id_hashes
from latentry.support.spill import concat_spilling
from latentry.support.threads import thread_map
from latentry.tfrecord.spans import Ints, boundaries

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "split": pa.string(),
        "image": pa.string(),
        "shard": pa.string(),
        "offset": pa.int64(),
        "length": pa.int64(),
        "crc": pa.uint32(),
        "label": pa.string(),
        "metadata_crc": pa.uint32(),
    }
)
TEXT = "text"  # the digest of the encoded caption
HASH = "hash"  # of the id. In an encoded set, each shard is sorted by it
_OPTIONAL = pa.schema({BUCKET: pa.string(), TEXT: pa.string(), HASH: pa.uint64()})

COLUMNS = [name for name in (*SCHEMA.names, *_OPTIONAL.names) if name != "shard"]
_FILES_AT_ONCE = 8


def shard_index_name(number: int) -> str:
    return f"index-{number:05}.parquet"


def index_names(metadata: ReleaseMetadata) -> list[str]:
    return list(map(shard_index_name, range(len(metadata.shards)))) if metadata.appends else [INDEX]


def index_bytes(rows: pa.Table, of_one_shard: bool = False) -> bytes:
    """Serialise an index. A single shard's index omits its name, which each release changes."""
    fields = [*SCHEMA, *(field for field in _OPTIONAL if field.name in rows.column_names)]
    schema = pa.schema(field for field in fields if field.name in COLUMNS or not of_one_shard)
    return table_bytes("release_index", conform(rows, schema))


def read_index_files(release: Release, names: Iterable[str], columns: Collection[str]) -> pa.Table:
    """Read whole files, verified against the digests in the release's metadata."""

    def read(name: str) -> pa.Table:
        return parse_table("release_index", release.read(name), release.directory / name, columns)

    tables = thread_map(read, names := list(names), min(len(names), _FILES_AT_ONCE), ahead=2)
    return next(tables) if len(names) == 1 else concat_spilling(tables)


class RowGroups:
    """Reads a few rows of an index without loading it, verified by its page checksums."""

    def __init__(self, release: Release) -> None:
        def open_file(name: str) -> TableFile:
            file = release.directory / name
            if not (stat := file.stat()) or stat.size != release.metadata.files[name].size:
                release.check_not_removed()
                raise DamagedError(f"{file} is missing or damaged. Copy the release again.")
            return TableFile("release_index", file.random_access(stat.size), file)

        files = thread_map(open_file, index_names(release.metadata), _FILES_AT_ONCE)
        self._groups = [(file, n) for file in files for n in range(len(file.groups))]
        self._edges = boundaries(np.array([file.groups[n].num_rows for file, n in self._groups]))

    def take(self, rows: Ints, columns: Sequence[str]) -> pa.Table:
        """Return some columns of one or more rows."""
        found = []
        for row, place in zip(rows, np.searchsorted(self._edges, rows, "right") - 1, strict=True):
            file, number = self._groups[place]
            found.append(file.read(number, columns).slice(row - self._edges[place], 1))
        return pa.concat_tables(found)

    def find(self, id_: str) -> Iterator[int]:
        """Yield the rows with this id. Only groups whose range of hashes covers it are read."""
        hashed = int(id_hashes([id_])[0])
        for (file, number), first in zip(self._groups, self._edges.tolist(), strict=False):
            low, high = file.bounds(number, HASH) or (hashed, hashed)
            if low <= hashed <= high:
                matches = pc.indices_nonzero(pc.equal(file.read(number, ["id"])["id"], id_))
                yield from (first + row for row in matches.to_pylist())
