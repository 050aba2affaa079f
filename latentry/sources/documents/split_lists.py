"""Take splits, and labels, from lists such as `train.txt` whose lines name the images."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import LatentryError, SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.documents.finding import Document
from latentry.sources.entries import METADATA_PREFIX, Doubt, Scan, metadata_of, with_column
from latentry.sources.image_files import IMAGE_SUFFIXES, suffix
from latentry.sources.listing import scope
from latentry.sources.metadata.join import MetadataFile, are_class_names, read_keyed
from latentry.sources.metadata.keys import clean_key, key_rank, match_keys
from latentry.sources.names import is_minor_split, is_plain_split, qualifiers, split_word, words
from latentry.sources.other_files import TABLE_SUFFIXES, stem
from latentry.store.fs import Location
from latentry.support.globs import literal_glob, nfc
from latentry.support.messages import counted, some
from latentry.support.text import decode_text

_UNLISTED = "unlisted"  # the split of the images that no list names

_IMAGE = rf"(?i:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
_GAP = re.compile(r"[\s,;]+")
_PATH_FIRST = re.compile(rf"(.*?{_IMAGE})(?:{_GAP.pattern}(.*))?")
_JSON_PATH = re.compile(rf'"(?:[^"\\\0-\x1f]|\\[\\/]|\\u[0-9a-fA-F]{{4}})*{_IMAGE}"')
_SMALL_NUMBER = re.compile("0|[1-9][0-9]{0,3}")
_NUMBERED_SPLIT = "train_test_split.txt"
_PLAIN_SUFFIXES = (".txt", ".lst", ".list", ".json")
_NUMBERS_FIRST = re.compile(r"((?:[0-9]+\s+){2,})(.*)")
_LIST_WORDS = {"list", "lists", "ids", "names", "label", "labels", "filenames"}
_SAME_SPLITS = {"valid": "val", "validation": "val", "trainval": "train"}


class Images:
    """The paths of a scan's rows, which the keys of tables are matched to."""

    def __init__(self, table: pa.Table, root: Location) -> None:
        self._ids, self.folder = table["id"], clean_key(root)

    @cached_property
    def paths(self) -> list[str]:
        return list(map(nfc, self._ids.to_pylist()))

    @cached_property
    def stems(self) -> set[str]:
        return set(map(stem, self.paths))

    @cached_property
    def parents(self) -> list[str]:
        return [path.rpartition("/")[0] for path in self.paths]

    @cached_property
    def _folder_names(self) -> set[str]:
        return {parent.rpartition("/")[2] for parent in set(self.parents)}

    def has_folder(self, key: str) -> bool:
        return _as_folder(key).rpartition("/")[2] in self._folder_names

    def has(self, key: str) -> bool:
        """Return whether an image has the file name that a key ends in. It is a quick test."""
        name = clean_key(key).rpartition("/")[2]
        return (stem(name) if suffix(name) in IMAGE_SUFFIXES else name) in self.stems


@dataclass(eq=False)
class _List:
    document: Document
    split: str
    rows: dict[str, dict[str, Any]]  # the other cells, by key

    @property
    def family(self) -> tuple[str, ...]:
        """A key shared by lists that belong together, such as `train1` and `test1`."""
        name = stem(self.document.name)
        if self.document.name.endswith(_NUMBERED_SPLIT):
            return scope(self.document.name), _NUMBERED_SPLIT
        return (
            scope(self.document.name),
            *_qualifiers(name),
            *(n.zfill(9) for n in re.findall("[0-9]+", name)),
        )


class Listed(NamedTuple):
    used: list[Document]
    doubts: list[Doubt]
    cells: list[dict[str, Any]]  # the other cells of each image's line


