"""The index row that every source produces for an image, and helpers for tables of them."""

import os
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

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
        "problem": pa.string(),  # why it cannot be read, if that is known before decoding
        # Its location: a file of the source, and what that file's reader needs to find it.
        "file": pa.binary(),
        "reader": pa.string(),
        "member": pa.string(),
        "position": pa.int64(),
        "size": pa.int64(),
    }
)
LOCATOR = ["id", "image", "problem", "file", "reader", "member", "position", "size"]
METADATA_PREFIX = "metadata/"  # the prefix of all other columns
METADATA_FILE = "table"  # stored instead of a digest, to mark a metadata file inside an archive


@dataclass
class Scan:
    """The images found in a source, or in one of its files."""

    table: pa.Table
    labels: tuple[str, ...] = ()  # the class names, if the source has any
    warnings: list[str] = field(default_factory=list)
    has_own_labels: bool = False  # the labels come from a container, not from folder names


def stacked(tables: list[pa.Table]) -> pa.Table:
    """Concatenate tables, filling the columns that a table lacks with nulls."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        reason = first_line(error)
        raise SpecError(f"The source's files disagree on a column's type: {reason}") from None


def entries(columns: dict[str, Any], metadata: dict[str, Any] | None = None) -> pa.Table:
    """Build a table with the ENTRY schema, followed by the prefixed metadata columns."""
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
    """Return the metadata columns, without their prefix."""
    names = [name for name in table.column_names if name.startswith(METADATA_PREFIX)]
    unprefixed = [name.removeprefix(METADATA_PREFIX) for name in names]
    return table.select(names).rename_columns(unprefixed)


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def with_id_prefix(table: pa.Table, path: str) -> pa.Table:
    """Prefix every id with the path of the file that holds the images."""
    return with_column(table, "id", pc.binary_join_element_wise(path_id(path), table["id"], "/"))


def picture_digest(picture: Picture) -> str:
    return digest_bytes(picture) if isinstance(picture, bytes) else digest_arrays([picture])


def path_id(path: str) -> str:
    """Convert a path to an id, escaping any bytes that are not valid UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")
