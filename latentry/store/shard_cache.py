"""A bounded local cache of remote shards, filled in large chunks as their rows are read.

A request takes as long as the transfer of many rows, so a shuffled pass is only fast if the rows
come in chunks. Under a shuffle no eviction policy beats keeping a fixed part of the data, so a
pass reserves as many of its shards as fit, and reads the others directly.

Each shard has a folder with a sparse copy and a marker for each finished chunk. All processes of
a user share it. Nothing is synced or trusted: readers verify every record that they take from it.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from latentry.errors import SpecError
from latentry.store.fs import Disk, Location, user_cache
from latentry.support.threads import shared_pool

SIZE_VARIABLE = "LATENTRY_CACHE_GB"
CHUNK_BYTES = 4 << 20

_DEFAULT_GB = 20
_DOWNLOADS = 16
_DATA = "data"
_FOLDER = re.compile(r"[0-9a-f]{32}-([0-9]+)")  # a digest, and the shard's size


@dataclass(frozen=True)
class CachedShard:
    """A remote shard, and its folder in the cache."""

    remote: Location
    size: int
    folder: Path

    def read_ranges(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> None:
        """Read the ranges. Raise OSError if the cache is full, or has evicted this shard."""
        first = np.array(starts) // CHUNK_BYTES
        last = (np.array(starts) + sizes - 1) // CHUNK_BYTES
        spans = set(zip(first.tolist(), last.tolist(), strict=True))
        needed = {chunk for low, high in spans for chunk in range(low, high + 1)}
        finished = set(os.listdir(self.folder))
        missing = [chunk for chunk in sorted(needed) if f"{chunk}.done" not in finished]
        list(shared_pool("chunks", _DOWNLOADS).map(self._download, missing))
        Disk(str(self.folder / _DATA)).read_ranges(starts, sizes, into)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _download(self, chunk: int) -> None:
        marker, start = self.folder / f"{chunk}.done", chunk * CHUNK_BYTES
        # The lock makes the ranks and workers of a machine download each chunk once.
        with (self.folder / _DATA).open("r+b") as data, FileLock(self.folder / f"{chunk}.lock"):
            if not marker.exists():
                content = memoryview(bytearray(min(CHUNK_BYTES, self.size - start)))
                self.remote.read_ranges([start], [len(content)], content)
                data.seek(start)
                data.write(content)
                data.flush()
                marker.touch()


def cache_limit() -> int:
    """Return the most bytes that the cache may hold."""
    text = os.environ.get(SIZE_VARIABLE) or str(_DEFAULT_GB)
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        raise SpecError(
            f"{SIZE_VARIABLE} is {text!r}. Set it to a number of gigabytes, such as 50."
        )
    return int(float(text) * 1e9)


def reserve(sizes: Mapping[str, int]) -> dict[str, Path]:
    """Make room for shards, given by digest, and return the folders of those that fit.

    The shards that were used longest ago are evicted. Half of the disk's free space is left alone.
    """
    root = user_cache() / "shards"
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(root / "lock"):
        held = {
            folder: int(match[1])
            for folder in sorted(root.iterdir(), key=os.path.getmtime)
            if (match := _FOLDER.fullmatch(folder.name))
        }
        written = sum(data.stat().st_blocks * 512 for data in root.glob(f"*/{_DATA}"))
        room = min(cache_limit(), (written + shutil.disk_usage(root).free) // 2)
        wanted = {digest: root / f"{digest}-{size}" for digest, size in sizes.items()}
        folders = {}
        for digest in sorted(wanted, key=lambda digest: wanted[digest] not in held):
            if sizes[digest] <= room:
                folders[digest] = wanted[digest]
                room -= sizes[digest]
                held.pop(wanted[digest], None)
        for folder, size in reversed(held.items()):
            if (room := room - size) < 0:
                shutil.rmtree(folder, ignore_errors=True)
        for folder in folders.values():
            if not (folder / _DATA).exists():
                shutil.rmtree(folder, ignore_errors=True)  # its markers would be wrong
                folder.mkdir(exist_ok=True)
                (folder / _DATA).touch()
            os.utime(folder)
    return folders
