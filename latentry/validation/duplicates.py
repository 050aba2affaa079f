"""Group identical files and near duplicates, and choose which image of each group stays."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.schemas.project import FindingName
from latentry.schemas.report import Flag
from latentry.sources.entries import CONTENT, DECISION, file_ids
from latentry.support.arrow_ops import conform, first_positions, left_join, take_rows
from latentry.support.messages import counted, some
from latentry.validation.findings import Measure, Skipped
from latentry.validation.graph import Graph, components

Source = Callable[[pa.ChunkedArray], pa.Table]

_FROM_SOURCE = pa.schema(
    {
        "id": pa.string(),
        "size": pa.int64(),
        "warning": pa.string(),
        DECISION: pa.string(),
        "merit": pa.int32(),
        CONTENT: pa.string(),
    }
)


class _Row(NamedTuple):
    id: str
    split: str
    label: str | None
    image: str
    size: int | None  # of its file
    warning: str | None
    decision: str | None
    merit: int | None
    file: str  # its id, unless it is a region
    number: int


_Group = list[_Row]  # the one that stays comes first


def duplicates(index: pa.Table, graph: Graph, source: Source) -> Iterator[Measure | Skipped]:
    """Measure duplicates and leaks, as the number of images that would have to go.

    `index` is the set's index. `source` reads the rows of the image index for some ids.
    """
    groups = [_ranked(group, index, graph) for group in _groups(index, graph, source)]
    identical = [same for group in groups for same in _by_file(group)]
    disputed = {row.id for group in groups if _is_disputed(group) for row in group}
    measure = partial(_measure, disputed=disputed)
    yield measure("exact_duplicates", identical, "id", "identical files", _in_splits)
    yield measure("near_duplicates", groups, "image", "altered copies", _in_splits)
    if len(index["split"].unique()) > 1:
        yield measure("split_leaks", groups, "split", "copies in several splits", _in_splits)
    else:
        yield Skipped("split_leaks", "the set has only one split")
    if index["label"].null_count < len(index):
        labelled = [[row for row in group if row.label is not None] for group in groups]
        what = "copies with different labels"
        yield measure("conflicting_copies", labelled, "label", what, _with_labels)
    else:
        yield Skipped("conflicting_copies", "the set has no labels")


def _groups(index: pa.Table, graph: Graph, source: Source) -> Iterable[_Group]:
    """Return the connected groups of two or more rows, over identical files and copies."""
    first_alike = first_positions(index["image"])
    repeats = np.flatnonzero(first_alike != np.arange(len(index)))
    pairs = np.concatenate([[repeats, first_alike[repeats]], graph.row_of[graph.copies]], axis=1)
    table = take_rows(index.select(["id", "split", "label", "image"]), rows := np.unique(pairs))
    if not len(rows):
        return []
    table = left_join(table, conform(source(table["id"]), _FROM_SOURCE), "id")
    files = pc.if_else(table[CONTENT].is_valid(), file_ids(table["id"]), table["id"])
    table = table.drop_columns(CONTENT).append_column("file", files)
    groups: dict[int, _Group] = {}
    numbers = components(np.searchsorted(rows, pairs), len(rows)).tolist()
    for number, *fields in zip(numbers, *table.to_pydict().values(), rows.tolist(), strict=True):
        groups.setdefault(number, []).append(_Row(*fields))
    return groups.values()


def _ranked(group: _Group, index: pa.Table, graph: Graph) -> _Group:
    """Sort a group: any likelier label first, then an evaluation split, then the best file."""
    votes = Counter(row.label for row in group if row.label is not None)
    if len(votes) > 1:  # let the neighbours vote too
        nodes = graph.node_of[[row.number for row in group]]
        nearby = np.setdiff1d(graph.nodes["neighbours"][nodes[nodes >= 0]], [-1, *nodes])
        votes.update(filter(None, (index["label"][row].as_py() for row in graph.row_of[nearby])))
        votes.update({row.label: len(index) for row in group if row.label and row.decision})
    ranked = sorted(
        group,
        key=lambda row: (
            -votes.get(row.label or "", 0) if len(votes) > 1 else 0,
            ("train" in row.split, "test" not in row.split, row.split),
            -votes.get(row.label or "", 0),
            (row.warning is not None, -(row.merit or 0), len(row.id), -(row.size or 0), row.id),
        ),
    )
    ranks = {file: rank for rank, file in enumerate(dict.fromkeys(row.file for row in ranked))}
    return sorted(ranked, key=lambda row: ranks[row.file])


def _by_file(group: _Group) -> Iterable[_Group]:
    files: dict[str, _Group] = {}
    for row in group:
        files.setdefault(row.image, []).append(row)
    return files.values()


def _is_disputed(group: _Group) -> bool:
    """Return whether a group's labels differ, and not all of them have been reviewed."""
    labelled = [row for row in group if row.label is not None]
    return len({row.label for row in labelled}) > 1 and not all(row.decision for row in labelled)


def _measure(
    name: FindingName,
    groups: list[_Group],
    field: str,
    what: str,
    note: Callable[[_Group], str],
    disputed: set[str],
) -> Measure:
    """Flag the groups that differ in `field`. The rows that differ from the first are to go.

    The regions of the first's file all stay. Only another file can have connected them.
    """
    flags, kept = [], 0
    for group in groups:
        others = [row for row in group if row.file != group[0].file]
        differing = [row for row in others if getattr(row, field) != getattr(group[0], field)]
        settled = ("keep", "relabel") if field == "label" else ("keep",)
        drop = [row.id for row in differing if row.decision not in settled]
        kept += len(differing) - len(drop)
        if drop:
            ids = [row.id for row in group]
            flags.append(Flag(ids=ids, note=note(group), drop=drop, disputed=ids[0] in disputed))
    flags.sort(key=lambda flag: (-len(flag.ids), flag.ids[0]))
    surplus = sum(len(flag.drop) for flag in flags)
    summary = f"{counted(len(flags), 'group')} of {what}, with {counted(surplus, 'image')} too many"
    summary = summary if flags else f"No {what} were found"
    return Measure(
        name, surplus, summary + (f", apart from {kept:,} kept." if kept else "."), flags
    )


def _in_splits(group: _Group) -> str:
    counts = Counter(row.split for row in group)
    return " and ".join(f"{count:,} in {split}" for split, count in counts.items())


def _with_labels(group: _Group) -> str:
    return f"labelled {some(dict.fromkeys(row.label for row in group))}"
