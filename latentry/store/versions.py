"""Parse references such as `photos@1.2.0`, and sort and increment versions."""

from collections.abc import Iterable, Sequence
from typing import Literal

from latentry.schemas.base import check_name, check_version, is_version, version_numbers

Level = Literal["major", "minor", "patch"]


def split_ref(ref: str) -> tuple[str, str | None]:
    name, at, version = ref.partition("@")
    return check_name(name), check_version(version) if at else None


def sorted_versions(names: Iterable[str]) -> list[str]:
    """Return the names that are valid versions, oldest first."""
    return sorted(set(filter(is_version, names)), key=version_numbers)


def next_version(taken: list[str], level: Level) -> str:
    """Increment the last of the sorted versions in `taken`, or return 1.0.0 if there are none."""
    if not taken:
        return "1.0.0"
    major, minor, patch = version_numbers(taken[-1])
    if level == "major":
        return f"{major + 1}.0.0"
    return f"{major}.{minor + 1}.0" if level == "minor" else f"{major}.{minor}.{patch + 1}"


def renumbered(old: Sequence[str], new: Sequence[str]) -> bool:
    """Return whether any label number means a different class in the two lists."""
    return any(before != after for before, after in zip(old, new, strict=False))
