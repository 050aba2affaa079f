"""Read and write the JSON and Parquet documents in a store, checking their format version."""

import io
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from latentry.errors import DamagedError
from latentry.schemas.base import Stored
from latentry.schemas.formats import check_readable, current_version, migrate
from latentry.support.messages import first_line
from latentry.support.spill import concat_spilling

ROW_GROUP_ROWS = 65536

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
    sink = io.BytesIO()
    pq.write_table(
        table.replace_schema_metadata({**(table.schema.metadata or {}), **version, **metadata}),
        sink,
        row_group_size=ROW_GROUP_ROWS,
        compression="zstd",
        use_dictionary=["split", "shard", "label", "reader", "member", "stored_in"],
        column_encoding=dict.fromkeys(["position", "offset", "hash"], "DELTA_BINARY_PACKED"),
        write_page_checksum=True,
    )
    return sink.getvalue()


def parse_table(
    kind: str, data: bytes, source: object, columns: Collection[str] | None = None
) -> pa.Table:
    """Parse a table that `table_bytes` wrote, and migrate it to the current format.

    Of `columns`, it returns those that the table has.
    """
    return TableFile(kind, pa.BufferReader(data), source).read_all(columns)


class TableFile:
    """A table that `table_bytes` wrote, which is read one row group at a time."""

    def __init__(self, kind: str, stream: Any, source: object) -> None:
        self._kind, self._source = kind, source
        with self._naming_damage():
            self._file = pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
            self._version = int((self._file.schema_arrow.metadata or {})[_VERSION_KEY])
            footer = self._file.metadata
            self.groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        check_readable(kind, self._version, source)

    def read(self, group: int, columns: Collection[str] | None = None) -> pa.Table:
        is_current = self._version == current_version(self._kind)  # a migration gets all columns
        with self._naming_damage():
            # No threads: one that lets go of the data while Python is exiting aborts the process.
            table = self._file.read_row_group(
                group, columns if is_current else None, use_threads=False
            )
        table = migrate(self._kind, self._version, table)
        return table.select([n for n in table.column_names if columns is None or n in columns])

    def read_all(self, columns: Collection[str] | None = None) -> pa.Table:
        return concat_spilling(self.read(group, columns) for group in range(len(self.groups)))

    def take(self, rows: Any, columns: Collection[str]) -> pa.Table:
        """Read the rows at these ascending positions, from only the row groups that have any."""
        edges = np.cumsum([0, *(group.num_rows for group in self.groups)])
        by_group = list(enumerate(np.split(rows, np.searchsorted(rows, edges[1:-1]))))
        wanted = [(group, own) for group, own in by_group if len(own)] or by_group[:1]
        return concat_spilling(self.read(n, columns).take(own - edges[n]) for n, own in wanted)

    def bounds(self, group: int, column: str) -> tuple[Any, Any] | None:
        """Return the lowest and highest value of a column in a row group, if it has the column."""
        if column not in (names := self._file.schema.names):
            return None
        statistics = self.groups[group].column(names.index(column)).statistics
        return statistics.min, statistics.max

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            raise DamagedError(f"{self._source} is damaged: {first_line(error)}") from None
