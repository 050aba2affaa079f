"""Arrow tables: Latentry's own Parquet files, and the few operations it needs on them."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from latentry.errors import DamagedError
from latentry.project.parsing import check_format
from latentry.schemas.base import FORMAT_VERSION
from latentry.support.messages import first_line

_VERSION_KEY = b"latentry.format_version"


def table_bytes(table: pa.Table) -> bytes:
    metadata = {**(table.schema.metadata or {}), _VERSION_KEY: str(FORMAT_VERSION)}
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata(metadata),
        sink,
        compression="zstd",
        use_dictionary=["split", "shard", "label", "reader", "member"],
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def parse_table(data: bytes, source: object) -> pa.Table:
    try:
        table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
        version = int((table.schema.metadata or {})[_VERSION_KEY])
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise DamagedError(f"{source} is damaged: {first_line(error)}") from None
    check_format(version, source)
    return table


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With exactly the schema's columns, null where the table has none."""
    columns = [
        table[field.name] if field.name in table.column_names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def left_join(left: pa.Table, right: pa.Table, key: str) -> pa.Table:
    """Adds the columns of each row's first match. Arrow's own join loses order and lists."""
    matches = right.drop_columns(key).take(pc.index_in(left[key], right[key]))
    for name in matches.column_names:
        left = left.append_column(name, matches[name])
    return left


def having(table: pa.Table, key: str, values: Any) -> pa.Table:
    return table.filter(pc.is_in(table[key], _strings(values)))


def without(table: pa.Table, key: str, values: Any) -> pa.Table:
    return table.filter(pc.invert(pc.is_in(table[key], _strings(values))))


def first_of_each(table: pa.Table, key: str) -> pa.Table:
    return table.take(pc.index_in(pc.unique(table[key]), table[key]))


def tally(column: pa.ChunkedArray) -> dict[Any, int]:
    """How often each value occurs, in order of first appearance."""
    counts = pc.value_counts(column)
    return dict(zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True))


def repeated(column: pa.ChunkedArray) -> list[Any]:
    counts = pc.value_counts(column.drop_null())
    return list(counts.field(0).filter(pc.greater(counts.field(1), 1)).to_pylist())


def slices(table: pa.Table, rows: int) -> Iterator[pa.Table]:
    return (table.slice(start, rows) for start in range(0, len(table), rows))


def _strings(values: Any) -> Any:
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return values if is_arrow else pa.array(list(values), pa.string())
