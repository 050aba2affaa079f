"""Match the rows of a metadata file to images, by path, file name or stem."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from latentry.errors import SpecError
from latentry.sources.image_files import IMAGE_SUFFIXES, suffix
from latentry.sources.names import is_plain_split, split_word
from latentry.support.globs import nfc
from latentry.support.messages import some

_USUAL_KEYS = (
    "file_name", "filename", "path", "file_path", "filepath", "image_path", "file", "image", "id",
)  # fmt: skip
_ROW_NUMBERS = ("column_1", "unnamed: 0", "index", "level_0", "__index_level_0__")  # from pandas
_SAMPLE_SIZE = 2000


def clean_key(key: object) -> str:
    """Normalise a key or path to stripped NFC text with forward slashes and no leading slash."""
    text = nfc("" if key is None else str(key)).strip()
    return text.replace("\\", "/").removeprefix("./").lstrip("/")


def match_keys(keys: list[str], paths: Sequence[str], folder: str) -> list[str | None]:
    """Return each path's key: the longest one that it ends with, with or without its suffix.

    The paths are relative to `folder`. Keys written on another machine may all start with other
    folders, which are dropped one at a time until something matches.
    """
    above, known = folder.strip("/").split("/"), {key: key for key in keys if key}
    longest = max((key.count("/") for key in known), default=0) + 1
    matches = [_longest_key(known, [*above, *path.split("/")][-longest:], 1) for path in paths]
    shared = posixpath.commonprefix([key.split("/")[:-1] for key in known])
    for skipped, last in enumerate(shared, 1):
        if any(matches) or (is_plain_split(last) and is_plain_split(above[-1])):
            break
        known = {key.split("/", skipped)[-1]: key for key in keys if key}
        # A file name alone is not enough here: dogs/1.png must not match cats/1.png.
        matches = [_longest_key(known, path.split("/"), 1 + ("/" in path)) for path in paths]
    # A key that is one image's whole path does not also match another by file name.
    owners = {known[path]: path for path in paths if path in known}
    pairs = zip(matches, paths, strict=True)
    return [key if key and owners.get(key, path) == path else None for key, path in pairs]


def choose_key(
    columns: dict[str, list[Any]], paths: Sequence[str], folder: str, source: object
) -> str | None:
    """Return the column that matches the most images, or None. Raise if that is ambiguous."""
    sample = paths[:: max(len(paths) // _SAMPLE_SIZE, 1)]
    for attempt in (sample, paths) if len(sample) < len(paths) else (paths,):
        matches, numeric = {}, set()
        for name, values in columns.items():
            keys = list(map(clean_key, values))
            if count := len(set(match_keys(keys, attempt, folder)) - {None}):
                matches[name] = count
                if "".join(keys).isdecimal():
                    numeric.add(name)
        # Row numbers and labels match images named 0.png, 1.png and so on, but only by chance.
        row_numbers = {name for name in numeric if name.lower() in _ROW_NUMBERS}
        names = [name for name in matches if name not in row_numbers] or list(matches)
        if not names:
            continue
        scores = {name: (matches[name], key_rank(name), name not in numeric) for name in names}
        best = max(names, key=scores.__getitem__)
        rivals = [n for n in names if scores[n] == scores[best] or key_rank(n) > key_rank(best)]
        if len(rivals) > 1:
            raise SpecError(
                f"In {source}, {' and '.join(rivals)} each match images. "
                "Choose one with key_column (--key-column)."
            )
        return best
    return None


def names_an_image(cell: str, paths: Sequence[str]) -> bool:
    """Return whether a cell of a table's first row is a key, and so not the name of a column."""
    name = clean_key(cell).rpartition("/")[2]
    if suffix(name) in IMAGE_SUFFIXES:
        return " " not in name or any(path.endswith(name) for path in paths)
    # pandas names columns 0, 1 and so on, which would match numbered images.
    is_like_key = re.search("[0-9]", name) and not re.fullmatch("0|[1-9][0-9]?", name)
    return bool(is_like_key) and any(f"/{name}." in f"/{path}" for path in paths)


def within_named_split(
    matches: list[str | None], paths: Sequence[str], table_name: str
) -> list[str | None]:
    """If keys match several images, keep those in the split that `trainLabels.csv` names."""
    matched, split = list(filter(None, matches)), split_word(table_name)
    if not split or len(set(matched)) == len(matched):
        return matches
    inside = [split in map(split_word, path.split("/")[:-1]) for path in paths]
    kept = [key if is_inside else None for key, is_inside in zip(matches, inside, strict=True)]
    return kept if any(kept) else matches


def check_one_to_one(
    keys: list[str], matches: list[str | None], paths: Sequence[str], source: object
) -> None:
    """Raise if a key occurs in several rows or matches several images."""
    if twice := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise SpecError(f"{source} has a duplicate key: {some(twice)}. Keep one row per image.")
    counts = Counter(filter(None, matches))
    if ambiguous := [key for key, count in counts.most_common(1) if count > 1]:
        key = ambiguous[0]
        images = some([path for path, match in zip(paths, matches, strict=True) if match == key])
        raise SpecError(f"In {source}, the key {key} is ambiguous: it matches {images}. Use paths.")


def key_rank(name: str) -> int:
    """Rank a column name: higher for a more usual key name, and 0 for any other."""
    return _USUAL_KEYS[::-1].index(name.lower()) + 1 if name.lower() in _USUAL_KEYS else 0


def _longest_key(known: dict[str, str], parts: list[str], min_parts: int) -> str | None:
    """Return the key for the longest known ending of a path, of at least `min_parts` parts."""
    suffix = posixpath.splitext(parts[-1])[1]
    for start in range(len(parts) - min_parts + 1):
        ending = "/".join(parts[start:])
        if key := known.get(ending) or known.get(ending.removesuffix(suffix)):
            return key
    return None
