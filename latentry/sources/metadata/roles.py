"""Rename metadata columns, and take the label and the split from them."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.schemas.base import snake_case
from latentry.schemas.project import ImagesSpec, check_split
from latentry.sources.entries import (
    INFERRED_PREFIX,
    METADATA_PREFIX,
    Scan,
    is_from_memory,
    metadata_of,
    with_column,
)
from latentry.sources.metadata.captions import CAPTION, warn_of_overruled_captions
from latentry.sources.metadata.labels import as_labels, label_like
from latentry.sources.names import split_word
from latentry.support.arrow_ops import repeated, tally
from latentry.support.messages import choices, counted, some
from latentry.support.ordering import natural_order

_RECORD_COLUMNS = ("id", "latent", "label")


def apply_roles(scan: Scan, spec: ImagesSpec) -> None:
    """Rename metadata columns, take the label and the split, and reject reserved names."""
    _adopt_inferred_columns(scan, spec)
    columns = metadata_of(scan.table).column_names
    if unknown := [name for name in spec.rename if name not in columns]:
        available = choices(unknown[0], columns, "columns")
        raise SpecError(f"Cannot rename the unknown column '{unknown[0]}'. {available}")
    renames = {METADATA_PREFIX + old: METADATA_PREFIX + new for old, new in spec.rename.items()}
    scan.table = scan.table.rename_columns(renames)
    columns = metadata_of(scan.table).column_names
    if len(set(columns)) < len(columns):
        raise SpecError(f"Two columns have the same name after renaming: {some(columns, 20)}.")

    def take(name: str) -> Any:
        if name not in columns:
            key = "split_column" if name == spec.split_column else "label_column"
            raise SpecError(
                f"Unknown column '{name}' in {key}. {choices(name, columns, 'columns')}"
            )
        values = scan.table[METADATA_PREFIX + name]
        scan.table = scan.table.drop_columns(METADATA_PREFIX + name)
        columns.remove(name)
        return values

    unsplit = scan.table["split"].null_count == len(scan.table) and not spec.splits
    if name := spec.split_column or ("split" if unsplit and "split" in columns else None):
        splits = pc.coalesce(_splits(name, take(name)), scan.table["split"])
        scan.table = with_column(scan.table, "split", splits)
    name = spec.label_column or ("label" if "label" in columns and _adds_labels(scan) else None)
    taken_by_container = scan.has_own_labels and name not in columns
    if name and not taken_by_container:
        if not (labels := as_labels(take(name), scan.classes.get(name, ()))):
            fix = f"--rename {name}=target" if name == "label" else "remove label_column"
            raise SpecError(
                f"The column {name} holds neither class names nor whole numbers, so it cannot be "
                f"the label. One-hot rows need an argmax first. To keep it as metadata: {fix}"
            )
        _set_labels(scan, name, *labels)
        scan.warnings += [] if columns else _unlabelled_warning(scan, name)
    if name := next((name for name in _RECORD_COLUMNS if name in columns), None):
        alternative = ", or make it the label: --label-column label" if name == "label" else ""
        raise SpecError(
            f"The metadata column {name} would hide the record's own {name}. "
            f"Rename it: --rename {name}=source_{name}{alternative}"
        )
    scan.warnings += _unused_split_warning(scan, spec) + _unused_label_warning(scan)
    if spec.group:
        _check_group(scan, spec.group)


def take_own_ids(scan: Scan, spec: ImagesSpec) -> bool:
    """Make the field `id` of images in memory their id, and return whether they have one."""
    column = METADATA_PREFIX + "id"
    if not is_from_memory(spec) or column not in scan.table.column_names or "id" in spec.rename:
        return False
    values = scan.table[column]
    is_usable = values.type in (pa.string(), pa.large_string()) or pa.types.is_integer(values.type)
    if not is_usable or values.null_count or "" in (ids := values.cast(pa.string())).to_pylist():
        raise SpecError("Every image needs an id that is text or a whole number, if any has one.")
    if twice := repeated(ids):
        raise SpecError(f"Several images have the id {some(twice)}. Give each its own.")
    table = with_column(scan.table.drop_columns(column), "id", ids)
    scan.table = table.append_column(INFERRED_PREFIX + "list_position", pa.array(range(len(ids))))
    return True


def _check_group(scan: Scan, name: str) -> None:
    columns = metadata_of(scan.table)
    if name not in columns.column_names:
        raise SpecError(
            f"Unknown column '{name}' in group. {choices(name, columns.column_names, 'columns')} "
            f"It must come from a table, or from a pattern such as '{{label}}/{{{name}}}/*'."
        )
    if pa.types.is_nested(columns[name].type) or pa.types.is_binary(columns[name].type):
        raise SpecError(
            f"The column {name} cannot be the group. It needs one name or number a row."
        )
    if len(ids := scan.table["id"].filter(columns[name].is_null())):
        scan.warn_of(ids.to_pylist(), "has no group")
        scan.warnings.append(
            f"{counted(len(ids), 'image')} without a value in {name}: {some(ids, 3)}. Each is a "
            "group of its own."
        )


def _unlabelled_warning(scan: Scan, column: str) -> list[str]:
    labels = scan.table["label"]
    ids = scan.table["id"].filter(pc.and_(labels.is_null(), _in_splits_of(scan.table, labels)))
    scan.warn_of(ids.to_pylist(), "has no label")
    warning = f"{counted(len(ids), 'image')} without a value in {column}: {some(ids, 3)}."
    return [warning] if len(ids) else []


def _unused_split_warning(scan: Scan, spec: ImagesSpec) -> list[str]:
    """Warn if a column `split` contradicts the splits that the paths give."""
    if spec.split_column or (column := METADATA_PREFIX + "split") not in scan.table.column_names:
        return []
    if not (stated := as_labels(scan.table[column])):
        return []
    pairs = Counter(zip(stated[0].to_pylist(), scan.table["split"].to_pylist(), strict=True))
    differing = sum(
        count
        for (own, used), count in pairs.items()
        if own and used and (split_word(own) or own) != (split_word(used) or used)
    )
    if not differing:
        return []
    return [
        f"The column split disagrees with the split of {counted(differing, 'image')}, and is only "
        "metadata. To use it: --split-column split"
    ]


def _unused_label_warning(scan: Scan) -> list[str]:
    columns = [] if scan.labels else metadata_of(scan.table).column_names
    return [
        f"The images have no classes. To take them from the column {name}: --label-column {name}"
        for name in label_like(columns)
        if as_labels(scan.table[METADATA_PREFIX + name])
    ]


def _adopt_inferred_columns(scan: Scan, spec: ImagesSpec) -> None:
    """Make inferred columns metadata, except where the user has a column of that name."""
    taken = {*metadata_of(scan.table).column_names, *spec.rename.values()}
    for column in scan.table.column_names:
        if (name := column.removeprefix(INFERRED_PREFIX)) == column:
            continue
        if name in taken:
            if name == CAPTION and name not in spec.rename.values():
                warn_of_overruled_captions(scan)
            scan.table = scan.table.drop_columns(column)
        else:
            scan.table = scan.table.rename_columns({column: METADATA_PREFIX + name})


def _in_splits_of(table: pa.Table, values: Any) -> Any:
    """Return which rows are in a split that has at least one non-null value."""
    splits = table["split"].fill_null("train")
    return pc.is_in(splits, splits.filter(values.is_valid()).unique())


def _adds_labels(scan: Scan) -> bool:
    """Return whether the column `label` can be the label without replacing other classes."""
    covered = scan.table.filter(_in_splits_of(scan.table, scan.table[METADATA_PREFIX + "label"]))
    return len(scan.labels) <= 1 or covered["label"].null_count == len(covered)


def _keeps_own_label(scan: Scan, labels: Any, names: tuple[str, ...]) -> Any:
    """Return which rows keep the label that they have, where a column gives them none.

    Normally all do. But if the column has other classes and labels most images of every folder,
    the folders are not classes, and only the splits that it does not cover keep their labels.
    """
    is_covered = _in_splits_of(scan.table, labels)
    sizes = tally(scan.table["label"].filter(is_covered).drop_null())
    labelled = tally(scan.table["label"].filter(labels.is_valid()))
    are_folders = not (scan.has_own_labels or set(names) & set(scan.labels))
    if are_folders and (len(sizes) < 2 or all(2 * labelled.get(n, 0) > sizes[n] for n in sizes)):
        return pc.invert(is_covered)
    return labels.is_null()


def _set_labels(scan: Scan, column: str, labels: Any, names: tuple[str, ...]) -> None:
    """Set the labels that a column gives. The other images keep theirs."""
    # A table has 7 for the folder 007.
    by_number = {str(int(name)): name for name in scan.labels if name.isdecimal()}
    if 0 < len(by_number) == len(scan.labels) and set(names) <= by_number.keys():
        labels = pa.array(by_number.values()).take(pc.index_in(labels, pa.array(list(by_number))))
        names = tuple(map(by_number.__getitem__, names))
    others = pc.if_else(_keeps_own_label(scan, labels, names), scan.table["label"], None)
    present = set(others.unique().to_pylist())
    kept = tuple(name for name in scan.labels if name in present)
    are_corrections = len(others.filter(_in_splits_of(scan.table, labels)).drop_null()) > 0
    are_unrelated = kept and not set(kept) & set(names) and not are_corrections
    if are_corrections and "".join(names).isdecimal() and not set(names) & set(scan.labels):
        raise SpecError(
            f"The column {column} gives some images a number, but the others have classes such as "
            f"{some(kept, 3)}. Use those names in it or, if they are not classes, set pattern "
            "(--pattern) so that it has no {label}."
        )
    if are_unrelated and len(kept) == 1:  # such as test/unknown
        scan.warnings.append(
            f"The column {column} has no class {kept[0]}, so its images have no label."
        )
    elif kept:
        if are_unrelated:
            raise SpecError(
                f"The classes in the column {column} ({some(names, 3)}) are not those of the other "
                f"splits ({some(kept, 3)}). Use the same names in both or, if those are not "
                "classes, set a pattern (--pattern) without {label}."
            )
        both = {*names, *kept}
        complete = [known for known in (scan.labels, names) if set(known) >= both]
        labels = pc.coalesce(labels, others)
        names = next(iter(complete), tuple(natural_order(both)))
    scan.table, scan.labels = with_column(scan.table, "label", labels), names


def _splits(column: str, values: Any) -> Any:
    """Convert a column of split names, or of flags such as `is_valid`, to split names."""
    if pa.types.is_boolean(values.type):
        words = snake_case(column).split("_")
        if "train" in words:
            return pc.if_else(values, "train", "val")
        if {"test", "val", "valid", "validation"} & set(words):
            return pc.if_else(values, "test" if "test" in words else "val", "train")
    if not (labels := as_labels(values)) or pa.types.is_boolean(values.type):
        raise SpecError(f"The column {column} does not hold split names. Use train, val or test.")
    names = [check_split(snake_case(f"split {n}" if n[0].isdigit() else n)) for n in labels[1]]
    indices = pc.index_in(labels[0], pa.array(labels[1], pa.string()))
    return pa.array(names, pa.string()).take(indices)
