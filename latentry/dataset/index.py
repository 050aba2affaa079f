"""Locate a release's rows through its index.parquet, and read them with integrity checks."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import DamagedError
from latentry.store.documents import parse_table
from latentry.store.fs import Disk
from latentry.store.releases import Release
from latentry.support.digests import digest_bytes
from latentry.tfrecord import framing
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.leaves import Column, Leaf
from latentry.tfrecord.shards import DamagedRowError, Places, read_records
from latentry.tfrecord.spans import Ints, MalformedError, Spans, boundaries

INDEX = "index.parquet"
INDEX_SCHEMA = pa.schema(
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


class IndexedRows:
    """The rows of all the splits of a release, numbered in shard order. It keeps no file open."""

    def __init__(self, release: Release, checksums: bool = True) -> None:
        self.release = release
        self.checksums = checksums
        self.codec = Codec(release.metadata.record_schema)
        self.shard_edges = boundaries(np.array([shard.rows for shard in release.metadata.shards]))
        self._size_checked: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexedRows, (self.release, self.checksums)

    @cached_property
    def table(self) -> pa.Table:
        """The contents of index.parquet, verified against the digest in the release's metadata."""
        file = self.release.directory / INDEX
        data = file.read() if file.is_file() else b""
        if digest_bytes(data) != self.release.metadata.files[INDEX].digest:
            raise DamagedError(f"{file} is missing or damaged. Copy the release again.")
        return parse_table("release_index", data, file)

    @cached_property
    def places(self) -> Places:
        """The shard, byte range and checksum of every row."""
        directory, shards = self.release.directory, self.release.metadata.shards
        files = {shard.name: directory / shard.name for shard in shards}
        places = Places.of(self.table, "shard", files)
        room = np.array([shard.size for shard in shards])[places.file] - places.offset
        invalid = (places.offset < 0) | (places.length < framing.OVERHEAD) | (places.length > room)
        if invalid.any():
            raise DamagedError(f"{directory / INDEX} points outside its shards.")
        return places

    def split_rows(self, split: str) -> range:
        shards = [n for n, shard in enumerate(self.release.metadata.shards) if shard.split == split]
        return range(self.shard_edges[shards[0]], self.shard_edges[shards[-1] + 1])

    def read(self, rows: Ints, leaves: list[Leaf]) -> dict[str, Column]:
        """Read these rows and decode `leaves`. Raise `DamagedError` if a shard is damaged."""
        places = self.places.take(rows)
        try:
            # Check file sizes first, so that no buffer is allocated for an impossible length.
            shards = set(np.flatnonzero(np.bincount(places.file)).tolist())
            for shard in shards - self._size_checked:
                self._check_size(shard)
            return self.codec.decode(*read_records(places, self.checksums), leaves)
        except DamagedRowError as error:
            raise self._damage_error(self.places.files.index(error.file), error) from None
        except MalformedError as error:
            shard = places.files[places.file[0]]
            raise DamagedError(f"{shard} does not match its schema: {error}.") from None

    def verify_shard(self, shard: int) -> None:
        """Check a local shard's size and stored checksums against the index.

        TensorFlow's reader verifies each record, but cannot detect an intact shard that is the
        wrong file.
        """
        places = self.places.take(slice(*self.shard_edges[shard : shard + 2]))
        file = places.files[shard]
        assert isinstance(file, Disk)
        try:
            self._check_size(shard)
            mapped = np.memmap(file.path, np.uint8, "r")
            footers = framing.footers(mapped, Spans(places.offset, places.length))
            if len(wrong := np.flatnonzero(footers != places.crc)):
                raise DamagedRowError(file, "fails its checksum", int(places.offset[wrong[0]]))
        except DamagedRowError as error:
            raise self._damage_error(shard, error) from None

    def _check_size(self, shard: int) -> None:
        file, expected = self.places.files[shard], self.release.metadata.shards[shard].size
        if not (stat := file.stat()):
            raise DamagedRowError(file, "is missing")
        if stat.size != expected:
            problem = f"has {stat.size:,} bytes instead of {expected:,}"
            raise DamagedRowError(file, problem, stat.size if stat.size < expected else None)
        self._size_checked.add(shard)

    def _damage_error(self, shard: int, error: DamagedRowError) -> DamagedError:
        record = ""
        if error.offset is not None:
            offsets = self.places.offset[slice(*self.shard_edges[shard : shard + 2])]
            record = f", at record {np.searchsorted(offsets, error.offset, 'right') - 1}"
        return DamagedError(
            f"The shard {error.file} {error.problem}{record}. It is damaged, or it is the wrong "
            "file. Copy the release again."
        )
