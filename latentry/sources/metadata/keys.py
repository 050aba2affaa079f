"""Matches the rows of a user's table to images, by path, file name or stem."""

import posixpath
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from latentry.errors import SpecError
from latentry.sources.metadata.splits import SPLIT_NAMES
from latentry.support.messages import some

_USUAL_KEYS = (
    "file_name", "filename", "path", "file_path", "filepath", "image_path", "file", "image", "id",
)  # fmt: skip
_ROW_NUMBERS = ("column_1", "unnamed: 0", "index", "level_0", "__index_level_0__")  # from pandas
_SAMPLE = 2000


def tidy(key: object) -> str:
    text = unicodedata.normalize("NFC", "" if key is None else str(key)).strip()
    return text.replace("\\", "/").removeprefix("./").lstrip("/")


def match_keys(keys: list[str], paths: Sequence[str], folder: str) -> list[str | None]:
    """Each path's key: the longest that it ends with, whole or without its suffix.

    The paths start at `folder`. Keys that were written elsewhere may all start with other folders.
    """
    above, known = folder.strip("/").split("/"), {key: key for key in keys if key}
    longest = max((key.count("/") for key in known), default=0) + 1
    found = [_longest_key(known, [*above, *path.split("/")][-longest:], 1) for path in paths]
    shared = posixpath.commonprefix([key.split("/")[:-1] for key in known])
    for skipped, last in enumerate(shared, 1):
        if any(found) or {last.lower(), above[-1].lower()} <= set(SPLIT_NAMES):
            break
        known = {key.split("/", skipped)[-1]: key for key in keys if key}
        # A name alone is not enough now: dogs/1.png says nothing of cats/1.png.
        found = [_longest_key(known, path.split("/"), 1 + ("/" in path)) for path in paths]
    # A key that is one image's whole path is not also another's file name.
    owners = {known[path]: path for path in paths if path in known}
    pairs = zip(found, paths, strict=True)
    return [key if key and owners.get(key, path) == path else None for key, path in pairs]


def choose_key(
    columns: dict[str, list[Any]], paths: Sequence[str], folder: str, table: object
) -> str | None:
    """The column that matches the most images."""
    sample = paths[:: max(len(paths) // _SAMPLE, 1)]
    for attempt in (sample, paths) if len(sample) < len(paths) else (paths,):
        matches = {
            name: count
            for name, values in columns.items()
            if (count := len(set(match_keys(list(map(tidy, values)), attempt, folder)) - {None}))
        }
        # Row numbers match images named 0.png, 1.png and so on, but only by chance.
        names = [name for name in matches if name.lower() not in _ROW_NUMBERS] or list(matches)
        if not names:
            continue
        best = max(names, key=lambda name: (matches[name], _usualness(name)))
        rivals = [
            name
            for name in names
            if (matches[name], _usualness(name)) == (matches[best], _usualness(best))
            or _usualness(name) > _usualness(best)
        ]
        if len(rivals) > 1:
            raise SpecError(
                f"In {table}, {' and '.join(rivals)} each match images. "
                "Choose one with key_column (--key-column)."
            )
        return best
    return None


def check_one_to_one(
    keys: list[str], found: list[str | None], paths: Sequence[str], table: object
) -> None:
    if twice := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise SpecError(f"{table} has a duplicate key: {some(twice)}. Keep one row for each image.")
    for key, count in Counter(filter(None, found)).most_common(1):
        if count > 1:
            images = some([path for path, each in zip(paths, found, strict=True) if each == key])
            raise SpecError(
                f"In {table}, the key {key} is ambiguous: it fits {images}. Give paths."
            )


def _usualness(name: str) -> int:
    return _USUAL_KEYS[::-1].index(name.lower()) + 1 if name.lower() in _USUAL_KEYS else 0


def _longest_key(known: dict[str, str], parts: list[str], fewest: int) -> str | None:
    suffix = posixpath.splitext(parts[-1])[1]
    for start in range(len(parts) - fewest + 1):
        ending = "/".join(parts[start:])
        if key := known.get(ending) or known.get(ending.removesuffix(suffix)):
            return key
    return None
