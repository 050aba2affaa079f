"""Infer a pattern from the folders of a source, and warn about what is a guess."""

from collections.abc import Collection
from typing import NamedTuple

from latentry.sources.layout.classes import class_depths, tells_apart
from latentry.sources.layout.paths import Folder, Level, folder_path
from latentry.sources.layout.splits import split_depths
from latentry.sources.names import is_plain_split, shard_qualifiers, shard_splits, split_word
from latentry.support.globs import escape
from latentry.support.messages import some

Fields = dict[int, str]  # a pattern's field names, by their position in a folder

_MAX_CHOICES = 3
_ADVICE = "If that is wrong, set pattern (--pattern)."


class Inferred(NamedTuple):
    fields: dict[Folder, Fields]
    patterns: tuple[str, ...]
    warnings: list[str]


def infer_layout(folders: Collection[Folder], with_labels: bool) -> Inferred:
    """Give each folder's levels their roles: split, label, or a category above both."""
    splits = split_depths(folders)
    fields: dict[Folder, Fields] = {f: {splits[f]: "split"} if f in splits else {} for f in folders}
    if with_labels:
        _add_labels(fields, splits)
    warnings = _split_warnings(splits) + _class_warnings(fields, with_labels)
    return Inferred(fields, patterns_for(fields), warnings)


def _add_labels(fields: dict[Folder, Fields], splits: dict[Folder, int]) -> None:
    roots = {folder: folder[: splits.get(folder, -1) + 1] for folder in fields}
    groups: dict[Folder, list[Folder]] = {}
    for folder, root in roots.items():
        groups.setdefault(root, []).append(folder[len(root) :])
    depths = class_depths(groups)
    for folder, root in roots.items():
        if (depth := depths[root]) is not None and len(root) + depth < len(folder):
            fields[folder][len(root) + depth] = "label"
    above = "category" if any("label" in own.values() for own in fields.values()) else "label"
    if (depth := _category_depth([root for root in groups if root])) is not None:
        for folder, split in splits.items():
            if depth < split:
                fields[folder][depth] = above


def _category_depth(roots: list[Folder]) -> int | None:
    """Return the level above the splits that divides them, as in `bolt/train` and `cap/train`."""
    for depth in range(max(map(len, roots), default=0) - 1):
        names: dict[object, set[Level]] = {}
        for root in roots:
            if depth < len(root) - 1:
                names.setdefault(split_word(root[-1].name), set()).add(root[depth])
        if any(map(tells_apart, names.values())):
            return depth
    return None


def _split_warnings(splits: dict[Folder, int]) -> list[str]:
    roots = {folder[: depth + 1] for folder, depth in splits.items()}
    unknown = sorted(folder_path(root) for root in roots if not split_word(root[-1].name))
    warning = f"Read as splits of their own, since they lie beside splits: {some(unknown)}."
    return [f"{warning} {_ADVICE}"] if unknown else []


def _class_warnings(fields: dict[Folder, Fields], with_labels: bool) -> list[str]:
    classes = {f[n] for f, own in fields.items() for n, name in own.items() if name == "label"}
    has_splits = any("split" in own.values() for own in fields.values())
    doubtful = sorted({level.name for level in classes if is_plain_split(level.name)})
    warnings = []
    if len(doubtful) > has_splits:
        warnings.append(f"Read as a class, not as a split: {some(doubtful)}. {_ADVICE}")
    if classes and all(level.is_shard for level in classes):
        names = some(sorted(level.name for level in classes))
        warnings.append(f"Each file or array is read as a class: {names}. {_ADVICE}")
    if not with_labels:
        return warnings
    unused = sorted(map(folder_path, unused_levels(fields)))
    if unused := unused + ([] if classes else _unused_shard_names(fields)):
        warnings.append(
            f"These names give no class: {some(unused, 3)}. To use them, set pattern (--pattern)."
        )
    return warnings


def unused_levels(fields: dict[Folder, Fields]) -> list[Folder]:
    """Return sibling folders that have no role, although their names may carry information."""
    siblings: dict[Folder, set[Level]] = {}
    for folder, own in fields.items():
        split = next((n for n, name in own.items() if name == "split"), -1)
        for depth, level in enumerate(folder):
            is_wrapper = depth < split and ("category" not in own.values() or depth < min(own))
            if not (depth in own or level.is_shard or is_wrapper):
                siblings.setdefault(folder[:depth], set()).add(level)
    varied = (parent for parent, levels in siblings.items() if tells_apart(levels))
    return [(*parent, level) for parent in varied for level in siblings[parent]]


def _unused_shard_names(folders: Collection[Folder]) -> list[str]:
    """Return shards of one split whose names differ by more than a number: `cats_0`, `dogs_0`."""
    names = sorted({level.name for folder in folders for level in folder if level.is_shard})
    by_split: dict[str | None, dict[tuple[str, ...], str]] = {}
    for name, split in shard_splits(names).items():
        by_split.setdefault(split_word(name) and split, {})[shard_qualifiers(name)] = name
    return [name for kinds in by_split.values() if len(kinds) > 1 for name in kinds.values()]


def patterns_for(fields: dict[Folder, Fields]) -> tuple[str, ...]:
    """Describe the roles as patterns that give the same result, the most specific first."""
    if not any(fields.values()):
        return ("**",)
    shapes: dict[tuple[str | None, ...], list[Folder]] = {}
    for folder, own in fields.items():
        is_classed = own and own[max(own)] == "label"
        length = max(own) + 1 if is_classed else len(folder)
        shapes.setdefault(tuple(map(own.get, range(length))), []).append(folder)
    ordered = sorted(shapes, key=lambda shape: (-shape.count(None), -len(shape), str(shape)))
    return tuple(_pattern(shape, shapes[shape]) for shape in ordered)


def _pattern(shape: tuple[str | None, ...], folders: list[Folder]) -> str:
    parts = []
    for depth, field in enumerate(shape):
        levels = {folder[depth] for folder in folders}
        suffixes = {level.suffix for level in levels}
        suffix = escape(suffixes.pop()) if len(suffixes) == 1 else ""
        names = sorted({level.name + level.suffix for level in levels})
        if field:
            parts.append(f"{{{field}}}{suffix}")
        elif len(names) == 1:
            parts.append(escape(names[0]))
        elif len(names) <= _MAX_CHOICES and not set(",{}") & set("".join(names)):
            parts.append(f"{{{','.join(map(escape, names))}}}")
        else:
            parts.append(f"*{suffix}")
    return "/".join([*parts, "**" if max(map(len, folders)) > len(shape) else "*"])
