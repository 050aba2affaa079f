"""Run tasks in this process. A task maps a small context and a table of rows to a table."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

from latentry.support.progress import Advance

C = TypeVar("C")
Task = Callable[[C, pa.Table, Advance], pa.Table]


class Compute:
    """A runner that executes tasks one at a time in this process. Tasks use their own threads."""

    has_workers = False

    def map(
        self, task: Task[C], context: C, parts: Iterable[pa.Table], advance: Advance
    ) -> Iterator[pa.Table]:
        """Yield one result for each part, in any order. Tasks must be safe to run twice."""
        return (task(context, rows, advance) for rows in parts)

    def rows_per_task(self, rows: int, most: int) -> int:
        """Return how many of `rows` rows to put in each task, up to `most`."""
        return most

    def close(self) -> None:
        """Release any resources that `map` acquired."""


IN_PROCESS = Compute()
