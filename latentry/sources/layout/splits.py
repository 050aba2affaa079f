"""Infer which level of each path is its split."""

from collections.abc import Collection

from latentry.sources.layout.paths import Folder, Level, Tree, tree_of
from latentry.sources.names import (
    is_filler,
    is_minor_split,
    is_plain_split,
    qualifiers,
    split_word,
    words,
)


def split_depths(folders: Collection[Folder]) -> dict[Folder, int]:
    """Return the position of the split in each folder that has one.

    If any has, a folder outside the splits is a split of its own, so that it does not join train.
    """
    if not any(split_word(level.name) for level in set().union(*folders)):
        return {}
    tree = tree_of(folders)
    # A name such as seg_train is a split on its own, once it has proved to be one elsewhere.
    proven = {path[-1] for path in _split_folders(tree, set())}
    splits = set(_split_folders(tree, proven))
    on_the_way = {split[:depth] for split in splits for depth in range(1, len(split))}
    depths = {}
    for folder in folders if splits else ():
        outside = (n for n in range(len(folder)) if folder[: n + 1] not in on_the_way)
        if (depth := next(outside, None)) is not None:
            level = folder[depth]
            if folder[: depth + 1] in splits or not level.is_shard or is_minor_split(level.name):
                depths[folder] = depth
    return depths


def _split_folders(tree: Tree, proven: set[Level]) -> list[Folder]:
    """Return the paths, at any depth, that end in a split."""
    if not tree:
        return []
    deeper = {level: _split_folders(below, proven) for level, below in tree.items()}
    named = [level for level in tree if split_word(level.name)]
    all_have_deeper = all(deeper.values())
    are_splits = proven.issuperset(tree) or _is_split_level(tree, named)
    if (all_have_deeper and len(named) < len(tree)) or not are_splits:
        found = [(level, *path) for level, paths in deeper.items() for path in paths]
        # One split in a corner of the tree, such as vehicles/train, is a class.
        return found if all_have_deeper or _count_splits(found) > 1 else []
    # A split that is divided again, as in test_data/{train,val}, is only a wrapper.
    wrappers = {
        level
        for level in named
        if _count_splits(deeper[level]) > 1
        and (len(tree) == 1 or all(split_word(below.name) for below in tree[level]))
    }
    if len(wrappers) == len(tree) > 1:
        wrappers = set()
    own = set(named) - wrappers
    return [(level, *path) for level in tree for path in ([()] if level in own else deeper[level])]


def _count_splits(paths: list[Folder]) -> int:
    return len({split_word(path[-1].name) for path in paths})


def _is_split_level(tree: Tree, named: list[Level]) -> bool:
    """Decide whether siblings are splits, or classes of which some mention a split."""
    if not named:
        return False
    # images_background is no class beside images_evaluation, nor x_other beside x_train.
    models = [level for level in named if level.is_shard or is_plain_split(level.name)]
    their_words = {word for level in models for word in words(level.name)}
    others = [
        level
        for level in tree
        if _may_be_class(level) and their_words.isdisjoint(words(level.name))
    ]
    certain = _certain_splits(named)
    nested = [level for level in named if _subfolders(tree[level])]
    if any(level.is_shard for level in named):
        return not others or bool(certain - {"train"})
    if len(certain) > 1:
        return bool(nested) or len(others) <= len(named)
    if not certain:
        return False
    if not others:
        are_plain = all(is_plain_split(level.name) for level in named)
        are_several = len(named) == len(tree) and _count_splits([(level,) for level in named]) > 1
        return are_plain or bool(nested) or are_several
    # One split beside unknown names, which must then look like further sets of the same classes.
    classes = {name for level in nested for name in _subfolders(tree[level])}
    below_others = [_subfolders(tree[level]) for level in others]
    flat = sum(not names for names in below_others)
    all_share = all(names & classes for names in below_others if names)
    return bool(classes) and all_share and flat <= (2 if len(classes) > 1 else 0)


def _certain_splits(named: list[Level]) -> set[str]:
    """Return the splits that are plainly named, or named alike: `seg_train` and `seg_test`."""
    by_qualifier: dict[str, set[str]] = {}
    certain = set()
    for level in named:
        split = str(split_word(level.name))
        for word in qualifiers(level.name):
            by_qualifier.setdefault(word, set()).add(split)
        if is_plain_split(level.name) or (level.is_shard and is_minor_split(level.name)):
            certain.add(split)
    return certain.union(*(splits for splits in by_qualifier.values() if len(splits) > 1))


def _may_be_class(level: Level) -> bool:
    name = level.name
    is_number = level.is_shard and not words(name)
    return not (split_word(name) or is_minor_split(name) or is_filler(name) or is_number)


def _subfolders(tree: Tree) -> set[str]:
    """Return the names of the subfolders, descending into generic ones such as `images`."""
    names = {level.name for level in tree if not (is_filler(level.name) or level.is_shard)}
    return names.union(*(_subfolders(tree[level]) for level in tree if level.name not in names))
