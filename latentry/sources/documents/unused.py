"""Find unread files that seem to hold the labels or splits that a source's images lack."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from latentry.errors import LatentryError
from latentry.schemas.project import ImagesSpec
from latentry.sources.documents.finding import Document
from latentry.sources.documents.split_lists import Images, Listed
from latentry.sources.entries import Doubt, Scan
from latentry.sources.image_files import suffix
from latentry.sources.metadata.join import MetadataFile, read_keyed
from latentry.sources.metadata.keys import match_keys, within_named_split
from latentry.sources.metadata.labels import label_like
from latentry.sources.names import is_plain_split, split_word
from latentry.sources.other_files import TABLE_SUFFIXES, stem
from latentry.support.globs import literal_glob
from latentry.support.messages import some

Cells = list[dict[str, Any]]  # for each image, its row of a table

_NAMED_FOR = {
    "labels": re.compile("(?i)(?<!2)label(?!.?(map|name))|ground.?truth"),
    "splits": re.compile(r"(?i)split|partition|setid|folds?(\b|_)"),
}
_FLAGS = ({0, 1}, {-1, 1})
_HEAD_BYTES = 1 << 16
_MAX_BYTES = 256 << 20


def unused_file_doubts(
    scan: Scan, documents: list[Document], listed: Listed, images: Images, spec: ImagesSpec
) -> Iterator[Doubt]:
    if not (documents or listed.used):
        return
    labels = scan.table["label"].to_pylist() if len(scan.labels) > 1 else [None] * len(scan.table)
    lacks_splits = scan.table["split"].null_count == len(scan.table) and not spec.splits
    if not spec.label_column and (columns := _label_columns(listed.cells, labels)):
        choices = {f"with the classes in {n}": {"label_column": n} for n in columns[:2]}
        names = some([document.name for document in listed.used], 3)
        doubt = Doubt(f"The lists seem to hold labels too: {names}.", choices)
        yield doubt.with_choice("without their labels", {"pattern": list(scan.patterns)})
    if spec.metadata:
        return
    unreadable: dict[str, str] = {}
    for document in documents:
        if table := _table(document, images, spec):
            yield from _table_doubt(document, *table, labels, lacks_splits, spec)
        elif _fits(document, len(labels), labels.count(None)):
            lacking = {"labels": not any(labels) and not spec.label_column, "splits": lacks_splits}
            name = stem(document.name)
            for what, regex in _NAMED_FOR.items():
                is_named = regex.search(name) or (what == "splits" and _is_held_out(name))
                if lacking[what] and is_named:
                    unreadable[document.name] = what
    if held := " and ".join(sorted(set(unreadable.values()))):
        reason = (
            f"{some(unreadable, 3)} may hold {held}, in a "
            "form that Latentry does not read. To use them, write a table metadata.csv beside the "
            "images, with the columns file, label and split."
        )
        globs = list(map(literal_glob, unreadable))
        yield Doubt(reason, {f"without {some(unreadable, 3)}": {"exclude": globs}})


def _is_held_out(name: str) -> bool:
    return is_plain_split(name) and split_word(name) != "train"


def _table(document: Document, images: Images, spec: ImagesSpec) -> tuple[Cells, bool] | None:
    """Return each image's row and whether the keys are unique, or None if no image matches."""
    if suffix(document.name) not in (*TABLE_SUFFIXES, ".parquet"):
        return None
    with suppress(LatentryError, OSError):
        if document.file.size() > _MAX_BYTES:
            return None
        text = document.file.head(_HEAD_BYTES).decode(errors="ignore").replace("\0", "")
        cells = {*re.split(r'[\r\n\t,;|"]', text), *text.split()}
        if suffix(document.name) != ".parquet" and not any(map(images.has, cells)):
            return None
        file = MetadataFile(document.file, document.name, optional=True)
        if keyed := read_keyed(file, images.paths, images.folder, spec, []):
            keys, columns, _ = keyed
            rows = dict(zip(keys, columns.to_pylist(), strict=False))
            matches = match_keys(keys, images.paths, images.folder)
            matches = within_named_split(matches, images.paths, document.file.name)
            return [rows.get(key or "", {}) for key in matches], len(set(keys)) == len(keys)
    return None


