"""Treat folders, archives, shard names and HDF5 groups as one tree of paths."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from latentry.sources.entries import path_id
from latentry.sources.formats.detection import ARRAY_READERS, FORMATS
from latentry.sources.names import split_word

PATH_READERS = ["file", *(name for name, reader in FORMATS.items() if reader.ids_are_paths)]
CONTAINER_SUFFIX = re.compile(
    r"(?i)(\.(tar|tgz|gz|bz2|xz|zip|parquet|np[yz]|h5|hdf5?|he5|mat|tfrec(ords?)?|records?))*$"
)

_MAX_DEPTH = 32


class Level(NamedTuple):
    """One step of a path: a folder or group, or else a file or array that holds many images."""

    name: str
    is_shard: bool = False
    suffix: str = ""


Folder = tuple[Level, ...]
Tree = dict[Level, "Tree"]


class Folders(NamedTuple):
    """The distinct folders of a table's images, and for each row the position of its own."""

    distinct: list[Folder]
    positions: Any

    def per_row(self, values: Iterable[Any], type_: Any) -> Any:
        """Turn a value for each folder into a column with a value for each row."""
        return pa.array(values, type_).take(self.positions)


def folders_of(table: pa.Table, is_one_file: bool) -> Folders:
    """Return the folders of the images. If the source is one file, its name is not a level."""
    parents = pc.replace_substring_regex(table["id"], "(^|/)[^/]*$", "", max_replacements=1)
    names = parents.unique()
    positions = pc.index_in(parents, names)
    first = table.select(["file", "reader"]).take(pc.index_in(names, parents))
    files = [path_id(file) for file in first["file"].to_pylist()]
    rows = list(zip(names.to_pylist(), files, first["reader"].to_pylist(), strict=True))
    # Like a file's name, an array's counts if the array holds many images and is one of several.
    sizes = pc.value_counts(positions).field(1).to_pylist()
    arrays = Counter(files)
    unnamed = {file for parent, file, _ in rows if not split_word(parent.rpartition("/")[2])}
    unnamed -= {file for file, size in zip(files, sizes, strict=True) if size > 1}

    def folder(parent: str, file: str, reader: str) -> Folder:
        if reader == "file" or (is_one_file and reader in PATH_READERS):
            return _levels(parent)
        above, _, name = file.rpartition("/")
        outer = () if is_one_file else (*_levels(above), _shard(name))
        inner = parent[len(file) + 1 :]
        if reader in PATH_READERS:
            return outer + _levels(inner)
        if reader not in ARRAY_READERS:
            return outer
        groups, _, array = inner.rpartition("/")
        is_level = arrays[file] > 1 and file not in unnamed
        return outer + _levels(groups) + ((Level(array, is_shard=True),) if is_level else ())

    return Folders([folder(*row)[:_MAX_DEPTH] for row in rows], positions)


def tree_of(folders: Iterable[Folder]) -> Tree:
    tree: Tree = {}
    for folder in folders:
        node = tree
        for level in folder:
            node = node.setdefault(level, {})
    return tree


def folder_path(folder: Folder) -> str:
    return "/".join(level.name + level.suffix for level in folder)


def _levels(path: str) -> Folder:
    return tuple(Level(name) for name in path.split("/") if name)


def _shard(name: str) -> Level:
    stem = CONTAINER_SUFFIX.sub("", name, count=1)
    return Level(stem, is_shard=True, suffix=name[len(stem) :])
