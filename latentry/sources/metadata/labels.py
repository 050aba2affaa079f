"""Class labels. Every split of a source shares one list of names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.sources.entries import ENTRY, METADATA_PREFIX, Scan, metadata_of, with_column
from latentry.sources.metadata.columns import stacked
from latentry.support.globs import nfc
from latentry.support.messages import some
from latentry.support.ordering import natural_order

LABEL_WORDS = ("label", "labels", "y", "target", "targets", "class", "cls")
MAX_NUMBERED_CLASSES = 1 << 16

_MINUS_ONE = "-1"


def as_labels(values: Any, names: Sequence[str] = ()) -> tuple[Any, tuple[str, ...]] | None:
    """Return each row's class name and the list of names, or None if the values are not classes.

    Numbered classes keep their numbers, including any gaps. With `names`, -1 means unlabelled.
    Without them, `settle_minus_one` decides what it means.
    """
    type_ = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_string(type_) or pa.types.is_large_string(type_) or pa.types.is_boolean(type_):
        text = values.cast(pa.string())
        distinct = text.unique()
        normalised = (nfc(name or "") for name in distinct.to_pylist())
        cleaned = [name.strip() or None for name in normalised]
        labels = pa.array(cleaned, pa.string()).take(pc.index_in(text, distinct))
        return labels, tuple(natural_order(set(filter(None, cleaned))))
    if not (pa.types.is_integer(type_) or pa.types.is_floating(type_)):
        return None
    try:
        numbers = values.cast(pa.int64())
    except pa.ArrowInvalid:  # fractions
        return None
    low, high = (bound or 0 for bound in pc.min_max(numbers).as_py().values())
    if low < -1 or high >= MAX_NUMBERED_CLASSES:
        return as_labels(numbers.cast(pa.string()))
    if len(names) <= high or len(set(names)) < len(names):
        return numbers.cast(pa.string()), tuple(map(str, range(high + 1)))
    return _named(numbers, names), tuple(names)


def _named(numbers: Any, names: Sequence[str]) -> Any:
    """Return the name of each class number, or null for -1."""
    return pa.array(names, pa.string()).take(pc.if_else(pc.equal(numbers, -1), None, numbers))


def _shared_names(lists: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """Merge lists of class names. Keep their order if they all agree on it, and otherwise sort."""
    distinct = set(lists)
    longest = max(distinct, key=len, default=())
    if all(names == longest[: len(names)] for names in distinct):
        return longest
    return tuple(natural_order({name for names in distinct for name in names}))


def label_like(columns: Sequence[str]) -> list[str]:
    """Return the columns that are named like labels, the likeliest first."""
    names = {column: column.lower().rpartition("/")[2] for column in columns}
    usual = (word for word in LABEL_WORDS if word != "y" or "x" not in names.values())
    return [column for word in usual for column in columns if names[column] == word]


def take_label(scan: Scan, chosen: str | None) -> None:
    """Make a metadata column the label: the `chosen` one, or the first usable in LABEL_WORDS."""
    columns = metadata_of(scan.table).column_names
    for name in [chosen] if chosen else label_like(columns):
        column = METADATA_PREFIX + name
        if name in columns and (
            labels := as_labels(scan.table[column], scan.classes.get(name, ()))
        ):
            scan.table = with_column(scan.table.drop_columns(column), "label", labels[0])
            scan.labels = labels[1]
            return


def concatenated(scans: list[Scan]) -> Scan:
    """Concatenate scans, giving them one list of class names."""
    names = _shared_names(s.labels for s in scans if not "".join(s.labels).isdecimal())
    scans = [_with_names(scan, names) for scan in scans]
    warnings = [warning for scan in scans for warning in scan.warnings]
    table = stacked([ENTRY.empty_table(), *(scan.table for scan in scans)], warnings)
    labels = _shared_names(scan.labels for scan in scans)
    combined = Scan(table, labels, warnings, has_own_labels=bool(labels))
    for scan in scans:
        combined.array_dtypes = sorted({*combined.array_dtypes, *scan.array_dtypes})
        combined.has_text |= scan.has_text
        combined.classes |= {column: known for column, known in scan.classes.items() if known}
        for ignored in scan.ignored:
            combined.add_ignored(ignored)
    return combined


def _with_names(scan: Scan, names: tuple[str, ...]) -> Scan:
    """Replace a scan's numbered classes by `names`. Often only one split's file lists them."""
    if not scan.labels or scan.labels != tuple(map(str, range(len(names))))[: len(scan.labels)]:
        return scan
    labels = _named(scan.table["label"].cast(pa.int64()), names)
    return replace(scan, table=with_column(scan.table, "label", labels), labels=names)


def settle_minus_one(scan: Scan, pinned: Sequence[str]) -> None:
    """Read the number -1 as unlabelled, unless `classes` lists it or the only other one is 1."""
    present = set(scan.table["label"].drop_null().unique().to_pylist())
    if _MINUS_ONE not in present or _MINUS_ONE in (*scan.labels, *pinned):
        return
    if present == {_MINUS_ONE, "1"} and not pinned:
        scan.labels = (_MINUS_ONE, "1")
        scan.warnings.append(
            "The labels are -1 and 1, so both are classes, numbered 0 and 1. If -1 means "
            "unlabelled, set classes (--classes 0,1)."
        )
    else:
        labels = scan.table["label"]
        scan.table = with_column(
            scan.table, "label", pc.if_else(pc.equal(labels, _MINUS_ONE), None, labels)
        )


def pin_classes(scan: Scan, classes: Sequence[str]) -> None:
    """Number the classes in the given order. A listed class may have no images."""
    if not scan.labels:
        raise SpecError("classes is set, but the images have no labels. Remove it.")
    scan.labels = tuple(nfc(name) for name in classes)
    present = scan.table["label"].drop_null().unique().to_pylist()
    if unlisted := natural_order(set(present) - set(scan.labels)):
        raise SpecError(
            f"classes does not list {some(unlisted)}, which the images have. Add new classes at "
            "the end, and put a renamed one in its old place, so that all keep their numbers."
        )
