"""Everything that commands print. Users' text is shown, never obeyed."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from latentry.support.messages import printable
from latentry.support.progress import console


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def say_json(value: object) -> None:
    print(json.dumps(value, default=str), flush=True)


def say_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    say(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def say_facts(title: str, facts: Iterable[tuple[str, object]]) -> None:
    """Leaves out those that are empty."""
    given = [(name, str(value)) for name, value in facts if value]
    indent = max((len(name) for name, _ in given), default=0) + 4
    say(
        title,
        *(
            f"  {name}".ljust(indent) + text.replace("\n", "\n" + " " * indent)
            for name, text in given
        ),
    )


def complain(message: str) -> None:
    console().print(f"Error: {printable(message)}", style="red")


@contextmanager
def stdout_kept_clean() -> Iterator[None]:
    """What an encoder or its libraries print goes to standard error meanwhile."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
