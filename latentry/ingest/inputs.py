"""Detect which kind of input `save` was given, and open it as a stream of batches."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from latentry.errors import DataError, SpecError
from latentry.ingest import streams
from latentry.ingest.arrow import column_batches, null_paths, table_features
from latentry.ingest.npy import array_files
from latentry.ingest.pandas_frames import frame_stream
from latentry.ingest.streams import ColumnNames, Stream, column_blocks, item_batches, select_columns
from latentry.ingest.tables.delimited import Delimited
from latentry.ingest.tables.dialect import Rows
from latentry.ingest.tables.files import json_rows, open_parquet, parquet_batches, table_format
from latentry.ingest.tf_datasets import dataset_stream
from latentry.schemas.features import DictOf
from latentry.store.fs import Location, locate
from latentry.support.arrow_ops import slices
from latentry.support.progress import log
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.shred import Columns


def open_stream(
    data: Any,
    batched: bool | None,
    columns: ColumnNames,
    decimal: str | None,
    encoding: str | None = None,
) -> Stream:
    """Open arrays, a table, a data set, an iterable or a file path as a stream of batches.

    `decimal` and `encoding` apply to text files, and are detected if they are None.
    """
    if isinstance(data, str | os.PathLike):
        return _file_stream(locate(data), columns, decimal, encoding)
    if _is_instance(data, "datasets", "Dataset"):
        table = _selected(data.data.table, columns)
        schema = table.replace_schema_metadata(data.features.arrow_schema.metadata).schema
        tables = data.with_format("arrow").iter(1000)
        return _arrow_stream(tables, columns, schema, null_paths([table]))
    if _is_instance(data, "pandas", "Series"):
        data = data.to_frame("value" if data.name is None else data.name)
    elif isinstance(data, pa.Array | pa.ChunkedArray):
        data = pa.table({"value": data})
    if _is_instance(data, "pandas", "DataFrame"):
        return frame_stream(data, columns)
    if isinstance(data, pa.Table | pa.RecordBatch):
        table = _selected(data, columns)
        return _arrow_stream([table], None, table.schema, null_paths([table]))
    if _is_instance(data, "datasets", "IterableDataset"):
        data = data.with_format("arrow").iter(1000)
    elif hasattr(data, "__arrow_c_stream__"):
        data = pa.RecordBatchReader.from_stream(data)
    if _is_instance(data, "tensorflow", "data.Dataset"):
        return select_columns(dataset_stream(data, batched), columns)
    if isinstance(data, Mapping | tuple) or hasattr(data, "shape"):
        return Stream(column_blocks(streams.pick_columns(data, columns)))
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise SpecError(f"Cannot save {type(data).__name__}. Pass arrays, a table or an iterable.")
    items = iter(data)
    peeked = list(islice(items, 1))
    first = peeked[0] if peeked else None
    if isinstance(first, pa.Table | pa.RecordBatch) or _is_instance(first, "pandas", "DataFrame"):
        head = open_stream(first, None, columns, None)
        chunks = (open_stream(item, None, columns, None) for item in items)
        later = (batch for chunk in chunks for batch in streams.align_labels(head.features, chunk))
        return Stream(chain(head.batches, later), head.features)
    return select_columns(Stream(item_batches(chain(peeked, items), bool(batched))), columns)


def is_split_mapping(data: Any) -> bool:
    """Return whether `data` is a Hugging Face dict of splits."""
    classes = ("DatasetDict", "IterableDatasetDict")
    return any(_is_instance(data, "datasets", name) for name in classes)


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Check `isinstance` against a class of an optional library, without importing the library.

    If the module has not been imported, the value cannot be an instance of its class.
    """
    class_: Any = sys.modules.get(module)
    for attribute in name.split("."):
        class_ = getattr(class_, attribute, None)
    return isinstance(class_, type) and isinstance(value, class_)


def _selected(table: Any, columns: ColumnNames) -> Any:
    streams.check_columns(columns or [], table.schema.names)
    return table.select(columns) if columns else table


def _arrow_stream(
    tables: Iterable[Any], columns: ColumnNames, schema: pa.Schema, nullable: set[str]
) -> Stream:
    if not schema.names:
        raise DataError("The table has no columns. Add at least one.")
    sized = ((table, block_rows(table.nbytes / max(len(table), 1))) for table in tables)
    blocks = (block for table, rows in sized for block in slices(_selected(table, columns), rows))
    batches = (Columns(column_batches(block)) for block in blocks)
    return Stream(batches, DictOf(fields=table_features(schema, nullable)))


def _file_stream(
    file: Location, columns: ColumnNames, decimal: str | None, encoding: str | None
) -> Stream:
    match table_format(file):
        case "jsonl":
            rows = json_rows(file, encoding)
            return select_columns(Stream(item_batches(rows, batched=False)), columns)
        case "npz":
            return Stream(_npz_blocks(file, columns))
        case "parquet":
            with open_parquet(file) as parquet:
                schema = _selected(parquet.schema_arrow.empty_table(), columns).schema
            nullable = null_paths(parquet_batches(file, columns))
            return _arrow_stream(parquet_batches(file, columns), None, schema, nullable)
    table = Delimited(Rows(file, encoding), decimal=decimal)
    for warning in table.warnings:
        log.warning(warning)
    batches = table.batches()
    if (first := next(batches, None)) is None:
        return Stream(iter(()))
    schema = _selected(first, columns).schema
    return _arrow_stream(chain([first], batches), columns, schema, table.nullable)


def _npz_blocks(file: Location, columns: ColumnNames) -> Iterator[Any]:
    with array_files(file) as arrays:
        yield from column_blocks(streams.pick_columns(arrays, columns))
