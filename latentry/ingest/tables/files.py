"""Detect a table's format, and read JSON Lines and Parquet files."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from latentry.errors import DataError, SpecError
from latentry.images.sniff import failed_download
from latentry.store.fs import Location
from latentry.support.messages import first_line
from latentry.support.text import decode_text
from latentry.tfrecord.foreign import has_record_header

_BATCH_BYTES = 8 << 20


def table_format(file: Location) -> Literal["parquet", "jsonl", "delimited", "npz"]:
    """Detect a table's format from its first bytes and its name."""
    if not file.is_file():
        raise SpecError(f"The table {file} does not exist. Pass the path of a file.")
    if problem := failed_download(head := file.head()):
        raise SpecError(f"The table {file} is {problem}.")
    name = file.name.lower()
    if head.startswith(b"PAR1") or name.endswith(".parquet"):
        return "parquet"
    if name.endswith(".npz"):
        return "npz"
    if has_record_header(head):
        raise SpecError(
            f"{file} is a TFRecord file, not a table. List its features with latentry inspect, "
            "or encode its images with latentry encode."
        )
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise SpecError(f"{file} is a workbook or an archive. Save the table as CSV.")
    return "jsonl" if name.endswith((".jsonl", ".ndjson", ".json")) else "delimited"


def json_rows(file: Location, encoding: str | None) -> Iterator[dict[str, Any]]:
    text = decode_text(file.read(), file, encoding)
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "it is nested too deeply, or a number is too long")
            raise DataError(
                f"{file}, line {number}, is not JSON: {reason}. Write one object per line."
            ) from None
        if not isinstance(row, dict):
            raise DataError(f"{file}, line {number}, is not a JSON object. Write one per line.")
        yield row


@contextmanager
def open_parquet(file: Location) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file. Read errors inside the `with` block become a `DataError`."""
    with file.open() as stream:
        try:
            yield pq.ParquetFile(stream)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise DataError(f"{file} is damaged or not Parquet: {first_line(error)}") from None


def parquet_batches(file: Location, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    with open_parquet(file) as parquet:
        for number in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(number)
            rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
            for batch in parquet.iter_batches(min(max(rows, 1), 8192), [number], columns):
                batch.validate(full=True)  # the Parquet reader does not validate UTF-8
                yield batch
