"""The search index of one column: its unit vectors, and for a large set their FAISS codes.

A query scans every row's 4-bit code, and then scores the best thousand exactly. An inverted file
or a graph would be faster, but loses recall on text queries and filters, which both lead away
from the clusters that those are built on.
"""

import os
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import StoredTensor
from latentry.dataset.vectors import Vectors, pooling_width, read_vectors, unit_length
from latentry.store.caches import Cache
from latentry.store.file_cache import CachedFile
from latentry.store.fs import Disk, user_cache
from latentry.store.references import enclosing_stores
from latentry.support.imports import needing_full_install, using_faiss
from latentry.support.progress import bar
from latentry.tfrecord.spans import Ints

EXACT_ROWS = 50_000

_SHORTLIST = 1000
_TRAINING_ROWS = 10_000
_BLOCK_ROWS = 16_384


class SearchIndex:
    """The index of one tensor of a release. Each of its files is built when it is first needed."""

    def __init__(self, source: IndexedRows, tensor: StoredTensor) -> None:
        self._source, self._tensor, metadata = source, tensor, source.release.metadata
        self._key = [shard.digest for shard in metadata.shards], tensor.key

    @cached_property
    def vectors(self) -> Vectors:
        """Every row's unit vector, mapped from the disk."""
        path = self._cached("vectors", self._write_vectors)
        rows = self._source.release.metadata.rows
        return np.asarray(np.memmap(path, np.float32, "r")).reshape(rows, -1)

    def nearest(
        self, query: Vectors, count: int, allowed: NDArray[np.bool_], exact: bool
    ) -> tuple[Ints, Vectors]:
        """Return up to `count` allowed rows and their cosines to a unit vector, best first."""
        if exact or np.count_nonzero(allowed) <= EXACT_ROWS or count > _SHORTLIST:
            rows = np.flatnonzero(allowed)
        else:
            rows = self._shortlist(query, max(_SHORTLIST, 10 * int(count)), allowed)
        blocks = np.array_split(rows, len(rows) // 2048 + 1)
        scores = np.concatenate([self.vectors[block] @ query for block in blocks])
        best = np.argsort(-scores, kind="stable")[:count]
        return rows[best], scores[best].clip(-1, 1)

    def _shortlist(self, query: Vectors, count: int, allowed: NDArray[np.bool_]) -> Ints:
        codes, bits = self._codes, np.packbits(allowed, bitorder="little")
        with using_faiss() as faiss:
            selector = None if allowed.all() else faiss.IDSelectorBitmap(bits)
            options = selector and faiss.SearchParameters(sel=selector)
            found: Ints = codes.search(_even(query[None]), count, params=options)[1][0]
        return np.sort(found[found >= 0])

    @cached_property
    def _codes(self) -> Any:
        purpose = f"Searching over {EXACT_ROWS:,} rows without exact=True"
        with needing_full_install(purpose), using_faiss() as faiss:
            return faiss.read_index(str(self._cached("codes", partial(self._write_codes, faiss))))

    def _write_vectors(self, path: Path) -> None:
        rows, width = self._source.release.metadata.rows, pooling_width(self._tensor)
        with path.open("wb") as file, bar("Indexing", rows) as advance:
            for block in read_vectors(self._source, np.arange(rows), [self._tensor], width):
                file.write(unit_length(block).tobytes())
                advance(len(block))

    def _write_codes(self, faiss: Any, path: Path) -> None:
        vectors = self.vectors
        training = _even(vectors[:: max(len(vectors) // _TRAINING_ROWS, 1)])
        # L2 ranks unit vectors as the cosine does, with less error where they lie close together.
        codes = faiss.IndexPQFastScan(training.shape[1], training.shape[1] // 2, 4)
        codes.train(training)
        with bar("Compressing", len(vectors)) as advance:
            for block in np.array_split(vectors, len(vectors) // _BLOCK_ROWS + 1):
                codes.add(_even(block))
                advance(len(block))
        with path.open("wb") as file:  # so that a full disk raises OSError
            file.write(faiss.serialize_index(codes))

    def _cached(self, name: str, write: Callable[[Path], None]) -> Path:
        """Return an intact file of the index, after writing it if need be."""
        entry = CachedFile.of(folder := _cache_folder(self._source), *self._key, name)
        folder.path.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{entry.location}.lock"):  # the processes of a machine build it once
            return Path(entry.get_or_create_large(write).url)


def _cache_folder(source: IndexedRows) -> Disk:
    """Return the store's folder of indexes, or the user's if the store cannot hold them."""
    for store in enclosing_stores(source.release.location):
        if isinstance(store.root, Disk) and os.access(store.root.url, os.W_OK):
            return store.root / Cache.SEARCH.value
    return Disk(str(user_cache() / "search"))


def _even(vectors: Vectors) -> Vectors:
    """Pad to an even width, because each code stands for two values."""
    return np.pad(vectors, ((0, 0), (0, vectors.shape[1] % 2)))
