"""Measure the rows of `save` as they are written, instead of reading them all back."""

from collections import deque
from collections.abc import Collection, Mapping
from concurrent.futures import Future

import numpy as np

from latentry.dataset.index import IndexedRows
from latentry.errors import DamagedError
from latentry.schemas import Lineage, Schema
from latentry.schemas.release import ColumnStats, ReleaseMetadata
from latentry.schemas.report import Check
from latentry.support.threads import cores, shared_pool
from latentry.tfrecord.leaves import Column
from latentry.validation.readback import measured_split
from latentry.validation.statistics import Axes, ColumnMoments, Moments


class RunningStatistics:
    def __init__(
        self, schema: Schema, lineage: Lineage, splits: Collection[str], axes: Axes
    ) -> None:
        so_far = ReleaseMetadata.model_construct(record_schema=schema, lineage=lineage)  # type: ignore[call-arg]
        self._totals, self._split = ColumnMoments(so_far, axes), measured_split(splits)
        self._threads = min(cores(), 4)
        self._pending: deque[Future[dict[str, Moments]]] = deque()
        self.rows = 0

    def add(self, split: str, columns: Mapping[str, Column]) -> None:
        """Measure a block on another thread. It is copied, since a generator may reuse arrays."""
        copies = {
            key: column._replace(values=column.values.copy()) for key, column in columns.items()
        }
        pool = shared_pool("statistics", self._threads)
        self._pending.append(pool.submit(self._totals.measure, copies, split == self._split))
        self.rows += next(iter(columns.values())).rows
        self._collect(until=2 * self._threads)

    def results(self) -> dict[str, ColumnStats]:
        self._collect(until=0)
        return self._totals.results(self._split)

    def _collect(self, until: int) -> None:
        while len(self._pending) > until:
            self._totals.include(self._pending.popleft().result())


def ends_of_shards(rows: IndexedRows) -> Check:
    """Check each shard's size, and that its first and last records are where the index says."""
    ends = np.unique([rows.shard_edges[:-1], rows.shard_edges[1:] - 1])
    try:
        for row in ends:  # one at a time, since a record may take a gigabyte
            rows.read(row[None], rows.codec.leaves)
    except DamagedError as error:
        return Check(name="integrity", passed=False, summary=str(error))
    summary = "Every shard has its full size, and its first and last records read back correctly."
    return Check(name="integrity", passed=True, summary=summary)
