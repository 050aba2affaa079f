"""The row that every kind of source gives for an image."""

import os
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from latentry.errors import SpecError
from latentry.images.decode import Picture
from latentry.support.arrow_ops import conform
from latentry.support.digests import digest_arrays, digest_bytes
from latentry.support.messages import first_line

ENTRY = pa.schema(
    {
        "id": pa.string(),
        "split": pa.string(),
        "label": pa.string(),
        "image": pa.string(),  # the digest of its content
        "problem": pa.string(),  # why it cannot be read, where that is known before decoding
        # Where it lies: a file of the source, and what that file's reader needs to find it.
        "file": pa.binary(),
        "reader": pa.string(),
        "member": pa.string(),
        "position": pa.int64(),
        "size": pa.int64(),
    }
)
LOCATOR = ["id", "image", "problem", "file", "reader", "member", "position", "size"]
METADATA_PREFIX = "metadata/"  # the prefix of all further columns
TABLE = "table"  # in place of a digest, marks a metadata table inside an archive


@dataclass
class Scan:
    table: pa.Table
    labels: tuple[str, ...] = ()  # where the source has its own list of classes
    warnings: list[str] = field(default_factory=list)
    has_own_labels: bool = False  # rather than those of its folders


def stacked(tables: list[pa.Table]) -> pa.Table:
    """A column that only some of them have is null for the others."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise SpecError(
            f"The source's files disagree on a column's type: {first_line(error)}"
        ) from None


def entries(columns: dict[str, Any], metadata: dict[str, Any] | None = None) -> pa.Table:
    typed = {
        name: values
        if isinstance(values, pa.Array | pa.ChunkedArray)
        else pa.array(values, ENTRY.field(name).type)
        for name, values in columns.items()
    }
    table = conform(pa.table(typed), ENTRY)
    for name, values in (metadata or {}).items():
        table = table.append_column(METADATA_PREFIX + name, values)
    return table


def metadata_of(table: pa.Table) -> pa.Table:
    names = [name for name in table.column_names if name.startswith(METADATA_PREFIX)]
    return table.select(names).rename_columns(
        [name.removeprefix(METADATA_PREFIX) for name in names]
    )


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def picture_digest(picture: Picture) -> str:
    return digest_bytes(picture) if isinstance(picture, bytes) else digest_arrays([picture])


def path_id(path: str) -> str:
    """File names need not be UTF-8, but ids must."""
    return os.fsencode(path).decode(errors="backslashreplace")
