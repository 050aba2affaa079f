"""Locate a release's rows through its index, and read them with integrity checks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from latentry.dataset.caching import plan_cache
from latentry.dataset.index_files import COLUMNS, RowGroups, index_names, read_index_files
from latentry.errors import DamagedError, SpecError
from latentry.schemas.release import ReleaseMetadata, Shard
from latentry.store.fs import Disk, Location
from latentry.store.references import enclosing_stores
from latentry.store.releases import Release
from latentry.store.shard_cache import CachedShard
from latentry.store.verification import known_stamps
from latentry.support.arrow_ops import to_numpy
from latentry.support.messages import choices
from latentry.support.threads import thread_map
from latentry.tfrecord import framing
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.leaves import Column, Leaf
from latentry.tfrecord.shards import DamagedRowError, Places, read_records
from latentry.tfrecord.spans import Buffer, Ints, MalformedError, Spans, boundaries

_PLACE = ["offset", "length", "crc"]
# This many rows of a large release are looked up one by one, before its whole index is loaded.
_SINGLE_ROWS = 64
_LARGE_ROWS = 100_000


class IndexedRows:
    """The rows of all the splits of a release, numbered in shard order. It keeps no file open."""

    def __init__(self, release: Release, checksums: bool = True) -> None:
        self.release = release
        self.checksums = checksums
        self.codec = Codec(release.metadata.record_schema)
        self.shard_edges = boundaries(np.array([shard.rows for shard in release.metadata.shards]))
        self.files = [release.directory / shard.name for shard in release.metadata.shards]
        self._stamps: dict[int, str | None] = {}  # of the shards whose size has been checked
        self._cached: dict[Location, CachedShard] = {}
        self._single_rows = _SINGLE_ROWS if self.shard_edges[-1] > _LARGE_ROWS else 0

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexedRows, (self.release, self.checksums)

    @classmethod
    def of_shard(
        cls, metadata: ReleaseMetadata, shard: Shard, file: Location, index: pa.Table
    ) -> Self:
        """Return the rows of one shard, which is in `file`, given its part of the index."""
        only = {"shards": (shard.model_copy(update={"name": file.name}),)}
        rows = cls(Release(file.parent, metadata.model_copy(update=only)))
        rows.table, rows._single_rows = index, 0
        return rows

    @cached_property
    def table(self) -> pa.Table:
        """The release's index, without the shards' names."""
        return self.columns(COLUMNS)

    def columns(self, names: Sequence[str]) -> pa.Table:
        """Return those of these columns that the index has, without loading the others."""
        if "table" in vars(self):
            return self.table.select([name for name in names if name in self.table.column_names])
        return read_index_files(self.release, index_names(self.release.metadata), names)

    @cached_property
    def places(self) -> Places:
        """The shard, byte range and checksum of every row."""
        return self._checked_places(np.arange(self.shard_edges[-1]), self.columns(_PLACE))

    @property
    def is_sparse(self) -> bool:
        """Whether so few rows have been asked for that the index is better left unread."""
        return self._single_rows > 0 and "places" not in vars(self)

    def find(self, id_: str) -> list[int]:
        """Return the rows with this id, without loading the index."""
        self._single_rows -= 1
        return list(self._row_groups.find(id_))

    @cached_property
    def _row_groups(self) -> RowGroups:
        return RowGroups(self.release)

    def _places_of(self, rows: Ints) -> Places:
        self._single_rows -= len(rows)
        if len(rows) and self.is_sparse:
            return self._checked_places(rows, self._row_groups.take(rows, _PLACE))
        return self.places.take(rows)

    def _checked_places(self, rows: Ints, index: pa.Table) -> Places:
        shards = np.searchsorted(self.shard_edges, rows, "right") - 1
        places = Places(self.files, shards, *(to_numpy(index[name]) for name in _PLACE))
        sizes = np.array([shard.size for shard in self.release.metadata.shards])
        if (
            len(index) != len(rows)
            or (places.offset < 0).any()
            or (places.length < framing.OVERHEAD).any()
            or (places.length > sizes[shards] - places.offset).any()
        ):
            raise DamagedError(f"The index of {self.release.directory} points outside its shards.")
        return places

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.release.directory, Disk)

    @property
    def threads(self) -> int:
        """How many blocks of rows to read at once."""
        return 4 if self.is_remote else 1

    def split_rows(self, split: str) -> range:
        metadata = self.release.metadata
        if not (shards := [n for n, shard in enumerate(metadata.shards) if shard.split == split]):
            hint = choices(str(split), metadata.splits, "splits")
            raise SpecError(f"{metadata.ref} has no split {split!r}. {hint}")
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
            shard = self.files[self.places.file[rows[0]]]
            raise DamagedError(f"{shard} does not match its schema: {error}.") from None

    def records(self, rows: Ints) -> tuple[Buffer, Spans]:
        """Read these rows as serialised Examples."""
        places = self._places_of(rows)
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
        verified = self._verified

        def verify(shard: int) -> None:
            self._check_size(shard)
            file, stamp = self.files[shard], self._stamps[shard]
            if ((digest := self.release.metadata.shards[shard].digest), stamp) in verified:
                return
            if file.digest() != digest:
                self.records(np.arange(*self.shard_edges[shard : shard + 2]))  # names the record
                raise DamagedRowError(file, "does not match its digest")
            if stamp:
                verified.add((digest, stamp))

        with self._naming_damage():
            list(thread_map(verify, shards))

    @cached_property
    def _verified(self) -> set[tuple[str, str]]:
        """The digests and stamps of intact shards, starting with those that the store noted."""
        verified: set[tuple[str, str]] = set()
        for store in enclosing_stores(self.release.location):
            with suppress(PermissionError):  # a reader may have access to the releases alone
                verified.update(known_stamps(store, self.release).items())
        return verified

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
        file, expected = self.files[shard], self.release.metadata.shards[shard].size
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
            self.release.check_not_removed()
            shard, record = self.files.index(error.file), ""
            if error.offset is not None:
                offsets = self.places.offset[slice(*self.shard_edges[shard : shard + 2])]
                record = f", at record {np.searchsorted(offsets, error.offset, 'right') - 1}"
            raise DamagedError(
                f"The shard {error.file} {error.problem}{record}. It is damaged, or it is the "
                "wrong file. Copy the release again."
            ) from None