def apply_split_lists(
    scan: Scan, documents: list[Document], images: Images, spec: ImagesSpec
) -> Listed:
    """Give each listed image its split, unless its folder or a column gives one."""
    own = scan.table["split"]
    has_folders = own.null_count < len(own)
    lists = sorted(_read_lists(documents, images, spec, has_folders), key=lambda each: each.family)
    if not lists:
        return Listed([], [], [])
    folders = own.to_pylist()
    families = [
        (members, _match(members, images, folders))
        for members in (list(group) for _, group in groupby(lists, lambda each: each.family))
    ]
    families.sort(key=lambda family: -len(family[1]))
    placed, used, rivals = dict[int, tuple[_List, str]](), list[_List](), []
    for members, found in families:
        clashes = (
            _kind(placed[n][0].split) != _kind(found[n][0].split) for n in placed.keys() & found
        )
        if found and not any(clashes):
            placed, used = found | placed, used + members
        elif len(found) >= 0.9 * len(families[0][1]) > 0:
            rivals.append(members)
    if not placed:
        return Listed([], [], [])
    scan.listed += (images.paths[n] for n in placed)
    cells = [placed[n][0].rows[placed[n][1]] if n in placed else {} for n in range(len(own))]
    scan.warnings += _unmatched_warnings(used, {key for _, key in placed.values()})
    doubts = []
    if not (spec.split_column or "split" in metadata_of(scan.table).column_names):
        splits = {n: each.split for n, (each, _) in placed.items()}
        doubts = [*_rival_doubt(used, rivals), *_set_splits(scan, splits, folders, used, spec)]
    _add_columns(scan, cells, spec)
    indexes = {scope(e.document.name) + "images.txt" for e in used if _NUMBERED_SPLIT in e.family}
    read = [each.document for each in used] + [d for d in documents if d.name in indexes]
    return Listed(read, doubts, cells)


def _unmatched_warnings(lists: list[_List], matched: set[str]) -> Iterator[str]:
    for each in lists:
        if keys := [key for key in each.rows if key not in matched]:
            # Only their ends, since keys may be absolute paths and the report is shared.
            names = some(["/".join(key.split("/")[-2:]) for key in keys], 3)
            yield f"{each.document.name}: {counted(len(keys), 'line')} without an image: {names}."


def _read_lists(
    documents: list[Document], images: Images, spec: ImagesSpec, has_folders: bool
) -> Iterator[_List]:
    by_name = {document.name: document for document in documents}
    suffixes = TABLE_SUFFIXES if has_folders else (*TABLE_SUFFIXES, ".json")
    named = [d for d in documents if split_word(stem(d.name)) and suffix(d.name) in suffixes]
    # Beside train.txt, cat_train.txt is about one class, and train.json says the same again.
    named.sort(key=lambda d: (bool(_qualifiers(stem(d.name))), suffixes.index(suffix(d.name))))
    taken: dict[str, tuple[bool, str]] = {}
    for document in named:
        name, folder = stem(document.name), scope(document.name)
        kind = bool(_qualifiers(name)), suffix(document.name)
        # A list that the splits depend on must be readable. Any other is named as not read.
        is_needed = is_plain_split(name) and suffix(document.name) == ".txt" and not has_folders
        with suppress(*() if is_needed else (LatentryError, OSError)):
            if document.name == folder + _NUMBERED_SPLIT and folder + "images.txt" in by_name:
                yield from _numbered_lists(document, by_name[folder + "images.txt"], spec)
            elif taken.get(folder, kind) == kind and (split := _split_of(name)):
                rows = _rows(document, images, spec)
                if not (found := list(filter(images.has, rows))):  # such as the frames of a video
                    rows = {_as_folder(key): cells for key, cells in rows.items()}
                    found = list(filter(images.has_folder, rows))
                is_chance = all(map(_SMALL_NUMBER.fullmatch, found)) and 2 * len(found) < len(rows)
                if found and not is_chance:
                    taken[folder] = kind
                    yield _List(document, split, rows)


def _as_folder(key: str) -> str:
    return re.sub(r"(?i)(/|\.(avi|mp4|mov|mkv|webm))$", "", clean_key(key))


def _qualifiers(name: str) -> tuple[str, ...]:
    return tuple(w for w in qualifiers(name) if w not in _LIST_WORDS and not is_minor_split(w))


def _split_of(name: str) -> str | None:
    """Return the one split that a list is named for. `train_val` is named for `trainval`."""
    if "partition" in words(name):  # CelebA's list_eval_partition has every split
        return None
    named = {_kind(split_word(word)) for word in words(name) if split_word(word)}
    if len(named) > 1:
        return "trainval" if named == {"train", "val"} else None
    return split_word(name)


