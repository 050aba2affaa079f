"""Take each image's split, label and columns from its path, by a stated or an inferred pattern."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.sources.entries import INFERRED_PREFIX, METADATA_PREFIX, Scan, path_id, with_column
from latentry.sources.formats.detection import ARRAY_READERS
from latentry.sources.layout.doubts import Layout
from latentry.sources.layout.inference import infer_layout
from latentry.sources.layout.paths import CONTAINER_SUFFIX, PATH_READERS, folders_of
from latentry.sources.names import folder_splits, shard_splits
from latentry.support.globs import FIELD, GLOB_HINT, Glob, nfc
from latentry.support.messages import some
from latentry.support.ordering import natural_order

_SHORTEST, _LONGEST = "[^/]+?", "[^/]+"
_AGAIN = "__again"


def apply_inferred_pattern(scan: Scan, is_one_file: bool, may_have_classes: bool) -> Layout:
    """Fill in the splits and labels that the source's files do not state themselves."""
    folders = folders_of(scan.table, is_one_file)
    name = METADATA_PREFIX + "label"
    has_column = name in scan.table.column_names and not scan.table[name].null_count
    has_labels = bool(scan.labels) or (has_column and _has_shards(scan, is_one_file))
    inferred = infer_layout(dict.fromkeys(folders.distinct), may_have_classes and not has_labels)
    rows = [
        {field: folder[depth].name for depth, field in inferred.fields[folder].items()}
        for folder in folders.distinct
    ]
    columns = {name: folders.per_row(values, pa.string()) for name, values in _by_field(rows)}
    if "split" in columns:
        names = _split_names(columns["split"], _has_shards(scan, is_one_file))
        columns["split"] = pc.coalesce(scan.table["split"], names)
    _assign(scan, columns, is_inferred=True)
    scan.patterns = inferred.patterns
    scan.warnings += inferred.warnings
    return Layout(scan, folders, inferred)


def apply_stated_patterns(scan: Scan, patterns: Sequence[str], is_one_file: bool) -> None:
    """Assign the fields of the first pattern that matches, and leave out the other images."""
    globs = [Glob(_numbered_fields(pattern), _SHORTEST) for pattern in patterns]
    for paths in _spellings(scan.table, is_one_file):
        distinct = list(dict.fromkeys(paths))
        found = {path: row for path in distinct if (row := _fields(globs, path)) is not None}
        if found:
            break
    else:
        example = next(_spellings(scan.table[:1], is_one_file))[0][0] or scan.table["id"][0]
        raise SpecError(
            f"The pattern {some(patterns)} matches no image, such as {example}. {GLOB_HINT}"
        )
    scan.warnings += _ambiguity_warning(patterns, found)
    scan.drop([path not in found for path in paths], "image", "They do not match the pattern.")
    rows = [found[path] for path in paths if path in found]
    columns = {name: pa.array(values, pa.string()) for name, values in _by_field(rows)}
    if "split" in columns:
        columns["split"] = _split_names(columns["split"], _has_shards(scan, is_one_file))
    if "label" in columns and scan.labels:
        raise SpecError(
            "The source's files have labels of their own. Give {label} in the pattern another "
            "name, to keep it as a column."
        )
    _assign(scan, columns, is_inferred=False)
    scan.patterns = tuple(patterns)


def _numbered_fields(pattern: str) -> str:
    """Give each repeat of a field a name of its own, as a regular expression needs."""

    def numbered(field: re.Match[str]) -> str:
        is_repeat = field[0] in pattern[: field.start()]
        return f"{{{field[1]}{_AGAIN}{field.start()}}}" if is_repeat else field[0]

    return FIELD.sub(numbered, pattern)


def _assign(scan: Scan, columns: dict[str, Any], is_inferred: bool) -> None:
    for name, values in columns.items():
        if name == "label":
            scan.labels = tuple(natural_order(values.drop_null().unique().to_pylist()))
        if name in ("split", "label"):
            scan.table = with_column(scan.table, name, values)
        elif is_inferred:
            scan.table = scan.table.append_column(INFERRED_PREFIX + name, values)
        else:
            scan.add_column(name, values, "the pattern")


def _by_field(rows: list[dict[str, str]]) -> Iterator[tuple[str, list[str | None]]]:
    for name in {name: None for row in rows for name in row}:
        yield name, [nfc(row[name]) if name in row else None for row in rows]


def _has_shards(scan: Scan, is_one_file: bool) -> bool:
    readers = set(scan.table["reader"].unique().to_pylist())
    return not readers <= set(PATH_READERS if is_one_file else ["file"])


def _split_names(texts: Any, in_shards: bool) -> Any:
    distinct = texts.drop_null().unique()
    names = (shard_splits if in_shards else folder_splits)(distinct.to_pylist())
    return pa.array(names.values(), pa.string()).take(pc.index_in(texts, distinct))


def _spellings(table: pa.Table, is_one_file: bool) -> Iterator[list[tuple[str, bool]]]:
    """Yield the ways to write each row's path, with whether it names a file or array of many.

    Inside a file of many images, a pattern may give the whole path, the file's, or the rest.
    """
    columns = table.select(["id", "file", "reader", "member"]).to_pydict().values()
    names = {file: path_id(file) for file in table["file"].unique().to_pylist()}
    files, inner, with_file = [], [], []
    for id_, raw, reader, member in zip(*columns, strict=True):
        file, is_many = names[raw], reader not in PATH_READERS
        if is_many:
            rest = member if reader in ARRAY_READERS else ""
        else:
            rest = id_ if is_one_file else id_.removeprefix(f"{file}/")
        with_file.append((id_ if reader == "file" else f"{file}/{rest}".rstrip("/"), is_many))
        inner.append((rest, is_many))
        files.append((file, False))
    whole = inner if is_one_file else with_file
    yield from (whole, files, with_file if is_one_file else inner)


def _fields(globs: list[Glob], spelling: tuple[str, bool]) -> dict[str, str] | None:
    path, is_many = spelling
    for glob in globs:
        if match := glob.match(path) or (is_many and glob.match(f"{path}/")):
            parts: dict[str, list[str]] = {}
            for name, text in match.groupdict().items():
                if text is not None:  # a field in a choice that was not taken
                    bare = CONTAINER_SUFFIX.sub("", text, count=1) or text if "." in text else text
                    parts.setdefault(name.partition(_AGAIN)[0], []).append(bare)
            return {name: "/".join(texts) for name, texts in parts.items()}
    return None


def _ambiguity_warning(
    patterns: Sequence[str], found: dict[tuple[str, bool], dict[str, str]]
) -> list[str]:
    """Warn if a field could take more of a name: `{label}_*` and `great_dane_1.jpg`."""
    parts = (part for pattern in patterns for part in pattern.split("/"))
    if not any(FIELD.search(part) and not FIELD.fullmatch(part) for part in parts):
        return []
    greedy = [Glob(_numbered_fields(pattern), _LONGEST) for pattern in patterns]
    for spelling, fields in found.items():
        for name, longest in (_fields(greedy, spelling) or {}).items():
            if name != "split" and longest != fields.get(name, longest):
                return [
                    f"In {spelling[0]}, {{{name}}} is read as {fields[name]}, but could be "
                    f"{longest}. For that, say what follows it, as in {{{name}}}_[0-9]*."
                ]
    return []
