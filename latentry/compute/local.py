"""Runs tasks. A task is a function of a small context and a table of rows, and returns a table."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

from latentry.support.progress import Advance

C = TypeVar("C")
Task = Callable[[C, pa.Table, Advance], pa.Table]


class Compute:
    """In this process, one task after another. Each task uses threads of its own."""

    def map(
        self, task: Task[C], context: C, parts: Iterable[pa.Table], advance: Advance
    ) -> Iterator[pa.Table]:
        """One result for each part, in any order. A task may run twice, and must not mind."""
        return (task(context, rows, advance) for rows in parts)

    def rows_per_task(self, rows: int, most: int) -> int:
        return most

    def close(self) -> None:
        """Frees whatever `map` started."""
