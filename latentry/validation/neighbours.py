"""Find nearest neighbours: exactly in a small set, and through an inverted file in a large one.

The inverted file is FAISS's k-means and `knn`, applied one cell at a time. That turns the queries
of a cell into one matrix product, which is several times as fast as `IndexIVF` is on every row.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.vectors import Vectors
from latentry.support.imports import using_faiss
from latentry.support.progress import bar
from latentry.support.threads import thread_map
from latentry.tfrecord.spans import Ints

NEIGHBOURS = 10
EXACT_PAIRS = 20_000**2
NO_CELL = 0xFFFF

_PROBES = 12  # enough to find 98% of the pairs at cosine 0.96 in a million rows with no clusters
_TRAINING_ROWS_PER_CELL = 40
_BLOCK_ROWS = 4096

Block = tuple[Ints, Ints]  # queries, and the rows to compare them with
Nearest = tuple[Vectors, Ints]  # squared distances and rows, nearest first
Results = list[tuple[Ints, Nearest]]  # queries, and what was found for them


class _Rows(NamedTuple):
    numbers: Ints
    vectors: Vectors

    @classmethod
    def of(cls, vectors: NDArray[Any], numbers: Ints) -> Self:
        return cls(numbers, as_float32(vectors[numbers]))

    def where(self, mask: NDArray[np.bool_]) -> "_Rows":
        return _Rows(self.numbers[mask], self.vectors[mask])


def as_float32(vectors: NDArray[Any]) -> Vectors:
    if vectors.dtype != np.float16:
        return vectors.astype(np.float32, copy=False)
    with _halves(vectors.shape[1]) as halves:
        return np.asarray(halves.decode(vectors.view(np.uint8)))


def as_float16(vectors: NDArray[Any]) -> NDArray[np.float16]:
    with _halves(vectors.shape[1]) as halves:
        return np.asarray(halves.compute_codes(vectors).view(np.float16))


@contextmanager
def _halves(width: int) -> Iterator[Any]:
    """Yield a converter to and from float16. FAISS's is several times as fast as numpy's."""
    with using_faiss(threads=1) as faiss:
        yield faiss.ScalarQuantizer(width, faiss.ScalarQuantizer.QT_fp16)


def _knn(queries: Vectors, members: Vectors, count: int) -> Any:
    """Search on one thread, since the callers already run one for each core."""
    with using_faiss(threads=1) as faiss:
        return faiss.knn(queries, members, count)


@dataclass
class Cells:
    """The inverted file: its centroids, and each row's nearest. Both are filled in when needed."""

    centroids: Vectors
    of_row: NDArray[np.uint16]

    @classmethod
    def untrained(cls, vectors: NDArray[Any]) -> Self:
        centroids = np.empty((0, vectors.shape[1]), np.float32)
        return cls(centroids, np.full(len(vectors), NO_CELL, np.uint16))

    def visits(self, vectors: NDArray[Any], queries: Ints) -> list[Block]:
        """Return for each cell the queries that probe it, and its members."""
        if not 0.5 < len(self.centroids) ** 2 / len(vectors) < 2:
            self._train(vectors)
        count, rows = len(self.centroids), np.arange(len(vectors), dtype=np.int32)
        probes = self._nearest(vectors, queries, min(_PROBES, count))
        self.of_row[queries] = probes[:, 0]
        unplaced = rows[self.of_row == NO_CELL]
        self.of_row[unplaced] = self._nearest(vectors, unplaced, 1)[:, 0]
        visitors = _by_cell(rows[queries], probes, count)
        return list(zip(visitors, _by_cell(rows, self.of_row[:, None], count), strict=True))

    def _train(self, vectors: NDArray[Any]) -> None:
        count = math.isqrt(len(vectors))
        step = max(len(vectors) // (count * _TRAINING_ROWS_PER_CELL), 1)
        options = {"niter": 8, "spherical": True, "min_points_per_centroid": 1}
        with using_faiss() as faiss:
            kmeans = faiss.Kmeans(vectors.shape[1], count, **options)
            kmeans.train(vectors[::step])
        self.centroids, self.of_row[:] = kmeans.centroids, NO_CELL

    def _nearest(self, vectors: NDArray[Any], rows: Ints, count: int) -> NDArray[np.uint16]:
        def search(block: Ints) -> NDArray[np.uint16]:
            queries = _Rows.of(vectors, block).vectors
            _, cells = _knn(queries, self.centroids, count)
            return np.asarray(cells, np.uint16)

        return np.concatenate([np.empty((0, count), np.uint16), *thread_map(search, _blocks(rows))])


def nearest_neighbours(vectors: NDArray[Any]) -> Ints:
    """Return the `NEIGHBOURS` closest other rows for each row. A missing one is -1."""
    everything = np.ones(len(vectors), bool)
    none = np.empty((0, NEIGHBOURS), np.float32), np.empty((0, NEIGHBOURS), np.int64)
    return update_neighbours(vectors, everything, everything, none)[1]


def update_neighbours(
    vectors: NDArray[Any],
    queried: NDArray[np.bool_],
    new: NDArray[np.bool_],
    known: Nearest,
    cells: Cells | None = None,
) -> Nearest:
    """Find the neighbours of the `queried` rows, which include the `new` ones.

    `known` has the neighbours of all other rows. A new row joins those lists if it is closer.
    """
    farthest = np.full(len(vectors), -np.inf, np.float32)
    farthest[~queried] = known[0].max(1)

    def both_ways(queries: _Rows, members: _Rows) -> Results:
        results = [_search(queries, members)]
        newcomers, limits = queries.where(new[queries.numbers]), farthest[members.numbers]
        if len(newcomers.numbers) and (limits > -np.inf).any():
            nearest = _knn(members.vectors, newcomers.vectors, 1)[0][:, 0]
            if (is_closer := nearest < limits).any():
                results.append(_search(members.where(is_closer), newcomers))
        return results

    cells = cells or Cells.untrained(vectors)
    found = _compare(vectors, cells, np.flatnonzero(queried), both_ways)
    return _closest(len(vectors), chain([(np.flatnonzero(~queried), known)], found))


def nearest_among(
    vectors: NDArray[Any], cells: Cells, queries: Ints, among: NDArray[np.bool_]
) -> Ints:
    """Return the neighbours of some rows, which are sorted, among only some others."""

    def one_way(queries: _Rows, members: _Rows) -> Results:
        allowed = among[members.numbers]
        return [_search(queries, members.where(allowed))] if allowed.any() else []

    found = _compare(vectors, cells, queries, one_way)
    by_query = ((np.searchsorted(queries, rows), nearest) for rows, nearest in found)
    return np.asarray(_closest(len(queries), by_query)[1])


def _closest(count: int, results: Iterable[tuple[Ints, Nearest]]) -> Nearest:
    """Merge partial results into the `NEIGHBOURS` closest for each of `count` rows."""
    with using_faiss() as faiss:
        heap = faiss.ResultHeap(count, NEIGHBOURS)
        for rows, nearest in results:
            heap.add_result_subset(rows.astype(np.int64), *map(np.ascontiguousarray, nearest))
        heap.finalize()
    return heap.D, heap.I


def is_exact_search(queries: int, rows: int) -> bool:
    return queries * rows <= EXACT_PAIRS


def _compare(
    vectors: NDArray[Any], cells: Cells, queries: Ints, search: Callable[[_Rows, _Rows], Results]
) -> Iterator[tuple[Ints, Nearest]]:
    """Pair blocks of queries with blocks of rows near them, and `search` each pair."""

    def run(block: Block) -> Results:
        return search(*(_Rows.of(vectors, numbers) for numbers in block))

    is_exact = is_exact_search(len(queries), len(vectors))
    visits = [(queries, np.arange(len(vectors)))] if is_exact else cells.visits(vectors, queries)
    blocks = [(a, b) for rows, members in visits for a in _blocks(rows) for b in _blocks(members)]
    with bar("Comparing", 0 if is_exact else len(blocks)) as advance:
        for results in thread_map(run, blocks):
            yield from results
            advance(1)


def _search(queries: _Rows, members: _Rows) -> tuple[Ints, Nearest]:
    count = min(NEIGHBOURS + 1, len(members.numbers))
    distances, places = _knn(queries.vectors, members.vectors, count)
    rows = members.numbers[places].astype(np.int64)
    distances[rows == queries.numbers[:, None]] = np.inf  # a row is not its own neighbour
    return queries.numbers, (distances, rows)


def _by_cell(rows: NDArray[Any], cells: NDArray[Any], count: int) -> list[Ints]:
    order = np.argsort(cells, axis=None, kind="stable")
    order //= cells.shape[1]
    return np.split(rows[order], np.bincount(cells.ravel(), minlength=count).cumsum()[:-1])


def _blocks(rows: NDArray[Any]) -> Iterator[Ints]:
    return (rows[start : start + _BLOCK_ROWS] for start in range(0, len(rows), _BLOCK_ROWS))
