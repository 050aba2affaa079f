"""Find the images that several releases share, and the rows to fit and test classifiers on."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.grouping import group_column, group_numbers
from latentry.dataset.index import IndexedRows
from latentry.dataset.view import View
from latentry.support.arrow_ops import first_positions, positions_in, take_rows, to_numpy
from latentry.support.messages import counted, some
from latentry.tfrecord.shred import plain
from latentry.tfrecord.spans import Ints
from latentry.validation.quality import HeldOut, hold_out
from latentry.validation.sample import label_numbers, sample_rows

_ROWS = 20_000


class SharedImages:
    """A sample of the images that all of some releases have.

    Its labels, splits and groups are each those of the last release that has any.
    """

    def __init__(self, sources: Sequence[IndexedRows], size: int = _ROWS) -> None:
        self.sources, tables = sources, list(map(_labelled, sources))
        self._is_by_id = any(table["image"].null_count for table in tables)
        keys = [_id_and_label(table) if self._is_by_id else table["image"] for table in tables]
        self.sizes = [len(each.unique()) for each in keys]
        last = keys[-1]
        # Only one row of each file, since a copy in another split would flatter every encoder.
        is_first = to_numpy(last.is_valid()) & (first_positions(last) == np.arange(len(last)))
        places = np.array([positions_in(last, each) for each in keys])
        shared = np.flatnonzero(is_first & (places >= 0).all(0))
        self.count = len(shared)
        if self.count:
            shared = shared[sample_rows(take_rows(tables[-1], shared), size)]
        self.rows = places[:, shared]  # in each source
        self._tables = [take_rows(*each) for each in zip(tables, self.rows, strict=True)]

    @property
    def are_most(self) -> bool:
        """Whether they are at least half of the smallest set."""
        return 2 * self.count >= min(self.sizes)

    @cached_property
    def labels(self) -> Ints:
        return label_numbers(self._tables[self._giver("label")])

    @cached_property
    def groups(self) -> Ints | None:
        for source, rows in reversed(list(zip(self.sources, self.rows, strict=True))):
            if column := group_column(source.release.metadata):
                return group_numbers(_everything(source).take(rows), column)
        return None

    @cached_property
    def held_out(self) -> HeldOut | None:
        splits = self._tables[self._giver("split")]["split"].to_pylist()
        return hold_out(self.labels, np.array(splits, object), self.groups)

    @property
    def method(self) -> str:
        shared = counted(self.count, "shared image")
        if max(self.sizes) > self.count:
            shared += f", in sets of {some([f'{size:,}' for size in self.sizes])}"
        matched = " Saved rows are matched by id and label." * self._is_by_id
        rows = f"Measured on {self.rows.shape[1]:,} of {shared}.{matched}"
        if not self.held_out:
            return f"{rows} Accuracy needs 20 labelled images, in several classes and groups."
        tested = f"{len(self.held_out.tested):,} ({self.held_out.name})"
        return f"{rows} Accuracy is on {tested}, with 95% intervals."

    def disagreements(self, names: Sequence[str]) -> Iterator[str]:
        """Say which releases have other labels or splits than those that are used."""
        for column in ("label", "split"):
            used = self._tables[giver := self._giver(column)][column].to_pylist()
            for name, table in zip(names, self._tables, strict=True):
                count = sum(a != b for a, b in zip(table[column].to_pylist(), used, strict=True))
                if count and _varies(table[column]):
                    yield (
                        f"{name} has other {column}s for {counted(count, 'image')}. All sets were "
                        f"scored on those of {names[giver]}."
                    )

    def _giver(self, column: str) -> int:
        return max((n for n, t in enumerate(self._tables) if _varies(t[column])), default=-1)


def _varies(column: pa.ChunkedArray) -> bool:
    return len(column.drop_null().unique()) > 1


def _everything(source: IndexedRows) -> View:
    return View.of(source, "all", range(source.release.metadata.rows))


def _labelled(source: IndexedRows) -> pa.Table:
    """Return the index. That of saved data lacks the labels, so read those from its records."""
    table, metadata = source.table, source.release.metadata
    if table["label"].null_count < len(table) or "label" not in metadata.record_schema.columns:
        return table

    def name(label: Any) -> str | None:
        if not isinstance(label, int | np.integer | str) or label == -1:
            return None
        return metadata.classes[int(label)] if metadata.classes else str(label)

    view = _everything(source).select(["label"])
    blocks = (plain(view.batch(block))["label"] for block in view.blocks(np.arange(len(view))))
    labels = pa.array((name(label) for block in blocks for label in block), pa.string())
    return table.drop_columns("label").append_column("label", [labels])


def _id_and_label(table: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(table["id"], table["label"].fill_null(""), "\0")
