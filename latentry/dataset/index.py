"""Locate a release's rows through its index.parquet, and read them with integrity checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from latentry.dataset.caching import plan_cache
from latentry.errors import DamagedError
from latentry.schemas.latent_key import BUCKET
from latentry.store.documents import parse_table
from latentry.store.fs import Disk, Location
from latentry.store.releases import Release
from latentry.store.shard_cache import CachedShard
from latentry.support.threads import thread_map
from latentry.tfrecord import framing
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.leaves import Column, Leaf
from latentry.tfrecord.shards import DamagedRowError, Places, read_records
from latentry.tfrecord.spans import Buffer, Ints, MalformedError, Spans, boundaries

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
TEXT = "text"  # the digest of the encoded caption
OPTIONAL_COLUMNS = (BUCKET, TEXT)  # strings, in a set that has buckets or text


class IndexedRows:
    """The rows of all the splits of a release, numbered in shard order. It keeps no file open."""

    def __init__(self, release: Release, checksums: bool = True) -> None:
        self.release = release
        self.checksums = checksums
        self.codec = Codec(release.metadata.record_schema)
        self.shard_edges = boundaries(np.array([shard.rows for shard in release.metadata.shards]))
        self._stamps: dict[int, str | None] = {}  # of the shards whose size has been checked
        self._verified: set[tuple[int, str]] = set()  # shards with their stamps
        self._cached: dict[Location, CachedShard] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexedRows, (self.release, self.checksums)

    @cached_property
    def table(self) -> pa.Table:
        """The contents of index.parquet, verified against the digest in the release's metadata."""
        return parse_table(
            "release_index", self.release.read(INDEX), self.release.directory / INDEX
        )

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

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.release.directory, Disk)

    @property
    def threads(self) -> int:
        """How many blocks of rows to read at once."""
        return 4 if self.is_remote else 1

    def split_rows(self, split: str) -> range:
        shards = [n for n, shard in enumerate(self.release.metadata.shards) if shard.split == split]
        return range(self.shard_edges[shards[0]], self.shard_edges[shards[-1] + 1])

    def for_pass(self, rows: Ints) -> Self:
        """Return a reader for one pass over these rows. It caches a remote release's shards."""
        places = self.places  # now, so that no reading thread is inside a cached property at a fork
        if not self.is_remote:
            return self
        places = places.take(rows)
        self._check_sizes(places)
        reader = object.__new__(type(self))
        vars(reader).update(vars(self), _cached=plan_cache(self.release, places, self._stamps))
        return reader

    def read(self, rows: Ints, leaves: list[Leaf]) -> dict[str, Column]:
        """Read these rows and decode `leaves`. Raise `DamagedError` if a shard is damaged."""
        try:
            return self.codec.decode(*self.records(rows), leaves)
        except MalformedError as error:
            if len(rows) > 1:  # find the row, to name the right shard
                for half in np.array_split(rows, 2):
                    self.read(half, leaves)
            shard = self.places.files[self.places.file[rows[0]]]
            raise DamagedError(f"{shard} does not match its schema: {error}.") from None

    def records(self, rows: Ints) -> tuple[Buffer, Spans]:
        """Read these rows as serialised Examples."""
        places = self.places.take(rows)
        self._check_sizes(places)  # first, so that no buffer is allocated for an impossible length
        with self._naming_damage():
            if self._cached:
                try:
                    return read_records(places, True, self._read_cached)
                except DamagedRowError as error:  # it may be only the cached copy
                    if cached := self._cached.pop(error.file, None):
                        cached.discard()
            return read_records(places, self.checksums)

    def verify_shards(self, shards: list[int]) -> None:
        """Check whole shards against their digests, unless they are unchanged since the last check.

        This is for TensorFlow's reader, whose errors name no file, and which cannot detect an
        intact shard that is the wrong file.
        """

        def verify(shard: int) -> None:
            self._check_size(shard)
            file, stamp = self.places.files[shard], self._stamps[shard]
            if (shard, stamp) in self._verified:
                return
            if file.digest() != self.release.metadata.shards[shard].digest:
                self.records(np.arange(*self.shard_edges[shard : shard + 2]))  # names the record
                raise DamagedRowError(file, "does not match its digest")
            if stamp:
                self._verified.add((shard, stamp))

        with self._naming_damage():
            list(thread_map(verify, shards))

    def _read_cached(
        self, file: Location, starts: list[int], sizes: list[int], into: memoryview
    ) -> None:
        if cached := self._cached.get(file):
            try:
                return cached.read_ranges(starts, sizes, into)
            except OSError:  # the disk is full, or another pass needed the room
                self._cached.pop(file, None)
        return file.read_ranges(starts, sizes, into)

    def _check_sizes(self, places: Places) -> None:
        shards = np.flatnonzero(np.bincount(places.file)).tolist()
        if unchecked := [shard for shard in shards if shard not in self._stamps]:
            with self._naming_damage():
                list(thread_map(self._check_size, unchecked, 8 * self.threads))

    def _check_size(self, shard: int) -> None:
        file, expected = self.places.files[shard], self.release.metadata.shards[shard].size
        if not (stat := file.stat()):
            raise DamagedRowError(file, "is missing")
        if stat.size != expected:
            problem = f"has {stat.size:,} bytes instead of {expected:,}"
            raise DamagedRowError(file, problem, stat.size if stat.size < expected else None)
        self._stamps[shard] = stat.stamp

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedRowError as error:
            shard, record = self.places.files.index(error.file), ""
            if error.offset is not None:
                offsets = self.places.offset[slice(*self.shard_edges[shard : shard + 2])]
                record = f", at record {np.searchsorted(offsets, error.offset, 'right') - 1}"
            raise DamagedError(
                f"The shard {error.file} {error.problem}{record}. It is damaged, or it is the "
                "wrong file. Copy the release again."
            ) from None
