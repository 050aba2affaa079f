"""Turn the arguments of `Latents.search` into a query vector and a set of rows, and run it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentry.dataset.index import IndexedRows
from latentry.dataset.search.filters import Filters
from latentry.dataset.search.index import SearchIndex
from latentry.dataset.tensors import StoredTensor
from latentry.dataset.vectors import Vectors, pooling_width, summary_vectors, unit_length
from latentry.errors import SpecError
from latentry.support.arrow_ops import to_numpy
from latentry.support.messages import some
from latentry.tfrecord.values import fits

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Hit:
    """One result of a search. Its row is `latents[hit.split][hit.position]`."""

    id: str | None  # None in saved data that has no ids
    split: str
    score: float  # the cosine, from -1 to 1
    label: str | None  # the name of its class
    position: int


class Searcher:
    """Searches one release, and keeps its indexes and filters open."""

    def __init__(self, source: IndexedRows) -> None:
        self._source, self._metadata = source, source.release.metadata
        self._indexes: dict[str, SearchIndex] = {}
        self.filters = Filters(source)

    def by_id(
        self, id_: str, stored: StoredTensor, k: int, allowed: Mask, exact: bool
    ) -> list[Hit]:
        # An id has escapes for the bytes of a file's name that are not UTF-8.
        id_ = id_.encode(errors="surrogateescape").decode(errors="backslashreplace")
        ids = self._source.table["id"]
        rows = to_numpy(pc.indices_nonzero(pc.equal(ids, id_).combine_chunks()))
        if len(rows) != 1:
            problem = f"has {len(rows) or 'no'} rows with the id {id_!r}"
            example = some(ids.drop_null()[:1].to_pylist())
            hint = f"Its ids look like {example}." if example else "It has no id column."
            raise SpecError(f"{self._metadata.ref} {problem}. {'' if len(rows) else hint}".strip())
        allowed[rows[0]] = False
        return self._hits(self._index(stored).vectors[rows[0]], stored, k, allowed, exact)

    def by_vector(
        self, vector: Any, stored: StoredTensor, k: int, allowed: Mask, exact: bool
    ) -> list[Hit]:
        if isinstance(vector, Mapping):  # of a set with several outputs
            if (output := stored.key.rpartition("/")[2]) not in vector:
                raise SpecError(f"The query has no output {output}, only {some(vector)}.")
            vector = vector[output]
        if getattr(vector, "dtype", None) == np.dtype(object) and len(vector) == 1:
            vector = vector[0]  # from `embed`, in a set with buckets
        try:
            values = np.asarray(
                vector.tolist() if hasattr(vector, "tolist") else vector, np.float32
            )
        except (TypeError, ValueError):
            raise SpecError(f"vector must be numbers, not a {type(vector).__name__}.") from None
        shape = stored.tensor.shape
        rows = values[None] if values.ndim == len(shape) else values
        if not fits(rows.shape, (1, *shape)):
            raise SpecError(
                f"Search takes one query at a time, whose latent has the shape {shape}. "
                f"This one gives {values.shape}."
            )
        query = summary_vectors([stored.comparable(rows)], pooling_width(stored))
        return self._hits(unit_length(query)[0], stored, k, allowed, exact)

    def _index(self, stored: StoredTensor) -> SearchIndex:
        if stored.key not in self._indexes:
            self._indexes[stored.key] = SearchIndex(self._source, stored)
        return self._indexes[stored.key]

    def _hits(
        self, query: Vectors, stored: StoredTensor, k: int, allowed: Mask, exact: bool
    ) -> list[Hit]:
        if not isinstance(k, int | np.integer) or k < 1:
            raise SpecError(f"k is {k!r}, but must be a whole number of at least 1.")
        if not query.any():
            raise SpecError("The query's latent is all zeros or not finite, so it has no cosine.")
        rows, scores = self._index(stored).nearest(query, k, allowed, exact)
        hits = []
        for row, score in zip(rows.tolist(), scores.tolist(), strict=True):
            id_, split, label = (self._cell(name, row) for name in ("id", "split", "label"))
            hits.append(Hit(id_, split, score, label, row - self._source.split_rows(split).start))
        return hits

    def _cell(self, column: str, row: int) -> Any:
        cell: pa.Scalar = self._source.table[column][row]  # `take` would copy the whole column
        return cell.as_py()
