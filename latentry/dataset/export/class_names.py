"""Add a column of class names after each column of labels, since SQL cannot look them up."""

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.schemas.export import ExportManifest
from latentry.schemas.features import ClassLabel, Feature, ListOf, Nullable, Schema

_OPTION = "class_names (--class-names)"


def name_columns(schema: Schema, format_name: str) -> dict[str, str]:
    """Return the column to add for each column of labels, or refuse the option."""
    added = {name: f"{name}_name" for name, column in schema.columns.items() if _classes(column)}
    if format_name != "parquet" or not added:
        reason = "is only for Parquet" if added else "finds no class label among the columns"
        raise SpecError(f"{_OPTION} {reason}. Leave it out.")
    for name in schema.columns:
        if name.lower() in map(str.lower, added.values()):  # SQL ignores case
            raise SpecError(f"{_OPTION} adds {name}, which is already a column. Leave one out.")
    return added


def with_class_names(batch: pa.RecordBatch, manifest: ExportManifest) -> pa.RecordBatch:
    for label, name in manifest.name_columns.items():
        names = _named(batch[label], pa.array(_classes(manifest.record_schema.columns[label])))
        batch = batch.add_column(batch.schema.get_field_index(label) + 1, name, names)
    return batch


def _classes(feature: Feature) -> tuple[str, ...]:
    if isinstance(feature, ListOf | Nullable):
        return _classes(feature.item)
    return feature.names if isinstance(feature, ClassLabel) else ()


def _named(labels: pa.Array, classes: pa.Array) -> pa.Array:
    if pa.types.is_list(labels.type):
        items = _named(labels.values, classes)
        return pa.ListArray.from_arrays(labels.offsets, items, mask=labels.is_null())
    return classes.take(pc.if_else(pc.less(labels, 0), None, labels))
