"""Rename metadata columns, and take the label and the split from them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.schemas.base import snake_case
from latentry.schemas.project import ImagesSpec, check_split
from latentry.sources.entries import METADATA_PREFIX, Scan, metadata_of, with_column
from latentry.sources.metadata.labels import as_labels
from latentry.support.messages import choices, some

_RECORD_COLUMNS = ("id", "latent", "label")


def apply_roles(scan: Scan, spec: ImagesSpec, classes: dict[str, Any]) -> None:
    """Rename metadata columns, take the label and the split, and reject reserved names."""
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
            raise SpecError(f"Unknown column '{name}'. {choices(name, columns, 'columns')}")
        values = scan.table[METADATA_PREFIX + name]
        scan.table = scan.table.drop_columns(METADATA_PREFIX + name)
        columns.remove(name)
        return values

    unsplit = scan.table["split"].null_count == len(scan.table) and not spec.splits
    if name := spec.split_column or ("split" if unsplit and "split" in columns else None):
        scan.table = with_column(scan.table, "split", _splits(name, take(name)))
    name = spec.label_column or ("label" if len(scan.labels) <= 1 and "label" in columns else None)
    taken_by_container = scan.has_own_labels and name not in columns
    if name and not taken_by_container:
        if not (labels := as_labels(take(name), classes.get(name, ()))):
            raise SpecError(
                f"The column {name} holds neither class names nor whole numbers, so it cannot be "
                f"the label. To keep it as metadata: --rename {name}=target"
            )
        scan.table, scan.labels = with_column(scan.table, "label", labels[0]), labels[1]
    if name := next((name for name in _RECORD_COLUMNS if name in columns), None):
        alternative = ", or make it the label: --label-column label" if name == "label" else ""
        raise SpecError(
            f"The metadata column {name} would hide the record's own {name}. "
            f"Rename it: --rename {name}=source_{name}{alternative}"
        )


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
