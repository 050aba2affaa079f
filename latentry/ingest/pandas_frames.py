"""Convert a pandas DataFrame to a stream of batches."""

from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import DataError
from latentry.ingest.arrow import column_batches, null_paths, table_features
from latentry.ingest.infer import infer
from latentry.ingest.natives import native
from latentry.ingest.streams import ColumnNames, Stream, column_blocks, pick_columns
from latentry.schemas.features import ClassLabel, DictOf, Feature, Nullable
from latentry.tfrecord.shred import by_row


def frame_stream(frame: Any, columns: ColumnNames) -> Stream:
    frame = _with_index(frame)
    if len(set(names := list(map(str, frame.columns)))) < len(names):
        raise DataError(f"Two columns have the same name in {names}. Rename one.")
    selected = pick_columns({str(name): series for name, series in frame.items()}, columns)
    values, features = {}, {}
    for name, series in selected.items():
        values[name], features[name] = _series(name, series)
    return Stream(column_blocks(values), DictOf(fields=features) if features else None)


def _with_index(frame: Any) -> Any:
    """Move the index into a column, unless it is unnamed integers or duplicates a column."""
    index = frame.index
    is_row_number = not any(index.names) and (index.dtype.kind in "iu" or not len(index))
    repeats = index.name in frame.columns and frame[index.name].to_numpy().tolist() == list(index)
    return frame if is_row_number or repeats else frame.reset_index(allow_duplicates=True)


def _series(name: str, series: Any) -> tuple[Any, Feature]:
    """Return a column's values as a batch, and its feature."""
    if str(series.dtype) == "object":
        cells = zip(series, series.isna(), strict=True)
        values = [None if is_missing else native(cell, False) for cell, is_missing in cells]
        return values, infer(values, path=name)
    if str(series.dtype) == "category" and series.cat.categories.inferred_type == "string":
        label = ClassLabel(names=list(series.cat.categories))
        codes = series.cat.codes.to_numpy()
        if (codes < 0).any():
            return [code if code >= 0 else None for code in codes.tolist()], Nullable(item=label)
        return codes, label
    # NaN is a value in a numpy column, but Arrow would treat it as null in a Series.
    values = series.to_numpy() if isinstance(series.dtype, np.dtype) else series
    try:
        table = pa.table({name: pa.array(values)})
    except (pa.ArrowException, TypeError):
        raise DataError(
            f"The column {name} has the type {series.dtype}, which cannot be stored. "
            "Cast it to text or to a real number first."
        ) from None
    features = table_features(table.schema, null_paths([table]))
    return by_row(column_batches(table)[name]), features[name]
