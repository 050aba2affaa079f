"""Read and write the JSON and Parquet documents in a store, checking their format version."""

import json
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from latentry.errors import DamagedError
from latentry.schemas.base import Stored
from latentry.schemas.formats import check_readable, current_version, migrate
from latentry.support.messages import first_line

_VERSION_KEY = b"latentry.format_version"

S = TypeVar("S", bound=Stored)


def parse_stored(model: type[S], data: bytes, source: object) -> S:
    """Parse, migrate and validate a JSON document. `source` names it in errors."""
    return validate_stored(model, stored_fields(model.document_kind, data, source), source)


def stored_fields(kind: str, data: bytes, source: object) -> dict[str, Any]:
    """Parse a JSON document without migrating or validating it."""
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"{source} is damaged: {first_line(error)}.") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("format_version"), int):
        raise DamagedError(f"{source} has no format version: it is damaged or not from Latentry.")
    check_readable(kind, fields["format_version"], source)
    return fields


def validate_stored(model: type[S], fields: dict[str, Any], source: object) -> S:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        field_path = ".".join(map(str, problem["loc"]))
        raise DamagedError(f"{source} is damaged at {field_path}: {problem['msg']}") from None


def table_bytes(kind: str, table: pa.Table, **metadata: str) -> bytes:
    """Serialise a table as Parquet, with page checksums and the format version of `kind`."""
    version = {_VERSION_KEY: str(current_version(kind))}
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({**(table.schema.metadata or {}), **version, **metadata}),
        sink,
        compression="zstd",
        use_dictionary=["split", "shard", "label", "reader", "member"],
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def parse_table(kind: str, data: bytes, source: object) -> pa.Table:
    """Parse a table that `table_bytes` wrote, and migrate it to the current format."""
    try:
        # No threads: one that lets go of `data` while Python is exiting aborts the process.
        file = pq.ParquetFile(
            pa.BufferReader(data), pre_buffer=False, page_checksum_verification=True
        )
        table = file.read(use_threads=False)
        version = int((table.schema.metadata or {})[_VERSION_KEY])
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise DamagedError(f"{source} is damaged: {first_line(error)}") from None
    check_readable(kind, version, source)
    return migrate(kind, version, table)
