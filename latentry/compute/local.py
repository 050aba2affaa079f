"""Run tasks in this process. A task maps a small context and a table of rows to a table."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import pyarrow as pa

from latentry.support.progress import Advance

C = TypeVar("C")
R = TypeVar("R")
Task = Callable[[C, pa.Table, Advance], pa.Table]


class Compute:
    """A runner that executes tasks one at a time in this process. Tasks use their own threads."""

    has_workers = False
    may_have_gpus = False  # on its workers

    def map(
        self, task: Task[C], context: C, parts: Iterable[pa.Table], advance: Advance
    ) -> Iterator[pa.Table]:
        """Yield one result for each part, in any order. Tasks must be safe to run twice."""
        return (task(context, rows, advance) for rows in parts)

    def call(self, function: Callable[..., R], context: object, *arguments: Any) -> R:
        """Call a function in a process that runs tasks, which may have the model loaded already."""
        return function(context, *arguments)

    def rows_per_task(self, rows: int, most: int, batch: int = 1) -> int:
        """Return how many of `rows` rows to put in each task: whole batches, up to about `most`."""
        return most

    def count_workers(self) -> int:
        """Return how many processes share the tasks."""
        return 1

    def close(self) -> None:
        """Release any resources that `map` acquired."""


IN_PROCESS = Compute()
