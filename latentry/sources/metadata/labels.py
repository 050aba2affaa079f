"""Class labels. Every split of a source shares one list of names."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.sources.entries import ENTRY, Scan, stacked, with_column
from latentry.sources.metadata.splits import natural_order

LABEL_WORDS = ("label", "labels", "y", "target", "targets", "class", "cls")

_MOST_NUMBERED = 1 << 16


def as_labels(values: Any, names: Sequence[str] = ()) -> tuple[Any, tuple[str, ...]] | None:
    """Each row's class name, and all the names. None where the values are no classes.

    Numbered classes keep their numbers, with any gaps, and -1 means unlabelled.
    """
    type_ = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_string(type_) or pa.types.is_large_string(type_) or pa.types.is_boolean(type_):
        text = values.cast(pa.string())
        distinct = text.unique()
        tidy = [
            unicodedata.normalize("NFC", each or "").strip() or None
            for each in distinct.to_pylist()
        ]
        labels = pa.array(tidy, pa.string()).take(pc.index_in(text, distinct))
        return labels, tuple(natural_order(set(filter(None, tidy))))
    if not (pa.types.is_integer(type_) or pa.types.is_floating(type_)):
        return None
    try:
        numbers = values.cast(pa.int64())
    except pa.ArrowInvalid:  # fractions
        return None
    low, high = (each or 0 for each in pc.min_max(numbers).as_py().values())
    if low < -1 or high >= _MOST_NUMBERED:
        return as_labels(numbers.cast(pa.string()))
    if len(names) <= high or len(set(names)) < len(names):
        names = list(map(str, range(high + 1)))
    return pa.array(names, pa.string()).take(
        pc.if_else(pc.equal(numbers, -1), None, numbers)
    ), tuple(names)


def shared_names(lists: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """A source's own order stands where all its files agree on it."""
    distinct = set(lists)
    longest = max(distinct, key=len, default=())
    if all(each == longest[: len(each)] for each in distinct):
        return longest
    return tuple(natural_order({name for each in distinct for name in each}))


def take_label(
    metadata: dict[str, Any],
    columns: dict[str, Any],
    chosen: str | None,
    names_of: Callable[[str], Sequence[str]],
) -> tuple[str, ...]:
    """Moves the label from `metadata` to `columns`, and returns the class names."""
    guesses = [n for word in LABEL_WORDS for n in metadata if n.lower().rpartition("/")[2] == word]
    for name in [chosen] if chosen else guesses:
        if name in metadata and (labels := as_labels(metadata[name], names_of(name))):
            del metadata[name]
            columns["label"] = labels[0]
            return labels[1]
    return ()


def concatenated(scans: list[Scan]) -> Scan:
    names = shared_names(s.labels for s in scans if not "".join(s.labels).isdecimal())
    scans = [_with_names(scan, names) for scan in scans]
    table = stacked([ENTRY.empty_table(), *(scan.table for scan in scans)])
    labels = shared_names(scan.labels for scan in scans)
    return Scan(table, labels, [each for scan in scans for each in scan.warnings], bool(labels))


def _with_names(scan: Scan, names: tuple[str, ...]) -> Scan:
    """Often only one split's file lists the names of the classes that all of them number."""
    if not scan.labels or scan.labels != tuple(map(str, range(len(names))))[: len(scan.labels)]:
        return scan
    labels = pa.array(names).take(scan.table["label"].cast(pa.int64()))
    return Scan(with_column(scan.table, "label", labels), names, scan.warnings)
