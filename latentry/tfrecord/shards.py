"""Write TFRecord shards, and read records back by their offsets."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from latentry.errors import DamagedError
from latentry.schemas.checkpoint import FileDigest
from latentry.store.fs import Disk, Location, locate
from latentry.support.arrow_ops import to_numpy
from latentry.support.digests import Hasher
from latentry.support.threads import shared_pool, thread_map
from latentry.tfrecord import framing
from latentry.tfrecord.spans import Buffer, Ints, Spans, Strings, boundaries

SHARD_BYTES = 256 << 20
BLOCK_BYTES = 2 << 20
BLOCK_ROWS = 8192

_REMOTE_FILES = 64
_SYNC_BYTES = 32 << 20

ReadRanges = Callable[[Any, list[int], list[int], memoryview], None]  # a file, starts, sizes, into


def block_rows(row_bytes: float) -> int:
    """Return the number of rows to process at once.

    A block is large enough to amortise numpy's overhead, and small enough to stay in the CPU cache.
    """
    return int(min(max(BLOCK_BYTES // max(row_bytes, 1), 1), BLOCK_ROWS))


class Written(NamedTuple):
    file: FileDigest
    rows: pa.Table  # offset, length, crc


def write_records(path: Path, blocks: Iterable[Strings], sync: bool = False) -> Written:
    """Write blocks of records to one file, and return its digest and the index of its records.

    With `sync`, the disk works while the next blocks are made, so that a later fsync is quick.
    """
    hasher = Hasher()
    lengths, crcs = [np.empty(0, np.int64)], [np.empty(0, np.uint32)]
    with path.open("wb") as file, ThreadPoolExecutor(1) as disk:
        syncs: list[Future[None]] = []

        def write(frames: framing.Frames) -> framing.Frames:
            hasher.update(frames.data)
            file.write(frames.data)
            if sync and file.tell() > _SYNC_BYTES * (len(syncs) + 1):
                syncs.append(disk.submit(os.fsync, file.fileno()))
            return frames

        # Hashing and writing release the GIL, so they overlap with encoding the next block.
        for frames in thread_map(write, map(framing.frame, blocks), threads=1):
            lengths.append(frames.lengths)
            crcs.append(frames.crcs)
        for pending in syncs:
            pending.result()  # only the first fsync after a failed write reports it
    edges = boundaries(np.concatenate(lengths))
    rows = pa.table({"offset": edges[:-1], "length": np.diff(edges), "crc": np.concatenate(crcs)})
    return Written(FileDigest(size=int(edges[-1]), digest=hasher.digest()), rows)


class Places(NamedTuple):
    """The locations of rows. Each row has an index into `files`, a byte range and a checksum."""

    files: list[Location]
    file: Ints
    offset: Ints
    length: Ints
    crc: framing.Checksums

    @classmethod
    def of(cls, rows: pa.Table) -> "Places":
        """Build from a table whose column `stored_in` has each row's URL, dictionary-encoded."""
        urls = rows["stored_in"].combine_chunks()
        used, file = np.unique(to_numpy(urls.indices), return_inverse=True)
        files = list(map(locate, urls.dictionary.take(used).to_pylist()))
        return cls(files, file, *(to_numpy(rows[name]) for name in ("offset", "length", "crc")))

    def take(self, rows: Any) -> "Places":
        per_row = (self.file, self.offset, self.length, self.crc)
        return Places(self.files, *(column[rows] for column in per_row))


class DamagedRowError(DamagedError):
    def __init__(self, file: Location, problem: str, offset: int | None = None) -> None:
        super().__init__(file, problem, offset)
        self.file, self.problem, self.offset = file, problem, offset

    def __str__(self) -> str:
        where = "" if self.offset is None else f" at byte {self.offset}"
        return f"{self.file} {self.problem}{where}."


def read_places(places: Places, read: ReadRanges | None = None) -> tuple[Buffer, Spans]:
    """Read byte ranges into one buffer, and return their spans in the order requested.

    Each file is read in order, and adjacent ranges are merged. Remote files are read at the same
    time. `read` replaces the files' own `read_ranges`.
    """
    order = np.lexsort((places.offset, places.file))
    ordered = places.take(order)
    edges = boundaries(ordered.length)
    buffer = np.empty(edges[-1], np.uint8)
    new_file = np.diff(ordered.file, prepend=-1) != 0
    new_run = new_file | (ordered.offset != np.roll(ordered.offset + ordered.length, 1))

    def read_file(rows: tuple[int, int]) -> None:
        first, stop = rows
        runs = first + np.flatnonzero(new_run[first:stop])
        starts, sizes = ordered.offset[runs], np.diff(edges[runs], append=edges[stop])
        file, into = places.files[ordered.file[first]], buffer.data[edges[first] : edges[stop]]
        try:
            (read or type(file).read_ranges)(file, starts.tolist(), sizes.tolist(), into)
        except FileNotFoundError:
            raise DamagedRowError(file, "is missing") from None
        except EOFError:
            raise DamagedRowError(file, "is truncated") from None

    by_file = pairwise([*np.flatnonzero(new_file).tolist(), len(order)])
    is_remote = len(order) and not isinstance(places.files[ordered.file[0]], Disk)
    list((shared_pool("files", _REMOTE_FILES).map if is_remote else map)(read_file, by_file))
    starts = np.empty(len(order), np.int64)
    starts[order] = edges[:-1]
    return buffer, Spans(starts, places.length)


def read_records(
    places: Places, checksums: bool = True, read: ReadRanges | None = None
) -> tuple[Buffer, Spans]:
    """Read records, optionally verify their checksums, and return the spans of their data."""
    buffer, frames = read_places(places, read)
    if checksums and len(damaged := framing.damaged_frames(buffer, frames, places.crc)):
        row = damaged[0]
        file = places.files[places.file[row]]
        raise DamagedRowError(file, "fails its checksum", int(places.offset[row]))
    return buffer, framing.payloads(frames)
