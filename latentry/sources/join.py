"""Matches the rows of a user's table to images, by path, file name or stem."""

import posixpath
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from latentry.errors import SpecError
from latentry.wording import some

_USUAL_KEYS = (
    "file_name",
    "filename",
    "path",
    "file_path",
    "filepath",
    "image_path",
    "file",
    "image",
    "id",
)
_SAMPLE = 2000


def tidy(key: object) -> str:
    text = unicodedata.normalize("NFC", "" if key is None else str(key)).strip()
    return text.replace("\\", "/").removeprefix("./").lstrip("/")


def match(keys: list[str], paths: Sequence[str]) -> list[str | None]:
    """Each path's key: the longest that it ends with, whole or without its suffix.

    Where keys start with folders above the source, as absolute paths do, those are ignored.
    """
    shared = posixpath.commonprefix([key.split("/")[:-1] for key in keys if key])
    for skipped in range(len(shared) + 1):
        start = len("/".join(shared[:skipped])) + bool(skipped)
        known = {key[start:]: key for key in keys if key}
        found = [
            next((known[each] for each in _endings(path) if each in known), None) for path in paths
        ]
        if any(found):
            break
    # A key that is one image's whole path is not also another's file name.
    whole = {key for key, path in zip(found, paths, strict=True) if key and key[start:] == path}
    return [
        key if key not in whole or key[start:] == path else None
        for key, path in zip(found, paths, strict=True)
    ]


def choose_key(columns: dict[str, list[Any]], paths: Sequence[str], table: object) -> str | None:
    """The column that matches the most images."""
    sample = paths[:: max(len(paths) // _SAMPLE, 1)]
    scores = {}
    for attempt in (sample, paths) if len(sample) < len(paths) else (paths,):
        for name, values in columns.items():
            matched = set(filter(None, match(list(map(tidy, values)), attempt)))
            usual = name.lower() in _USUAL_KEYS and len(_USUAL_KEYS) - _USUAL_KEYS.index(
                name.lower()
            )
            scores[name] = (len(matched), usual)
        if (best := max(scores.values(), default=(0, 0)))[0]:
            winners = [name for name, score in scores.items() if score == best]
            if len(winners) > 1:
                raise SpecError(
                    f"In {table}, {' and '.join(winners)} match the images equally well. "
                    "Choose one with key_column (--key-column)."
                )
            return winners[0]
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


def _endings(path: str) -> Iterator[str]:
    while path:
        yield path
        yield posixpath.splitext(path)[0]
        path = path.partition("/")[2]
