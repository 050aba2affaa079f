"""Join users' metadata files to the images."""

import json
import re
import sys
from bisect import bisect_left
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.ingest.arrow import class_names
from latentry.ingest.tables.delimited import Delimited, text_blocks
from latentry.ingest.tables.dialect import Rows
from latentry.ingest.tables.files import json_rows, open_parquet, table_format
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import Scan
from latentry.sources.history import SourceHistory
from latentry.sources.metadata.columns import columns_of_rows, stacked, text_if_possible
from latentry.sources.metadata.keys import (
    check_one_to_one,
    choose_key,
    clean_key,
    match_keys,
    names_an_image,
    within_named_split,
)
from latentry.sources.unsupported import unsupported
from latentry.store.fs import Location
from latentry.support.globs import nfc
from latentry.support.messages import choices, counted, first_line, some

_STYLEGAN = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"labels"\s*:\s*(null|\[\s*[][])')


class MetadataFile(NamedTuple):
    """A CSV, JSONL or Parquet file with a row for each image."""

    file: Location
    name: str  # for messages
    scope: str = ""  # it applies to the ids that start with this
    optional: bool = False  # if it matches no image, warn instead of failing


def join_metadata(
    scan: Scan, root: Location, files: list[MetadataFile], history: SourceHistory
) -> None:
    """Add the files' columns to the scan, with the class names that they declare."""
    if not files:
        return
    ids, spec = scan.table["id"].to_pylist(), history.spec
    joined_rows: dict[int, int] = {}  # each image's row in the stacked metadata
    parts, start = [], 0
    order = sorted(range(len(ids)), key=ids.__getitem__)
    for metadata in sorted(files, key=lambda file: len(file.scope)):
        ends = metadata.scope, metadata.scope + chr(sys.maxunicode)  # of the ids with that prefix
        first, stop = (bisect_left(order, end, key=ids.__getitem__) for end in ends)
        images = sorted(order[first:stop])
        paths = [nfc(ids[n][len(metadata.scope) :]) for n in images]
        folder = clean_key(root / metadata.scope)
        if not (keyed := read_keyed(metadata, paths, folder, spec, scan.warnings)):
            continue
        keys, columns, _ = keyed
        matches = match_keys(keys, paths, folder)
        matches = within_named_split(matches, paths, metadata.file.name)
        check_one_to_one(keys, matches, paths, metadata.name)
        row_of = {key: start + row for row, key in enumerate(keys)}
        rows = {image: row_of[key] for image, key in zip(images, matches, strict=True) if key}
        if conflicts := sorted(filter(joined_rows.__contains__, rows)):
            raise SpecError(
                f"{metadata.name} and a table in a parent folder both have a row for "
                f"{ids[conflicts[0]]}. Remove one, or choose one with metadata (--metadata)."
            )
        joined_rows |= rows
        scan.listed += map(ids.__getitem__, rows)
        orphans = list(filter(None, row_of.keys() - set(matches)))
        scan.stranded += _stranded(scan, orphans, metadata.scope, folder, history)
        # A table of labels alone may hold only corrections. `apply_roles` names what it leaves out.
        needs_all = columns.column_names != [spec.label_column]
        scan.warnings += _unmatched_warning(metadata.name, keys, matches, paths, needs_all)
        if needs_all:
            scan.warn_of((ids[n] for n in images if n not in rows), f"no row in {metadata.name}")
        scan.classes |= class_names(columns.schema)
        if not columns.num_columns:  # a nameless placeholder keeps the row count
            columns = columns.append_column("", pa.nulls(len(keys)))
        parts.append(columns)
        start += len(keys)
    if parts:
        joined = stacked(parts, scan.warnings).take(
            pa.array(map(joined_rows.get, range(len(ids))), pa.int64())
        )
        for name in filter(None, joined.column_names):
            scan.add_column(name, joined[name], "the table")


def _stranded(
    scan: Scan, orphans: list[str], scope: str, folder: str, history: SourceHistory
) -> list[str]:
    """Return the released ids that the source no longer has, and that these keys would match."""
    stranded: list[str] = []
    for earlier in history.sets if orphans else ():
        gone = [id_ for id_ in earlier.ids_not_in(scan.table) if id_.startswith(scope)]
        matches = match_keys(orphans, [nfc(id_[len(scope) :]) for id_ in gone], folder)
        stranded += compress(gone, matches)
    return stranded


def read_keyed(
    metadata: MetadataFile, paths: list[str], folder: str, spec: ImagesSpec, warnings: list[str]
) -> tuple[list[str], pa.Table, str] | None:
    """Read a metadata file's keys, its other columns, and the name of the keys' column.

    Return None if the file is optional and matches no image.
    """
    rows = None
    if table_format(metadata.file) == "delimited":
        rows = Rows(metadata.file, spec.encoding, partial(names_an_image, paths=paths))
    columns = _text_table(rows) if rows else _typed_table(metadata, spec.encoding, warnings)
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
            raise SpecError(f"{problem} It needs their present paths, file names or stems.")
        warnings.append(f"{problem} The table is ignored.")
        return None
    if rows:
        typed = Delimited(rows, [key], spec.decimal)
        columns = pa.Table.from_batches(typed.batches())
        warnings += typed.warnings
    columns = columns.drop_columns(key)
    if rows and not rows.has_header:
        columns = _named_by_position(columns, metadata.name, spec, warnings)
    return list(map(clean_key, candidates[key])), columns, key


def _named_by_position(
    columns: pa.Table, source: str, spec: ImagesSpec, warnings: list[str]
) -> pa.Table:
    """In a list with no header, call a lone column of classes `label`."""
    has_roles = spec.label_column not in (None, "label") or spec.split_column or spec.rename
    if columns.num_columns == 1 and not has_roles:
        values = columns[0]
        if pa.types.is_integer(values.type) or are_class_names(values):
            return columns.rename_columns(["label"])
    if columns.num_columns and not (spec.label_column or spec.rename):
        warnings.append(
            f"{source} has no header, so its other columns are {some(columns.column_names)}. "
            "Name them with rename (--rename), or choose one with label_column (--label-column)."
        )
    return columns


def are_class_names(values: pa.ChunkedArray) -> bool:
    """Return whether a column has text that recurs, and is not a list of flags such as `0,1,1`."""
    if not pa.types.is_string(values.type) or len(values.unique()) == len(values):
        return False
    return not pc.all(pc.match_substring_regex(values, "^[0-9]+(,[0-9]+)+$")).as_py()


def stylegan_labels(file: Location) -> list[dict[str, Any]] | None:
    """Return the rows of a dataset.json of StyleGAN or EDM2, or None if the file is not one."""
    if not _STYLEGAN.match(file.head()):
        return None
    try:
        pairs = json.loads(file.read())["labels"] or ()
        return [{"file": f, "labels" if isinstance(x, list) else "label": x} for f, x in pairs]
    except (ValueError, TypeError, RecursionError) as error:
        raise SpecError(f"The table {file.name} is damaged: {first_line(error)}") from None


def _text_table(rows: Rows) -> pa.Table:
    """Read a delimited file with every column as text, so that the key 007 stays 007."""
    schema = pa.schema(dict.fromkeys(rows.names, pa.string()))
    return pa.Table.from_batches(map(pa.record_batch, text_blocks(rows)), schema)


def _typed_table(metadata: MetadataFile, encoding: str | None, warnings: list[str]) -> pa.Table:
    """Read a JSONL or Parquet file, adding to `warnings`."""
    if table_format(metadata.file) == "jsonl":
        kind = unsupported("", metadata.file.head())
        if kind and metadata.name.lower().endswith(".json"):
            raise SpecError(
                f"Latentry does not read the {kind.noun} {metadata.file}. {kind.advice}"
            )
        rows = stylegan_labels(metadata.file) or list(json_rows(metadata.file, encoding))
        columns, type_warnings = columns_of_rows(rows, metadata.name)
        warnings += type_warnings
        return pa.table(columns)
    with open_parquet(metadata.file) as parquet:
        table = parquet.read()
    typed = [c if pa.types.is_binary(c.type) else text_if_possible(c) for c in table.columns]
    return pa.table(typed, table.column_names, metadata=table.schema.metadata)


def _unmatched_warning(
    name: str, keys: list[str], matches: list[str | None], paths: list[str], needs_all: bool
) -> list[str]:
    """Return a warning if some rows have no image or some images have no row."""
    matched = set(matches)
    depth = max((path.count("/") + 1 for path in paths), default=1)
    # Only their ends, since keys may be absolute paths and the report is shared.
    rows = [
        "/".join(key.split("/")[-depth:]) if key else "(no key)"
        for key in keys
        if key not in matched
    ]
    images = sorted(path for path, key in zip(paths, matches, strict=True) if not key)
    warning = f"{name}: {len(paths) - len(images):,} matched."
    if rows:
        warning += f" {counted(len(rows), 'row')} without an image: {some(rows, 3)}."
    if images and needs_all:
        warning += f" {counted(len(images), 'image')} without a row: {some(images, 3)}."
    return [warning] if rows or (images and needs_all) else []
