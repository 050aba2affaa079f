"""JSON Lines and Parquet files, and telling a table's format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from latentry.errors import DataError, SpecError
from latentry.images.sniff import impostor
from latentry.store.fs import Location
from latentry.support.messages import first_line
from latentry.support.text import open_text

Format = Literal["parquet", "jsonl", "delimited", "npz"]

_BATCH_BYTES = 8 << 20


def table_format(file: Location) -> Format:
    if not file.is_file():
        raise SpecError(f"The table {file} does not exist. Give the path of a file.")
    if what := impostor(head := file.head()):
        raise SpecError(f"The table {file} is {what}.")
    name = file.name.lower()
    if head.startswith(b"PAR1") or name.endswith(".parquet"):
        return "parquet"
    if name.endswith(".npz"):
        return "npz"
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise SpecError(f"{file} is a workbook or an archive. Save the table as CSV.")
    return "jsonl" if name.endswith((".jsonl", ".ndjson", ".json")) else "delimited"


def json_rows(file: Location) -> Iterator[dict[str, Any]]:
    with open_text(file.read(), file) as lines:
        for number, line in enumerate(lines, 1):
            if not (line := line.lstrip("\ufeff").strip()):
                continue
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", "it nests too deep, or a number is too long")
                raise DataError(
                    f"{file}, line {number}, is not JSON: {reason}. Write one object on each line."
                ) from None
            if not isinstance(row, dict):
                raise DataError(
                    f"{file}, line {number}, is no JSON object. Write one on each line."
                )
            yield row


@contextmanager
def open_parquet(file: Location) -> Iterator[pq.ParquetFile]:
    with file.open() as stream:
        try:
            yield pq.ParquetFile(stream)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise DataError(f"{file} is damaged, or no Parquet file: {first_line(error)}") from None


def parquet_batches(file: Location, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    with open_parquet(file) as parquet:
        for number in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(number)
            rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
            for batch in parquet.iter_batches(min(max(rows, 1), 8192), [number], columns):
                batch.validate(full=True)  # Parquet's reader takes text on trust
                yield batch
