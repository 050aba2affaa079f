"""Check that a set of shards is complete, using their names and TFDS's dataset_info.json."""

import json
import re
from collections.abc import Collection
from typing import Any

from latentry.errors import DamagedError
from latentry.store.fs import Location

RECORD_SUFFIX = r"\.tfrec(ords?)?($|[-.])"

# Hugging Face may add a hash, which differs from shard to shard.
_NUMBERED = re.compile(r"(.*[-_])([0-9]{1,6})-of-([0-9]{1,6})(-[0-9a-f]+)?(\.[a-z0-9.]+)?")


def is_record_file(name: str) -> bool:
    return bool(re.search(RECORD_SUFFIX, name.lower()))


def read_json(file: Location) -> dict[str, Any]:
    """Read a JSON object. A missing file gives an empty dict."""
    if not file.is_file():
        return {}
    try:
        return dict(json.loads(file.read()))
    except (ValueError, TypeError, RecursionError):
        raise DamagedError(f"{file} is damaged: it is not a JSON object.") from None


def expected_rows(folder: Location) -> dict[str, int]:
    """Return the number of records that a TFDS directory's metadata lists for each shard."""
    info = read_json(folder / "dataset_info.json")
    try:
        return {
            f"{info['name']}-{split['name']}.tfrecord-{number:05}-of-{len(lengths):05}": int(rows)
            for split in info.get("splits", ())
            if (lengths := split.get("shardLengths"))
            for number, rows in enumerate(lengths)
        }
    except (KeyError, ValueError, TypeError, AttributeError):
        raise DamagedError(f"{folder}/dataset_info.json is damaged, or not from TFDS.") from None


def missing_shards(names: Collection[str], expected: Collection[str] = ()) -> list[str]:
    """Return the shards that `names` lacks, judging by `-N-of-M` suffixes and by `expected`."""
    series: dict[tuple[str, int, str, str], set[int]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        stem, number, total, digest, suffix = match.groups("")
        ending = f"-*{suffix}" if digest else suffix
        width = len(total) if total.startswith("0") else 1
        series.setdefault((stem, width, total, ending), set()).add(int(number))
    missing = set(expected) - set(names)
    for (stem, width, total, ending), present in series.items():
        first = int(int(total) in present)  # some writers count from 1
        absent = set(range(first, first + int(total))) - present
        missing |= {f"{stem}{number:0{width}}-of-{total}{ending}" for number in absent}
    return sorted(missing)


def check_rows(file: Location, actual: int, expected: int | None) -> None:
    """Check a shard's record count against the expected count, if there is one.

    A file truncated between two records is still valid, so only the count reveals the damage.
    """
    if expected not in (None, actual):
        raise DamagedError(
            f"{file} ends at record {actual:,}, but dataset_info.json lists {expected:,} records."
        )
