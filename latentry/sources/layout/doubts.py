"""Find what an inferred layout leaves unexplained, and the options that would explain it."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from latentry.sources.entries import Doubt, Scan, path_id
from latentry.sources.history import SourceHistory
from latentry.sources.layout.inference import Fields, Inferred, patterns_for, unused_levels
from latentry.sources.layout.paths import Folder, Folders, Level, folder_path
from latentry.sources.listing import Listing, scope
from latentry.sources.names import PART_WORDS, is_generic, is_minor_split, split_word, words
from latentry.sources.other_files import stem
from latentry.store.fs import Disk
from latentry.support.arrow_ops import to_numpy
from latentry.support.globs import escape, literal_glob
from latentry.support.messages import counted, some

Choices = dict[str, dict[str, Any]]

_MAX_GLOBS = 12
_SAMPLE = 20
_FILES = Level("")  # stands for a folder's own images, beside its subfolders
# These names only add to the evidence against a folder that has few images.
_ASIDE = re.compile(
    "(doc|documentation|fig|figure|asset|example|sample|demo|preview|screenshot|thumb|thumbnail|"
    "result|output|plot|static|media|resource|readme|misc)s?"
)
_DATED = re.compile(r"\D*(19|20)[0-9]{2}(\D?[0-9]{2}){0,2}\D*|[1-9][0-9]{2}[A-Z_]{5}")


def link_doubts(scan: Scan, listing: Listing) -> Iterator[Doubt]:
    """Yield a doubt if symbolic links give some images several paths."""
    if not isinstance(listing.root, Disk):
        return
    # A stamp has the inode, so only files with equal stamps, or with none, can be the same.
    stamps = Counter(stat.stamp for stat in listing.files.values())
    paths = [p for p, stat in listing.files.items() if not stat.stamp or stamps[stat.stamp] > 1]
    root, real_folder = os.path.realpath(listing.root.url), cache(os.path.realpath)
    places: dict[str, list[str]] = {}
    for path in paths:
        place = f"{real_folder(f'{root}/{scope(path)}')}/{posixpath.basename(path)}"
        places.setdefault(place, []).append(path)
    for place in [place for place in places if os.path.islink(place)]:
        # A link within one folder is only a copy, as are links to one file of a cache elsewhere.
        if (target := os.path.realpath(place)) in places and scope(target) != scope(place):
            places[target] += places.pop(place)
    if not (repeated := {place: paths for place, paths in places.items() if len(paths) > 1}):
        return
    ids = set(scan.table["id"].to_pylist())
    same = [
        sorted(ids.intersection(map(path_id, paths)), key=lambda p: (f"{root}/{p}" != place, p))
        for place, paths in repeated.items()
    ]
    if same := sorted(group for group in same if len(group) > 1):
        reason = (
            f"Symbolic links lead to {counted(len(same), 'image')} by several paths, such as "
            f"{' and '.join(same[0][:2])}."
        )
        links, targets = [p for group in same for p in group[1:]], [group[0] for group in same]
        yield Doubt(reason, _excluding(links, ids) | _excluding(targets, ids))


class Layout:
    """An inferred layout, with the images that each folder has."""

    def __init__(self, scan: Scan, folders: Folders, inferred: Inferred) -> None:
        self._scan, self._folders, self._fields = scan, folders, inferred.fields
        self._positions = to_numpy(folders.positions)
        self._sizes: Counter[Folder] = Counter()
        for folder, size in zip(folders.distinct, np.bincount(self._positions), strict=True):
            self._sizes[folder] += int(size)

    def stray_doubts(self, history: SourceHistory) -> Iterator[Doubt]:
        """Yield a doubt if a few images lie apart from the rest, as a README's figures do."""
        if len(self._sizes) < 2 or not (folders := {*self._unlike(()), *self._left_over()}):
            return
        listed, moved = set(self._scan.listed), set[str]()
        for earlier in history.sets[:1]:  # a released image that loses its label is held instead
            moved = set(map(posixpath.basename, earlier.ids_not_in(self._scan.table)))
            if earlier.latest.metadata.classes:
                listed.update(
                    earlier.rows["id"].filter(earlier.rows["label"].is_null()).to_pylist()
                )
        apart = (id_ for folder in sorted(folders) for id_ in self._ids[folder])
        if strays := [i for i in apart if i not in listed and posixpath.basename(i) not in moved]:
            ids = self._scan.table["id"].to_pylist()
            others = Counter(self._sizes) - Counter(dict.fromkeys(folders, len(ids)))
            bulk = posixpath.commonpath([folder_path(folder) for folder in others] or [""])
            reason = (
                f"{counted(len(strays), 'image')} of {len(ids):,} may not belong with the others"
                f"{f', which are in {bulk}' if bulk else ''}: {some(strays, 3)}."
            )
            yield Doubt(reason, _excluding(strays, ids))

    def class_doubts(self, are_chosen: bool) -> Iterator[Doubt]:
        """Yield a doubt if the level of folders that gives the classes may be the wrong one.

        `are_chosen` says that the user has named the folders to read.
        """
        depths = {f: n for f, own in self._fields.items() for n in own if own[n] == "label"}
        classes = sorted({folder[: depth + 1] for folder, depth in depths.items()})
        names = sorted({folder[-1].name for folder in classes if not folder[-1].is_shard})
        no_classes = self._reading("with no classes", {f: {} for f in depths}, depths)
        ignored = set(unused_levels(self._fields))
        below = {
            folder: inner[0]
            for folder, depth in depths.items()
            if (inner := [n for n in range(depth, len(folder)) if folder[: n + 1] in ignored])
        }
        if len(names) > 1 and _are_storage(names, [self._names_in(c) for c in classes[:50]]):
            reason = f"The folders {some(names, 3)} are numbered like storage, not like classes."
            roles = {f: {n: "label"} for f, n in below.items()}
            deeper = self._reading("with their subfolders as classes", roles, depths)
            yield Doubt(reason, no_classes | (deeper if below else {}))
        elif self._is_one_for_each_image(depths, classes):
            reason = f"Each image would be a class of its own, such as {some(names, 2)}."
            yield Doubt(reason, no_classes)
        elif 2 * sum(map(self._sizes.__getitem__, below)) > sum(self._sizes[f] for f in depths):
            yield self._two_levels(depths, below, no_classes)
        elif are_chosen:
            return
        elif (generic := [c for c in classes if is_generic(c[-1].name)]) and len(names) > 1:
            others = [f for f, n in depths.items() if f[: n + 1] not in generic]
            ids = [id_ for folder in others for id_ in self._ids[folder]]
            reason = (
                f"The folders {some(names)} would be the classes, but one is not named like one."
            )
            yield Doubt(reason, _excluding(ids, self._scan.table["id"].to_pylist()) | no_classes)
        elif len(names) == 1 and any(self._is_beside_classes(f, classes) for f in self._sizes):
            reason = f"Only the images in {folder_path(classes[0])} would have a class."
            yield Doubt(reason, no_classes)

    def _is_one_for_each_image(self, folders: Collection[Folder], classes: list[Folder]) -> bool:
        if len(classes) < 2 or sum(self._sizes[folder] for folder in folders) > len(classes):
            return False
        return all(stem(self._ids[folder][0]) == self._class(folder) for folder in folders)

    def _two_levels(
        self, outer: dict[Folder, int], inner: dict[Folder, int], rest: Choices
    ) -> Doubt:
        places = {(folder[outer[folder]], folder[depth]) for folder, depth in inner.items()}
        recur = len({name for _, name in places}) < len(places)
        steps = Counter(depth - outer[folder] for folder, depth in inner.items())
        step = steps.most_common(1)[0][0]  # for a folder that has one subfolder only
        inner = {f: n + step for f, n in outer.items() if n + step < len(f)} | inner
        column = "category" if recur else "group"
        if any("category" in own.values() for own in self._fields.values()):
            column = "subfolder"
        above = {f: {outer[f]: "label"} | ({inner[f]: column} if f in inner else {}) for f in outer}
        upper = "folder" if column == "subfolder" else "category"
        under = above | {f: {outer[f]: upper, depth: "label"} for f, depth in inner.items()}
        first = self._reading("with the outer folders as classes", above, outer)
        for options in first.values() if column == "group" else ():
            options["group"] = column
        second = self._reading("with the inner folders as classes", under, outer)
        example = min(folder_path(folder[: depth + 1]) for folder, depth in inner.items())
        reason = f"Two levels of folders could be the classes, as in {example}."
        if not recur:
            return Doubt(reason, first | second | rest)
        roles = above | {f: {outer[f]: "label", depth: "label"} for f, depth in inner.items()}
        both = self._reading("with each pair of folders as a class", roles, outer)
        are_numbered = len({re.sub("[0-9]+", "", name.name) for _, name in places}) == 1
        return Doubt(reason, first | both | second if are_numbered else second | first | both)

    def _reading(self, title: str, roles: dict[Folder, Fields], old: dict[Folder, int]) -> Choices:
        """Return the choice that gives these roles to folders, in place of their `old` class."""
        fields = {
            folder: {n: name for n, name in own.items() if n != old.get(folder)}
            | roles.get(folder, {})
            for folder, own in self._fields.items()
        }
        return {title: {"pattern": list(patterns_for(fields))}}

    @cached_property
    def _ids(self) -> dict[Folder, list[str]]:
        ids: dict[Folder, list[str]] = {folder: [] for folder in self._sizes}
        lists = [ids[folder] for folder in self._folders.distinct]
        for position, id_ in zip(self._positions, self._scan.table["id"].to_pylist(), strict=True):
            lists[position].append(id_)
        return ids

    def _names_in(self, parent: Folder) -> tuple[str, list[str]]:
        """Return a folder's name and, if that is a number or hex, the stems of its images."""
        name = parent[-1].name
        has_number = re.fullmatch("[0-9a-f]+", name) and parent in self._sizes
        return name, list(map(stem, self._ids[parent])) if has_number else []

    def _unlike(self, parent: Folder, inside: Collection[Folder] = ()) -> Iterator[Folder]:
        """Yield the folders that are much smaller than their siblings, and differ from them."""
        children: dict[Level, list[Folder]] = {}
        for folder in inside or self._sizes:
            children.setdefault((*folder, _FILES)[len(parent)], []).append(folder)
        sizes = {level: sum(self._sizes[f] for f in own) for level, own in children.items()}
        ascending = sorted(sizes.values())
        typical = ascending[np.searchsorted(np.cumsum(ascending), sum(ascending) / 2)]
        bulk = [level for level, size in sizes.items() if 2 * size > typical]
        small = [level for level in children if level not in bulk and not level.is_shard]
        usual = self._traits([f for level in bulk for f in children[level]]) if small else set()
        is_wrapper = len(bulk) == 1 and (is_generic(bulk[0].name) or len(children[bulk[0]]) > 1)
        for level, own in children.items():
            if level in small and not any(map(_names_a_split, (*own[0][len(parent) :], level))):
                differing = {kind for kind, _ in usual} - {k for k, _ in usual & self._traits(own)}
                is_aside = any(map(_ASIDE.fullmatch, words(level.name)))
                signs = len(differing) + is_wrapper + 3 * is_aside
                # A rare class may have another suffix and, within a split, another style of name.
                weak = ({"suffix"}, {"numbered"} if any(map(_names_a_split, parent)) else None)
                if sizes[level] <= typical * 0.2 * signs and (signs > 1 or differing not in weak):
                    yield from own
                    continue
            if level is not _FILES and self._fields[own[0]].get(len(parent)) != "label":
                yield from self._unlike((*parent, level), own)

    def _traits(self, folders: list[Folder]) -> set[tuple[str, object]]:
        """Return the depths, suffixes and styles of name that occur in these folders."""
        ids = [id_ for f in folders for id_ in self._ids[f][:: len(self._ids[f]) // _SAMPLE + 1]]
        return {
            *(("depth", len(folder)) for folder in folders),
            *(("suffix", posixpath.splitext(id_)[1].lower().replace("jpeg", "jpg")) for id_ in ids),
            *(("numbered", bool(re.search("[0-9]", stem(id_)))) for id_ in ids),
        }

    def _left_over(self) -> Iterator[Folder]:
        """Yield the folders that lack a split or a class which the others have."""
        roots: dict[Folder, list[Folder]] = {}
        for folder, fields in self._fields.items():
            depth = next((n for n, name in fields.items() if name == "split"), -1)
            roots.setdefault(folder[: depth + 1], []).append(folder)
        sizes = {root: sum(self._sizes[f] for f in own) for root, own in roots.items()}
        named = [root for root in roots if root and _names_a_split(root[-1])]
        known = {self._class(folder) for root in named for folder in roots[root]} - {None}
        has_train = any(split_word(root[-1].name) == "train" for root in named)
        for root, own in roots.items():
            is_small = 10 * sizes[root] <= self._sizes.total()
            is_other = named and root not in named and known.isdisjoint(map(self._class, own))
            is_repeat = len(root) > 1 and (*root[:-2], root[-1]) in roots  # unpacked twice
            if (is_other and is_small) or is_repeat or (has_train and not root):
                yield from (f for f in own if not any(level.is_shard for level in f[-1:]))
                continue
            bare = [folder for folder in own if not self._class(folder)]
            if len(bare) < len(own) and 4 * sum(self._sizes[f] for f in bare) <= sizes[root]:
                yield from bare

    def _class(self, folder: Folder) -> str | None:
        return next((folder[n].name for n, x in self._fields[folder].items() if x == "label"), None)

    def _is_beside_classes(self, folder: Folder, classes: list[Folder]) -> bool:
        is_for_training = "train" in (split_word(level.name) for level in folder)
        is_beside = is_for_training or any(each[: len(folder)] == folder for each in classes)
        return is_beside and not self._class(folder)


def _names_a_split(level: Level) -> bool:
    return bool(split_word(level.name) or is_minor_split(level.name))


def _are_storage(names: list[str], folders: list[tuple[str, list[str]]]) -> bool:
    """Return whether sibling folders only shard the files: by number, hash, date or batch."""
    if len(stems := {re.sub("[0-9]+", "", name) for name in names}) == 1:
        is_part = (PART_WORDS | {"folder", "dir", "disk"}).intersection(words(stems.pop()))
        if is_part or all(map(_DATED.fullmatch, names)):
            return True
    if not all(files for _, files in folders):
        return False
    pairs = [(name, file) for name, files in folders for file in files[:_SAMPLE]]
    if all(re.fullmatch("[0-9a-f-]{8,}", file) and file.startswith(n) for n, file in pairs):
        return True
    if not all(map(str.isdecimal, names)):
        return False
    folders = sorted(folders, key=lambda folder: int(folder[0]))
    *full, last = (len(files) for _, files in folders)
    if len(full) > 1 and len(set(full)) == 1 and full[0] % 100 == 0 and last < full[0]:
        return True
    numbers = [[re.findall("[0-9]+", file) for file in files] for _, files in folders]
    if min(map(len, names[1:])) < 3 or any(len(n) != 1 for each in numbers for n in each):
        return False
    counters = [[int(n[0]) for n in each] for each in numbers]
    by_ending = all(
        n % 1000 == int(f[0]) for f, own in zip(folders, counters, strict=True) for n in own
    )
    return by_ending or all(max(a) < min(b) for a, b in pairwise(counters))


def _excluding(chosen: list[str], ids: Collection[str]) -> Choices:
    """Return the choice that excludes these images, with as few globs as possible."""
    kept = {scope(id_) for id_ in set(ids).difference(chosen)}
    needed = {folder[: end.end()] for folder in kept for end in re.finditer("/", folder)}
    globs: dict[str, str] = {}
    sizes = Counter(map(scope, chosen))
    for id_ in chosen:
        folders = (id_[: end.end()] for end in re.finditer("/", id_))
        if folder := next((folder for folder in folders if folder not in needed), None):
            globs[f"{escape(folder)}**"] = folder[:-1]
        elif sizes[scope(id_)] > 3 and scope(id_) not in kept:
            ending = f"*{posixpath.splitext(id_)[1]}"
            globs[f"{escape(scope(id_)) or '/'}{ending}"] = scope(id_) + ending
        else:
            globs[literal_glob(id_)] = id_
    title = f"without {some(globs.values(), 3)}"
    return {title: {"exclude": list(globs)}} if len(globs) <= _MAX_GLOBS else {}
