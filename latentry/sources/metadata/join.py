"""Join users' metadata files to the images."""

import unicodedata
from typing import Any, NamedTuple

import pyarrow as pa

from latentry.errors import SpecError
from latentry.ingest.arrow import class_names
from latentry.ingest.tables.delimited import Delimited, text_blocks
from latentry.ingest.tables.dialect import Rows
from latentry.ingest.tables.files import json_rows, open_parquet, table_format
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import METADATA_PREFIX, Scan, stacked
from latentry.sources.metadata.columns import columns_of_rows, text_if_possible
from latentry.sources.metadata.keys import check_one_to_one, choose_key, match_keys, tidy
from latentry.store.fs import Location
from latentry.support.messages import choices, counted, some


class MetadataFile(NamedTuple):
    file: Location
    name: str  # for messages
    scope: str = ""  # it speaks of the ids that start with this
    optional: bool = False  # it may be about something else altogether


def join_tables(
    scan: Scan, root: Location, tables: list[MetadataFile], spec: ImagesSpec
) -> dict[str, Any]:
    """Adds their columns to the scan. Returns the class names that they state, by column."""
    ids = scan.table["id"].to_pylist()
    classes: dict[str, Any] = {}
    claimed: dict[int, int] = {}  # the table row of each image
    parts, start = [], 0
    for table in sorted(tables, key=lambda each: len(each.scope)):
        images = [row for row, id_ in enumerate(ids) if id_.startswith(table.scope)]
        paths = [unicodedata.normalize("NFC", ids[row][len(table.scope) :]) for row in images]
        folder = tidy(root / table.scope)
        if not (keyed := _keyed(table, paths, folder, spec, scan.warnings)):
            continue
        keys, columns = keyed
        found = match_keys(keys, paths, folder)
        check_one_to_one(keys, found, paths, table.name)
        row_of = {key: start + row for row, key in enumerate(keys)}
        own = {image: row_of[key] for image, key in zip(images, found, strict=True) if key}
        if twice := sorted(own.keys() & claimed.keys()):
            raise SpecError(
                f"{table.name} and a table above it both have a row for {ids[twice[0]]}. "
                "Remove one, or choose one with metadata (--metadata)."
            )
        claimed |= own
        scan.warnings += _orphans(table, keys, found, paths)
        classes |= class_names(columns.schema)
        parts.append(
            columns.append_column("", pa.nulls(len(keys))) if not columns.num_columns else columns
        )
        start += len(keys)
    if parts:
        joined = stacked(parts).take(pa.array(map(claimed.get, range(len(ids))), pa.int64()))
        for name in filter(None, joined.column_names):
            if METADATA_PREFIX + name in scan.table.column_names:
                raise SpecError(
                    f"The table and the images both have a column {name}. Rename the table's."
                )
            scan.table = scan.table.append_column(METADATA_PREFIX + name, joined[name])
    return classes


def _keyed(
    table: MetadataFile, paths: list[str], folder: str, spec: ImagesSpec, warnings: list[str]
) -> tuple[list[str], pa.Table] | None:
    """The table's keys, and its other columns."""
    delimited = table_format(table.file) == "delimited"
    columns = _text_table(table.file) if delimited else _typed_table(table, warnings)
    if spec.key_column and spec.key_column not in columns.column_names:
        raise SpecError(
            f"{table.name} has no column {spec.key_column}. "
            f"{choices(spec.key_column, columns.column_names, 'columns')}"
        )
    candidates = {
        field.name: columns[field.name].to_pylist()
        for field in columns.schema
        if spec.key_column in (None, field.name) and not pa.types.is_nested(field.type)
    }
    if not (key := choose_key(candidates, paths, folder, table.name)):
        names, example = some(columns.column_names), some(paths, 1)
        problem = f"No column of {table.name} ({names}) names any image, such as {example}."
        if not table.optional:
            raise SpecError(f"{problem} Give it a column of paths, file names or stems.")
        warnings.append(f"{problem} It is ignored.")
        return None
    if delimited:
        columns = pa.Table.from_batches(Delimited(table.file, [key], spec.decimal).batches())
    return list(map(tidy, candidates[key])), columns.drop_columns(key)


def _text_table(file: Location) -> pa.Table:
    """Keys are matched before any column has a type, so that 007 stays 007."""
    rows = Rows(file)
    schema = pa.schema(dict.fromkeys(rows.names, pa.string()))
    return pa.Table.from_batches(map(pa.record_batch, text_blocks(rows)), schema)


def _typed_table(table: MetadataFile, warnings: list[str]) -> pa.Table:
    if table_format(table.file) == "jsonl":
        columns, remarks = columns_of_rows(list(json_rows(table.file)), table.name)
        warnings += remarks
        return pa.table(columns)
    with open_parquet(table.file) as parquet:
        read = parquet.read()
    typed = [
        each if pa.types.is_binary(each.type) else text_if_possible(each) for each in read.columns
    ]
    return pa.table(typed, read.column_names, metadata=read.schema.metadata)


def _orphans(
    table: MetadataFile, keys: list[str], found: list[str | None], paths: list[str]
) -> list[str]:
    matched = set(found)
    rows = [key or "(no key)" for key in keys if key not in matched]
    images = sorted(path for path, key in zip(paths, found, strict=True) if not key)
    sentences = [
        f"{counted(len(orphans), noun)} without {other}: {some(orphans, 3)}."
        for orphans, noun, other in ((rows, "row", "an image"), (images, "image", "a row"))
        if orphans
    ]
    return [" ".join([f"{table.name}: {len(paths) - len(images):,} matched.", *sentences])] * bool(
        sentences
    )
