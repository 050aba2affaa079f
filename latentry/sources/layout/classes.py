"""Infer which level of each path is its class."""

import re
from collections.abc import Collection, Mapping
from itertools import zip_longest

from latentry.sources.layout.paths import Folder, Level
from latentry.sources.names import (
    IMAGE_WORDS,
    PART_WORDS,
    is_filler,
    is_plain_split,
    split_word,
    words,
)

_NUMBERED_CLASS = re.compile(r"(?i)(n|c|class|label)[-_ ]?[0-9]+")


def class_depths(groups: Mapping[Folder, Collection[Folder]]) -> dict[Folder, int | None]:
    """Return the position of the class in each group of paths.

    A group's key is the path of its split, or empty, and its paths are relative to that. The class
    is the first level that tells images apart. The levels above it are wrappers.
    """
    levels = {key: _levels_by_depth(paths) for key, paths in groups.items()}
    depths = {key: _branching_depth(levels[key]) for key in groups}
    known = {level.name for key, n in depths.items() if n is not None for level in levels[key][n]}
    names = [{level.name for row in rows for level in row} for rows in levels.values()]
    everywhere = set.intersection(*names) if names else set()
    for key, rows in levels.items():
        # A split with one class does not branch, so the other splits must show which level it is.
        single = {n: next(iter(row)) for n, row in enumerate(rows[: depths[key]]) if len(row) == 1}
        if shared := [n for n, level in single.items() if level.name in known]:
            if depths[key] is None or not known & {level.name for level in rows[len(single)]}:
                depths[key] = shared[-1]
        elif depths[key] is None:
            named = [n for n, level in single.items() if not _is_wrapper(level, key)]
            distinct = [n for n in named if single[n].name not in everywhere]
            # With no split, all but the innermost folder are wrappers.
            candidates = (distinct or named) if key else [n for n in named if n == len(rows) - 1]
            depths[key] = next(iter(candidates), None)
    return depths


def tells_apart(levels: Collection[Level]) -> bool:
    """Return whether sibling names differ by more than the number of a shard."""
    names = {level.name for level in levels}
    if len(names) < 2 or all(map(_NUMBERED_CLASS.fullmatch, names)):
        return len(names) > 1
    stems = {re.sub("[0-9]+", "", name) for name in names}
    if all(level.is_shard for level in levels):
        is_numbered = len(stems) == 1 or any(re.search("[0-9]{3}", name) for name in names)
        return not (is_numbered or all(map(is_filler, names)))
    stem = stems.pop()
    is_packaging = is_filler(stem) or PART_WORDS.intersection(words(stem))
    return bool(stems) or not (is_packaging and IMAGE_WORDS.intersection(words(stem)))


def _levels_by_depth(paths: Collection[Folder]) -> list[set[Level]]:
    return [set(filter(None, row)) for row in zip_longest(*paths)]


def _branching_depth(rows: list[set[Level]]) -> int | None:
    """Return the first level that branches. Files and `part1`, `part2` count if no other does."""

    def is_packaging(level: Level) -> bool:
        return level.is_shard or (is_filler(level.name) and bool(PART_WORDS & {*words(level.name)}))

    branching = [depth for depth, row in enumerate(rows) if tells_apart(row)]
    folders = [depth for depth in branching if not all(map(is_packaging, rows[depth]))]
    return next(iter(folders or branching), None)


def _is_wrapper(level: Level, split: Folder) -> bool:
    """Return whether a folder with no siblings says nothing, or only repeats a name above it."""
    repeats = any(
        level.name == above.name
        or (is_plain_split(level.name) and split_word(level.name) == split_word(above.name))
        for above in split
    )
    return level.is_shard or is_filler(level.name) or repeats
