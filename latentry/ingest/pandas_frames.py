"""pandas frames as input."""

from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import DataError
from latentry.ingest.arrow import column_batches, null_paths, table_features
from latentry.ingest.infer import infer
from latentry.ingest.natives import native
from latentry.ingest.streams import Stream, Wanted, column_blocks, picked
from latentry.schemas.features import ClassLabel, DictOf, Feature, Nullable
from latentry.tfrecord.shred import by_row


def frame_stream(frame: Any, columns: Wanted) -> Stream:
    frame = _with_index(frame)
    if len(set(names := list(map(str, frame.columns)))) < len(names):
        raise DataError(f"Two columns have the same name, among {names}. Rename one.")
    series = {str(name): column for name, column in frame.items()}
    typed = {
        name: _series(name, each)
        for name, each in (picked(series, columns) if columns else series).items()
    }
    features = DictOf(fields={name: each[1] for name, each in typed.items()}) if typed else None
    return Stream(column_blocks({name: each[0] for name, each in typed.items()}), features)


def _with_index(frame: Any) -> Any:
    """An index is data, unless it is an unnamed count or repeats a column."""
    index = frame.index
    is_count = not any(index.names) and (index.dtype.kind in "iu" or not len(index))
    repeats = index.name in frame.columns and frame[index.name].to_numpy().tolist() == list(index)
    return frame if is_count or repeats else frame.reset_index(allow_duplicates=True)


def _series(name: str, series: Any) -> tuple[Any, Feature]:
    if str(series.dtype) == "object":
        values = [
            None if gap else native(each, False)
            for each, gap in zip(series, series.isna(), strict=True)
        ]
        return values, infer(values, path=name)
    if str(series.dtype) == "category" and series.cat.categories.inferred_type == "string":
        label = ClassLabel(names=list(series.cat.categories))
        codes = series.cat.codes.to_numpy()
        if (codes < 0).any():
            return [code if code >= 0 else None for code in codes.tolist()], Nullable(item=label)
        return codes, label
    # In a numpy column NaN is a value, which Arrow would take for a missing one.
    values = series.to_numpy() if isinstance(series.dtype, np.dtype) else series
    try:
        table = pa.table({name: pa.array(values)})
    except (pa.ArrowException, TypeError):
        raise DataError(
            f"The column {name} has the type {series.dtype}, which a record cannot hold. "
            "Cast it to text or to a real number first."
        ) from None
    features = table_features(table.schema, null_paths([table]))
    return by_row(column_batches(table)[name]), features[name]
