"""Takes data in whatever form users hold it."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa

from latentry.errors import DataError, SpecError
from latentry.ingest.arrow import column_batches, null_paths, table_features
from latentry.ingest.npy import array_files
from latentry.ingest.pandas_frames import frame_stream
from latentry.ingest.streams import (
    Stream,
    Wanted,
    check_columns,
    column_blocks,
    in_terms_of,
    item_batches,
    picked,
    with_columns,
)
from latentry.ingest.tables.delimited import Delimited
from latentry.ingest.tables.files import json_rows, open_parquet, parquet_batches, table_format
from latentry.ingest.tf_datasets import dataset_stream
from latentry.schemas.features import DictOf
from latentry.store.fs import Location, locate
from latentry.support.arrow_ops import slices
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.shred import Columns


def open_stream(data: Any, batched: bool | None, columns: Wanted, decimal: str | None) -> Stream:
    if isinstance(data, str | os.PathLike):
        return _file(locate(data), columns, decimal)
    if is_instance(data, "datasets", "Dataset"):
        table = _selected(data.data.table, columns).replace_schema_metadata(
            data.features.arrow_schema.metadata
        )
        return _arrow(
            data.with_format("arrow").iter(1000), columns, table.schema, null_paths([table])
        )
    if is_instance(data, "pandas", "Series"):
        data = data.to_frame("value" if data.name is None else data.name)
    elif isinstance(data, pa.Array | pa.ChunkedArray):
        data = pa.table({"value": data})
    if is_instance(data, "pandas", "DataFrame"):
        return frame_stream(data, columns)
    if isinstance(data, pa.Table | pa.RecordBatch):
        table = _selected(data, columns)
        return _arrow([table], None, table.schema, null_paths([table]))
    if is_instance(data, "datasets", "IterableDataset"):
        data = data.with_format("arrow").iter(1000)
    elif hasattr(data, "__arrow_c_stream__"):
        data = pa.RecordBatchReader.from_stream(data)
    if is_instance(data, "tensorflow", "data.Dataset"):
        return with_columns(dataset_stream(data, batched), columns)
    if isinstance(data, Mapping | tuple) or hasattr(data, "shape"):
        return Stream(column_blocks(picked(data, columns) if columns else data))
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise SpecError(
            f"Cannot save a {type(data).__name__}. Give arrays, a table or an iterable."
        )
    items = iter(data)
    first = [item for item in [next(items, items)] if item is not items]
    if first and (
        isinstance(first[0], pa.Table | pa.RecordBatch)
        or is_instance(first[0], "pandas", "DataFrame")
    ):
        head = open_stream(first[0], None, columns, None)
        chunks = (open_stream(item, None, columns, None) for item in items)
        later = (batch for chunk in chunks for batch in in_terms_of(head.features, chunk))
        return Stream(chain(head.batches, later), head.features)
    return with_columns(Stream(item_batches(chain(first, items), bool(batched))), columns)


def is_split_mapping(data: Any) -> bool:
    return any(
        is_instance(data, "datasets", name) for name in ("DatasetDict", "IterableDatasetDict")
    )


def is_instance(value: Any, module: str, name: str) -> bool:
    """What has not been imported cannot have made the value."""
    class_: Any = sys.modules.get(module)
    for attribute in name.split("."):
        class_ = getattr(class_, attribute, None)
    return isinstance(class_, type) and isinstance(value, class_)


def _selected(table: Any, columns: Wanted) -> Any:
    check_columns(columns or [], table.schema.names)
    return table.select(columns) if columns else table


def _arrow(tables: Iterable[Any], columns: Wanted, schema: pa.Schema, nullable: set[str]) -> Stream:
    if not schema.names:
        raise DataError("The table has no columns. Give at least one.")
    batches = (
        Columns(column_batches(block))
        for table in tables
        for block in slices(
            _selected(table, columns), block_rows(table.nbytes / max(len(table), 1))
        )
    )
    return Stream(batches, DictOf(fields=table_features(schema, nullable)))


def _file(file: Location, columns: Wanted, decimal: str | None) -> Stream:
    match table_format(file):
        case "jsonl":
            return with_columns(Stream(item_batches(json_rows(file), batched=False)), columns)
        case "npz":
            return Stream(_npz_blocks(file, columns))
        case "parquet":
            with open_parquet(file) as parquet:
                schema = _selected(parquet.schema_arrow.empty_table(), columns).schema
            nullable = null_paths(parquet_batches(file, columns))
            return _arrow(parquet_batches(file, columns), None, schema, nullable)
    table = Delimited(file, decimal=decimal)
    batches = table.batches()
    if (first := next(batches, None)) is None:
        return Stream(iter(()))
    return _arrow(
        chain([first], batches), columns, _selected(first, columns).schema, table.nullable
    )


def _npz_blocks(file: Location, columns: Wanted) -> Iterator[Any]:
    with array_files(file) as arrays:
        yield from column_blocks(picked(arrays, columns) if columns else arrays)