def _fits(document: Document, *counts: int) -> bool:
    """Return whether a file that names no image could still have an entry for each."""
    if suffix(document.name) not in TABLE_SUFFIXES:
        return True
    try:
        data = document.file.read() if document.file.size() <= _MAX_BYTES else b""
    except (LatentryError, OSError):
        return True
    lines = sum(bool(line.strip(b" \0")) for line in data.splitlines())
    return any(lines - count in (0, 1) for count in counts if count > 3)


def _table_doubt(
    document: Document,
    cells: Cells,
    is_one_each: bool,
    labels: list[str | None],
    lacks_splits: bool,
    spec: ImagesSpec,
) -> Iterator[Doubt]:
    if not is_one_each:  # such as a row for each box
        return
    values = _values(cells)
    splits = [name for name, distinct in values.items() if _are_splits(name, distinct)]
    if not splits and len(values) == 1 and _NAMED_FOR["splits"].search(stem(document.name)):
        splits = list(values)
    splits = splits[:1] if lacks_splits else []
    columns = [] if spec.label_column else _label_columns(cells, labels)
    columns = [name for name in columns if name not in splits]
    if not (splits or columns):
        return
    options: dict[str, Any] = {"metadata": document.url}
    if splits:  # a list with no header calls its one column `label` until another role is stated
        options["split_column"] = "column_2" if list(values) == ["label"] else splits[0]
    choices = {}
    for column in [*columns[:1], None]:
        hidden = {"id", "latent", "label"}.intersection(values) - {column, *splits}
        roles = {"label_column": column, "rename": {name: f"source_{name}" for name in hidden}}
        what = f"the classes in its column {column}" if column else "its columns"
        choices[f"with {document.name}, and {what}"] = options | {
            key: value for key, value in roles.items() if value
        }
    choices[f"without {document.name}"] = {"exclude": [literal_glob(document.name)]}
    held = " and ".join(["labels"] * bool(columns) + ["splits"] * bool(splits))
    others = f" Other columns that could be the label: {some(columns[1:])}." if columns[1:] else ""
    yield Doubt(f"{document.name} names the images, and seems to hold {held}.{others}", choices)


def _values(cells: Cells) -> dict[str, set[object]]:
    """Return the distinct values of each column that holds text, whole numbers or flags."""
    values: dict[str, set[object]] = {}
    for row in cells:
        for name, value in row.items():
            values.setdefault(name, set()).update([value] if isinstance(value, str | int) else ())
    return values


def _are_splits(name: str, values: set[object]) -> bool:
    if len(values) < 2:
        return False
    is_flag = values == {True, False} and all(isinstance(value, bool) for value in values)
    named = sum(isinstance(value, str) and is_plain_split(value) for value in values)
    return named > 1 or name.lower() == "split" or bool(is_flag and split_word(name))


def _label_columns(cells: Cells, labels: list[str | None]) -> list[str]:
    """Return the columns that could label the images, or that contradict their labels."""
    values, rows = _values(cells), sum(map(bool, cells))
    usable = [n for n, each in values.items() if len(each) > 1 and not _are_splits(n, each)]
    named = label_like(usable)
    unlabelled = [row for row, label in zip(cells, labels, strict=False) if row and not label]
    if 2 * len(unlabelled) > rows:
        recurring = [name for name in usable if len(values[name]) <= max(rows * 0.7, 2)]
        if len(flags := [name for name in recurring if values[name] in _FLAGS]) > 1:
            recurring = [name for name in recurring if name not in flags]  # several labels at once
        recurring.sort(
            key=lambda name: name.lower().endswith("_id") and "class" not in name.lower()
        )
        if any(labels):  # a split without classes: first the column that has those of the others
            known = set(map(_unpadded, set(labels)))
            recurring.sort(key=lambda name: not {*map(_unpadded, values[name])} <= known)
        return list(dict.fromkeys([*named, *recurring]))
    return [name for name in named if _cuts_across(cells, name, labels)]


def _unpadded(value: object) -> str:
    return str(value).lstrip("0")


def _cuts_across(cells: Cells, name: str, labels: list[str | None]) -> bool:
    """Return whether a column's values differ within one of the classes."""
    rows = zip(cells, labels, strict=True)
    pairs = {(row[name], label) for row, label in rows if label and row.get(name) is not None}
    return len(pairs) > len({label for _, label in pairs})
