"""Infer splits and classes from folder and file names."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from latentry.schemas.base import snake_case
from latentry.support.messages import some

SPLIT_NAMES = ("train", "val", "valid", "validation", "test")

Folder = tuple[str, ...]


class FolderRoles(NamedTuple):
    split: str | None
    label: str | None


def split_in_name(name: str) -> str | None:
    """Return the split in a file or array name, such as `train-00001.tar` or `x_test`."""
    words = re.split(r"[^a-z]+", name.lower())
    return next((word for word in reversed(words) if word in SPLIT_NAMES), None)


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort names with their numbers compared by value, so that `10` comes after `2`."""

    def key(name: str) -> tuple[list[object], str]:
        pieces = re.split(r"([0-9]{1,18})", name)
        return [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], name

    return sorted(names, key=key)


def read_folders(paths: Iterable[str]) -> tuple[dict[str, FolderRoles], list[str]]:
    """Return the split and label that each folder's path implies, and warnings about guesses."""
    folders = {path: tuple(filter(None, path.split("/"))) for path in paths}
    while _has_wrapper(folders.values()):
        folders = {path: folder[1:] for path, folder in folders.items()}
    tops = {folder[0] if folder else "." for folder in folders.values()}
    splits = {top for top in tops if top.lower() in SPLIT_NAMES}
    others = sorted(tops - splits)
    nested = any(len(folder) > 1 and folder[0] in splits for folder in folders.values())
    if not splits or (others and len(splits) == 1 and not nested):
        warnings = [f"The folder {top} is read as a class, like {some(others)}." for top in splits]
        roles = {path: FolderRoles(None, _label(folder)) for path, folder in folders.items()}
        return roles, warnings + _ignored_levels(folders.values(), 1)
    warnings = [
        f"Images in {top} are outside the split folders and go to the split {_split(top)}."
        for top in others
    ]
    roles = {
        path: FolderRoles(_split(folder[0] if folder else "."), _label(folder[1:]))
        for path, folder in folders.items()
    }
    return roles, warnings + _ignored_levels(folders.values(), 2)


def _ignored_levels(folders: Iterable[Folder], depth: int) -> list[str]:
    """Return a warning if a class has several subfolders below the `depth` levels that are read.

    A single subfolder, such as images/, carries no information, but several may.
    """
    deeper = sorted({folder[: depth + 1] for folder in folders if len(folder) > depth})
    if len({folder[:depth] for folder in deeper}) == len(deeper):
        return []
    listed = some(["/".join(folder) for folder in deeper], 3)
    return [f"Folders inside a class give neither a class nor a split: {listed}."]


def _has_wrapper(folders: Iterable[Folder]) -> bool:
    """Return whether one top folder, not a split, wraps all the others, as in most archives."""
    tops = {folder[0] if len(folder) > 1 or _is_split(folder) else None for folder in folders}
    return len(tops) == 1 and (top := tops.pop()) is not None and not _is_split((top,))


def _is_split(folder: Folder) -> bool:
    return bool(folder) and folder[0].lower() in SPLIT_NAMES


def _split(top: str) -> str:
    """Return a top folder's split. The root is train, and "all" is a reserved name."""
    return {".": "train", "all": "all_images"}.get(top.lower()) or snake_case(top)


def _label(folder: Folder) -> str | None:
    return unicodedata.normalize("NFC", folder[0]) if folder else None
