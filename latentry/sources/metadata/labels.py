"""Class labels. Every split of a source shares one list of names."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.sources.entries import ENTRY, Scan, stacked, with_column
from latentry.sources.metadata.splits import natural_order
from latentry.support.messages import some

LABEL_WORDS = ("label", "labels", "y", "target", "targets", "class", "cls")

_MAX_NUMBERED_CLASSES = 1 << 16


def as_labels(values: Any, names: Sequence[str] = ()) -> tuple[Any, tuple[str, ...]] | None:
    """Return each row's class name and the list of names, or None if the values are not classes.

    Numbered classes keep their numbers, including any gaps, and -1 means unlabelled.
    """
    type_ = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_string(type_) or pa.types.is_large_string(type_) or pa.types.is_boolean(type_):
        text = values.cast(pa.string())
        distinct = text.unique()
        normalised = (unicodedata.normalize("NFC", name or "") for name in distinct.to_pylist())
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
    if low < -1 or high >= _MAX_NUMBERED_CLASSES:
        return as_labels(numbers.cast(pa.string()))
    if len(names) <= high or len(set(names)) < len(names):
        names = list(map(str, range(high + 1)))
    indices = pc.if_else(pc.equal(numbers, -1), None, numbers)
    return pa.array(names, pa.string()).take(indices), tuple(names)


def shared_names(lists: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """Merge lists of class names. Keep their order if they all agree on it, and otherwise sort."""
    distinct = set(lists)
    longest = max(distinct, key=len, default=())
    if all(names == longest[: len(names)] for names in distinct):
        return longest
    return tuple(natural_order({name for names in distinct for name in names}))


def take_label(
    metadata: dict[str, Any],
    columns: dict[str, Any],
    chosen: str | None,
    names_of: Callable[[str], Sequence[str]],
) -> tuple[str, ...]:
    """Move the label from `metadata` to `columns`, and return the class names.

    The label is the `chosen` column, or else the first usable one with a name in LABEL_WORDS.
    """
    guesses = [n for word in LABEL_WORDS for n in metadata if n.lower().rpartition("/")[2] == word]
    for name in [chosen] if chosen else guesses:
        if name in metadata and (labels := as_labels(metadata[name], names_of(name))):
            del metadata[name]
            columns["label"] = labels[0]
            return labels[1]
    return ()


def concatenated(scans: list[Scan]) -> Scan:
    """Concatenate scans, giving them one list of class names."""
    names = shared_names(s.labels for s in scans if not "".join(s.labels).isdecimal())
    scans = [_with_names(scan, names) for scan in scans]
    table = stacked([ENTRY.empty_table(), *(scan.table for scan in scans)])
    labels = shared_names(scan.labels for scan in scans)
    warnings = [warning for scan in scans for warning in scan.warnings]
    return Scan(table, labels, warnings, has_own_labels=bool(labels))


def _with_names(scan: Scan, names: tuple[str, ...]) -> Scan:
    """Replace a scan's numbered classes by `names`. Often only one split's file lists them."""
    if not scan.labels or scan.labels != tuple(map(str, range(len(names))))[: len(scan.labels)]:
        return scan
    labels = pa.array(names).take(scan.table["label"].cast(pa.int64()))
    return Scan(with_column(scan.table, "label", labels), names, scan.warnings)


def pin_classes(scan: Scan, classes: Sequence[str]) -> None:
    """Number the classes in the given order. A listed class may have no images."""
    if not scan.labels:
        raise SpecError("classes is set, but the images have no labels. Remove it.")
    scan.labels = tuple(unicodedata.normalize("NFC", name) for name in classes)
    present = scan.table["label"].drop_null().unique().to_pylist()
    if unlisted := natural_order(set(present) - set(scan.labels)):
        raise SpecError(
            f"classes does not list {some(unlisted)}, which the images have. Add new classes at "
            "the end, so that the others keep their numbers."
        )
