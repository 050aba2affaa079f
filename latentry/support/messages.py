"""Format numbers, lists and users' text for messages."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import islice

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape control characters, so that a terminal shows them instead of acting on them."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Format a count with its noun: "1 row", "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(names: Collection[object], limit: int = 5) -> str:
    """List the first `limit` names and count the rest: "a, b and 3 more"."""
    shown = ", ".join(map(str, islice(names, limit)))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def choices(wrong: str, right: Collection[str], plural: str) -> str:
    """Suggest the valid name that is closest to `wrong`, and list the valid names."""
    guess = "".join(f"Did you mean {close}? " for close in get_close_matches(wrong, right, n=1))
    return f"{guess}Available {plural}: {some(right, 30)}." if right else f"There are no {plural}."


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def duration(seconds: float) -> str:
    if seconds < 90:
        return counted(max(1, round(seconds)), "second")
    if seconds < 5400:
        return counted(round(seconds / 60), "minute")
    return f"{seconds / 3600:.1f} hours"


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, because some libraries write pages."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def format_facts(title: str, facts: Iterable[tuple[str, object]]) -> Iterator[str]:
    """Yield a title, then aligned names and values. Empty values are omitted."""
    shown = [(name, str(value)) for name, value in facts if value]
    indent = max((len(name) for name, _ in shown), default=0) + 4
    yield title
    for name, text in shown:
        yield f"  {name}".ljust(indent) + text.replace("\n", "\n" + " " * indent)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Yield the lines of a table with left-aligned columns."""
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
