"""Parse references such as `photos@1.2.0`, and sort and increment versions."""

from collections.abc import Iterable, Mapping, Sequence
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


def renumbered(old: Sequence[str], new: Sequence[str], renamed: Mapping[str, str]) -> list[str]:
    """Describe each label number that means another class in the new list."""
    pairs = enumerate(zip(old, new, strict=False))
    return [
        f"{n} was {was} and is {now}" for n, (was, now) in pairs if renamed.get(was, was) != now
    ]
