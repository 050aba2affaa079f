"""Choose the rows that a search may return: `split` and `where`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentry.dataset.arrow_data import record_batches
from latentry.dataset.index import IndexedRows
from latentry.dataset.view import View
from latentry.errors import SpecError
from latentry.schemas.features import ClassLabel
from latentry.support.arrow_ops import to_numpy
from latentry.support.conditions import where_mask
from latentry.support.messages import choices
from latentry.support.progress import log


class Filters:
    def __init__(self, source: IndexedRows) -> None:
        self._source, self._metadata = source, source.release.metadata
        self._columns: dict[str, pa.ChunkedArray] = {}

    def rows(self, split: str | View | None, where: Mapping[str, Any]) -> NDArray[np.bool_]:
        """Return a mask over all the release's rows."""
        mask = np.full(self._metadata.rows, split is None)
        if isinstance(split, View):
            parts = [part for part in split.parts if part.metadata.shards == self._metadata.shards]
            if not parts:
                raise SpecError(f"split must be a view of {self._metadata.ref}, or a split's name.")
            mask[parts[0].at(np.arange(len(split)))] = True
        elif split is not None:
            span = self._source.split_rows(split)
            mask[span.start : span.stop] = True
        for name, wanted in where.items():
            values = wanted if np.iterable(wanted) and not isinstance(wanted, str) else [wanted]
            matches, warning = where_mask(self._column(name), name, list(map(str, values)))
            if warning:
                log.warning(warning)
            mask &= to_numpy(matches)
        return mask

    def _column(self, name: str) -> pa.ChunkedArray:
        """Read a column for every row. Labels are their class names."""
        columns = self._metadata.record_schema.columns
        if name in self._columns:
            return self._columns[name]
        if name not in (names := dict.fromkeys(["split", *columns])):
            raise SpecError(f"where: unknown column '{name}'. {choices(name, names, 'columns')}")
        is_indexed = name in ("id", "label") and self._metadata.lineage.images
        if is_indexed or name not in columns:
            return self._source.table[name]
        view = View.of(self._source, "all", range(self._metadata.rows)).select([name])
        values = record_batches(view).read_all()[name]
        if isinstance(feature := columns[name], ClassLabel):
            values = pa.chunked_array([feature.names]).take(
                pc.if_else(pc.less(values, 0), None, values)
            )
        return self._columns.setdefault(name, values)