def _kind(split: str | None) -> str | None:
    word = split and (split_word(split) or split)
    return _SAME_SPLITS.get(word or "", word)


def _lines(document: Document, spec: ImagesSpec) -> list[str]:
    text = decode_text(document.file.read(), document.name, spec.encoding)
    if suffix(document.name) == ".json":
        return list(map(json.loads, _JSON_PATH.findall(text)))
    return [line for line in map(str.strip, text.splitlines()) if line]


def _rows(document: Document, images: Images, spec: ImagesSpec) -> dict[str, dict[str, Any]]:
    """Read a list's keys and other cells. It may be a table with a header."""
    lines, ending = _lines(document, spec), suffix(document.name)
    parts = [_cells(line, images) for line in lines]
    if ending in _PLAIN_SUFFIXES and len(parts) > 1 and any(map(key_rank, parts[0])):
        del parts[0]  # a header
    keys = (key for key, *_ in (parts if ending in _PLAIN_SUFFIXES else parts[:1]))
    if not parts or any(images.has(key) or images.has_folder(key) for key in keys):
        if len(set(map(len, parts[1:]))) > 1:  # a class name may have spaces
            parts = [[key, " ".join(rest)] if rest else [key] for key, *rest in parts]
        return {
            clean_key(key): {f"column_{n}": cell for n, cell in enumerate(rest, 2)}
            for key, *rest in parts
        }
    table = MetadataFile(document.file, document.name, optional=True)
    unkeyed = spec.model_copy(update={"key_column": None})
    keyed = read_keyed(table, images.paths, images.folder, unkeyed, [])
    if not keyed or (all(map(_SMALL_NUMBER.fullmatch, keyed[0])) and not key_rank(keyed[2])):
        return {}  # a log's column of epochs matches numbered images
    return dict(zip(keyed[0], keyed[1].to_pylist() or [{}] * len(keyed[0]), strict=True))


def _cells(line: str, images: Images) -> list[str]:
    """Split a line into the image's path or stem, which may have spaces, and whatever follows."""
    if (match := _NUMBERS_FIRST.fullmatch(line)) and suffix(line) in IMAGE_SUFFIXES:
        return [match[2], *match[1].split()]
    if match := _PATH_FIRST.fullmatch(line):
        return [match[1], *(_GAP.split(match[2]) if match[2] else ())]
    return [line] if images.has(line) else _GAP.split(line)


def _numbered_lists(flags: Document, index: Document, spec: ImagesSpec) -> Iterator[_List]:
    """Read the format of CUB and NABirds: `images.txt` numbers the paths, and 1 means train."""
    paths, marks = (
        dict(line.partition(" ")[::2] for line in _lines(each, spec)) for each in (index, flags)
    )
    if paths.keys() == marks.keys() and set(marks.values()) <= {"0", "1"}:
        for mark, split in (("1", "train"), ("0", "test")):
            yield _List(flags, split, {clean_key(paths[n]): {} for n in paths if marks[n] == mark})


def _match(
    lists: list[_List], images: Images, folders: list[str | None]
) -> dict[int, tuple[_List, str]]:
    """Return the list and the key of each row that one of these lists names."""
    owners: dict[str, list[_List]] = {}
    for each in lists:
        for name in each.rows:
            owners.setdefault(name, []).append(each)
    found = {}
    paths = images.paths if any(map(images.has, owners)) else images.parents
    for row, key in enumerate(match_keys(list(owners), paths, images.folder)):
        if not key:
            continue
        if len(named := owners[key]) > 1:
            named = [each for each in named if each.split != "trainval"] or named
            named = [each for each in named if _kind(each.split) == _kind(folders[row])] or named
        if len({_kind(each.split) for each in named}) > 1:
            names = " and ".join(each.document.name for each in named)
            raise SpecError(
                f"{names} both list {images.paths[row]}. Remove it from one, or leave a list out "
                "with exclude (--exclude)."
            )
        found[row] = named[0], key
    return found


