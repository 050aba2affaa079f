"""Choose which parts of a remote release one pass reads through the local cache."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from latentry.store.fs import Location, user_cache
from latentry.store.fs.location import REQUEST_COST_BYTES
from latentry.store.releases import Release
from latentry.store.shard_cache import CHUNK_BYTES, SIZE_VARIABLE, CachedShard, reserve
from latentry.support.digests import digest_values
from latentry.support.messages import byte_size
from latentry.support.progress import log
from latentry.tfrecord.shards import Places


def plan_cache(
    release: Release, places: Places, stamps: Mapping[int, str | None]
) -> dict[Location, CachedShard]:
    """Reserve room for the shards whose rows are cheaper to download in chunks than one by one.

    So a few scattered rows, or the end of a resumed epoch, do not download the whole release.
    """
    shards, count = release.metadata.shards, len(release.metadata.shards)
    sizes = np.array([shard.size for shard in shards])
    low, high = sizes.copy(), np.zeros(count, np.int64)
    np.minimum.at(low, places.file, places.offset // CHUNK_BYTES * CHUNK_BYTES)
    np.maximum.at(
        high, places.file, -(-(places.offset + places.length) // CHUNK_BYTES) * CHUNK_BYTES
    )
    one_by_one = np.bincount(places.file, places.length + REQUEST_COST_BYTES, count)
    worthwhile = np.flatnonzero((one_by_one > 0) & (one_by_one >= np.minimum(high, sizes) - low))
    # With the stamp, so that a shard that is replaced on the server is read again.
    numbers = {digest_values(shards[n].digest, stamps[n]): n for n in worthwhile.tolist()}
    if not numbers:
        return {}
    try:
        folders = reserve({key: shards[number].size for key, number in numbers.items()})
    except OSError as error:
        _warn_once(f"Cannot cache remote shards in {user_cache()}, so reading is slower: {error}")
        return {}
    if len(folders) < len(numbers) and (np.diff(places.file) < 0).any():
        _warn_once(
            f"A shuffled pass over {release.metadata.ref} is slower, because the local cache has "
            f"room for {len(folders):,} of its {len(numbers):,} shards, which together take "
            f"{byte_size(sizes[worthwhile].sum())}. Raise {SIZE_VARIABLE}, free some disk space, "
            "or use latentry pull."
        )
    files = {key: places.files[numbers[key]] for key in folders}
    return {
        files[key]: CachedShard(files[key], int(sizes[numbers[key]]), folders[key])
        for key in folders
    }


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
