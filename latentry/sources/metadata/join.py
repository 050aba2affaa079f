"""Join users' metadata files to the images."""

import sys
import unicodedata
from bisect import bisect_left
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
from latentry.sources.metadata.keys import check_one_to_one, choose_key, clean_key, match_keys
from latentry.store.fs import Location
from latentry.support.messages import choices, counted, some


class MetadataFile(NamedTuple):
    """A CSV, JSONL or Parquet file with a row for each image."""

    file: Location
    name: str  # for messages
    scope: str = ""  # it applies to the ids that start with this
    optional: bool = False  # if it matches no image, warn instead of failing


def join_metadata(
    scan: Scan, root: Location, files: list[MetadataFile], spec: ImagesSpec
) -> dict[str, Any]:
    """Add the files' columns to the scan. Return the class names that they declare, by column."""
    ids = scan.table["id"].to_pylist()
    classes: dict[str, Any] = {}
    joined_rows: dict[int, int] = {}  # each image's row in the stacked metadata
    parts, start = [], 0
    order = sorted(range(len(ids) if files else 0), key=ids.__getitem__)
    for metadata in sorted(files, key=lambda file: len(file.scope)):
        ends = metadata.scope, metadata.scope + chr(sys.maxunicode)  # of the ids with that prefix
        first, stop = (bisect_left(order, end, key=ids.__getitem__) for end in ends)
        images = sorted(order[first:stop])
        paths = [unicodedata.normalize("NFC", ids[n][len(metadata.scope) :]) for n in images]
        folder = clean_key(root / metadata.scope)
        if not (keyed := _read_keyed(metadata, paths, folder, spec, scan.warnings)):
            continue
        keys, columns = keyed
        matches = match_keys(keys, paths, folder)
        check_one_to_one(keys, matches, paths, metadata.name)
        row_of = {key: start + row for row, key in enumerate(keys)}
        rows = {image: row_of[key] for image, key in zip(images, matches, strict=True) if key}
        if conflicts := sorted(filter(joined_rows.__contains__, rows)):
            raise SpecError(
                f"{metadata.name} and a table in a parent folder both have a row for "
                f"{ids[conflicts[0]]}. Remove one, or choose one with metadata (--metadata)."
            )
        joined_rows |= rows
        scan.warnings += _unmatched_warning(metadata.name, keys, matches, paths)
        classes |= class_names(columns.schema)
        if not columns.num_columns:  # a nameless placeholder keeps the row count
            columns = columns.append_column("", pa.nulls(len(keys)))
        parts.append(columns)
        start += len(keys)
    if parts:
        joined = stacked(parts).take(pa.array(map(joined_rows.get, range(len(ids))), pa.int64()))
        for name in filter(None, joined.column_names):
            if METADATA_PREFIX + name in scan.table.column_names:
                raise SpecError(f"The images already have a column {name}. Rename it in the table.")
            scan.table = scan.table.append_column(METADATA_PREFIX + name, joined[name])
    return classes


def _read_keyed(
    metadata: MetadataFile, paths: list[str], folder: str, spec: ImagesSpec, warnings: list[str]
) -> tuple[list[str], pa.Table] | None:
    """Read a metadata file's keys and its other columns.

    Return None if the file is optional and matches no image.
    """
    delimited = table_format(metadata.file) == "delimited"
    columns = _text_table(metadata.file) if delimited else _typed_table(metadata, warnings)
    if spec.key_column and spec.key_column not in columns.column_names:
        available = choices(spec.key_column, columns.column_names, "columns")
        raise SpecError(f"Unknown column '{spec.key_column}' in {metadata.name}. {available}")
    candidates = {
        field.name: columns[field.name].to_pylist()
        for field in columns.schema
        if spec.key_column in (None, field.name) and not pa.types.is_nested(field.type)
    }
    if not (key := choose_key(candidates, paths, folder, metadata.name)):
        names, example = some(columns.column_names), some(paths, 1)
        problem = f"No column of {metadata.name} ({names}) names any image, such as {example}."
        if not metadata.optional:
            raise SpecError(f"{problem} Add a column of paths, file names or stems.")
        warnings.append(f"{problem} The table is ignored.")
        return None
    if delimited:
        columns = pa.Table.from_batches(Delimited(metadata.file, [key], spec.decimal).batches())
    return list(map(clean_key, candidates[key])), columns.drop_columns(key)


def _text_table(file: Location) -> pa.Table:
    """Read a delimited file with every column as text, so that the key 007 stays 007."""
    rows = Rows(file)
    schema = pa.schema(dict.fromkeys(rows.names, pa.string()))
    return pa.Table.from_batches(map(pa.record_batch, text_blocks(rows)), schema)


def _typed_table(metadata: MetadataFile, warnings: list[str]) -> pa.Table:
    """Read a JSONL or Parquet file, adding to `warnings`."""
    if table_format(metadata.file) == "jsonl":
        columns, type_warnings = columns_of_rows(list(json_rows(metadata.file)), metadata.name)
        warnings += type_warnings
        return pa.table(columns)
    with open_parquet(metadata.file) as parquet:
        table = parquet.read()
    typed = [c if pa.types.is_binary(c.type) else text_if_possible(c) for c in table.columns]
    return pa.table(typed, table.column_names, metadata=table.schema.metadata)


def _unmatched_warning(
    name: str, keys: list[str], matches: list[str | None], paths: list[str]
) -> list[str]:
    """Return a warning if some rows have no image or some images have no row."""
    matched = set(matches)
    rows = [key or "(no key)" for key in keys if key not in matched]
    images = sorted(path for path, key in zip(paths, matches, strict=True) if not key)
    warning = f"{name}: {len(paths) - len(images):,} matched."
    if rows:
        warning += f" {counted(len(rows), 'row')} without an image: {some(rows, 3)}."
    if images:
        warning += f" {counted(len(images), 'image')} without a row: {some(images, 3)}."
    return [warning] if rows or images else []