def _set_splits(
    scan: Scan,
    listed: dict[int, str],
    folders: list[str | None],
    used: list[_List],
    spec: ImagesSpec,
) -> Iterator[Doubt]:
    """Set the splits. A list may divide the folder train, but not contradict another."""
    rest = _UNLISTED if any(_kind(each.split) == "train" for each in used) else "train"
    own_kinds = set(map(_kind, set(folders)))
    splits, disputed = [folder or "" for folder in folders], []
    for row, folder in enumerate(folders):
        if not (split := listed.get(row, "")):
            splits[row] = folder or rest
        elif folder is None or (_kind(folder) == "train" and _kind(split) not in own_kinds):
            splits[row] = "train" if split == "trainval" else split
        elif _kind(folder) != _kind(split) and split != "trainval":
            disputed.append(row)
    scan.table = with_column(scan.table, "split", pa.array(splits, pa.string()))
    names = [*dict.fromkeys(each.document.name for each in used)]
    without = {f"without {some(names, 3)}": {"exclude": list(map(literal_glob, names))}}
    if disputed:
        reason = (
            f"The folders and {some(names, 3)} disagree on the split of "
            f"{counted(len(disputed), 'image')}, such as {scan.table['id'][disputed[0]]}."
        )
        patterns = [pattern.replace("{split}", "*") for pattern in scan.patterns]
        yield Doubt(reason, {"with the splits of the lists": {"pattern": patterns}} | without)
    if _UNLISTED in splits and "split" not in spec.where:
        reason = (
            f"{some(names, 3)} give the splits, but leave out "
            f"{counted(splits.count(_UNLISTED), 'image')}, such as "
            f"{scan.table['id'][splits.index(_UNLISTED)]}."
        )
        known = [*dict.fromkeys([*splits, *(spec.splits or ())])]
        known.remove(_UNLISTED)
        choices = {
            "with only the listed images": {"where": {"split": known}},
            "with the others as a split of their own": {"where": {"split": [*known, _UNLISTED]}},
        }
        yield Doubt(reason, choices | without)


def _rival_doubt(used: list[_List], rivals: list[list[_List]]) -> Iterator[Doubt]:
    names = [[each.document.name for each in family] for family in (used, *rivals)]
    if rivals:
        choices = {
            f"with the splits of {some(own, 3)}": {
                "exclude": [literal_glob(n) for other in names if other is not own for n in other]
            }
            for own in names
        }
        reason = f"The lists divide the images in {len(names)} different ways."
        yield Doubt(reason, choices)


def _add_columns(scan: Scan, cells: list[dict[str, Any]], spec: ImagesSpec) -> None:
    """Add the label and the group from the lists, where nothing else gives them."""
    names = {name for row in cells for name in row}
    for name in {spec.label_column, spec.group} & names:
        _fill(scan, str(name), _column(cells, str(name)))
    if spec.label_column or not (names == {"column_2"} or "label" in names):
        return
    values = _column(cells, "label" if "label" in names else "column_2")
    if not (pa.types.is_integer(values.type) or are_class_names(values)):
        return
    own = scan.table["label"].to_pylist()
    pairs = {pair for pair in zip(values.to_pylist(), own, strict=True) if None not in pair}
    if len(scan.labels) <= 1:
        _fill(scan, "label", values)
    elif len(folder_of := dict(pairs)) == len(pairs):  # they number the classes of the folders
        labels = [
            old or folder_of.get(new) for old, new in zip(own, values.to_pylist(), strict=True)
        ]
        scan.table = with_column(scan.table, "label", pa.array(labels, pa.string()))


def _column(cells: list[dict[str, Any]], name: str) -> pa.ChunkedArray:
    texts = [None if row.get(name) is None else str(row[name]) for row in cells]
    column = pa.chunked_array([texts], pa.string())
    is_whole = all(re.fullmatch("-1|0|[1-9][0-9]{0,17}", text) for text in set(texts) if text)
    return column.cast(pa.int64()) if is_whole else column


def _fill(scan: Scan, name: str, values: pa.ChunkedArray) -> None:
    if (column := METADATA_PREFIX + name) not in scan.table.column_names:
        scan.table = scan.table.append_column(column, values)
    elif scan.table[column].type == values.type:
        scan.table = with_column(scan.table, column, pc.coalesce(scan.table[column], values))
