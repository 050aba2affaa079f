"""What the names of shards, and a TFDS directory's own files, say should be there."""

import json
import re
from collections.abc import Collection
from typing import Any

from latentry.errors import DamagedError
from latentry.store.fs import Location

RECORD_SUFFIX = r"\.tfrec(ords?)?($|[-.])"

_NUMBERED = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.[a-z.]+)?")


def is_record_file(name: str) -> bool:
    return bool(re.search(RECORD_SUFFIX, name.lower()))


def read_json(file: Location) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        return dict(json.loads(file.read()))
    except (ValueError, TypeError, RecursionError):
        raise DamagedError(f"{file} is damaged: it holds no JSON object.") from None


def promised_rows(folder: Location) -> dict[str, int]:
    """For a TFDS directory, the number of records in each shard."""
    info = read_json(folder / "dataset_info.json")
    try:
        return {
            f"{info['name']}-{split['name']}.tfrecord-{number:05}-of-{len(lengths):05}": int(rows)
            for split in info.get("splits", ())
            if (lengths := split.get("shardLengths"))
            for number, rows in enumerate(lengths)
        }
    except (KeyError, ValueError, TypeError, AttributeError):
        raise DamagedError(f"{folder}/dataset_info.json is damaged, or not TFDS's.") from None


def missing_shards(names: Collection[str], promised: Collection[str] = ()) -> list[str]:
    families = {match.group(1, 3, 4) for name in names if (match := _NUMBERED.fullmatch(name))}
    expected = {
        f"{stem}-{number:05}-of-{total}{suffix or ''}"
        for stem, total, suffix in families
        for number in range(int(total))
    }
    return sorted({*expected, *promised} - set(names))


def check_rows(file: Location, found: int, promised: int | None) -> None:
    """A cut between two records leaves a sound file, and shows only in the count."""
    if promised not in (None, found):
        raise DamagedError(
            f"{file} ends at record {found:,}, but dataset_info.json gives it {promised:,} records."
        )
