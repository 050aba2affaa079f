"""Format and print the output of commands. Control characters in users' text are escaped."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from latentry.errors import FULL_DISK, HeldError, SpecError, is_full_disk
from latentry.support.messages import printable
from latentry.support.progress import console

if TYPE_CHECKING:
    from latentry.schemas import Published
    from latentry.schemas.forecast import Forecast


def print_result(as_json: bool, value: object, text: str | Iterable[str]) -> None:
    """Print `value` as JSON if `as_json` is set, or else `text`: a string, or its lines."""
    if as_json:
        # JSON has no NaN or Infinity, so they become strings.
        strict = json.loads(json.dumps(value, default=str), parse_constant=str)
        print(json.dumps(strict), flush=True)
    else:
        print(printable(text if isinstance(text, str) else "\n".join(text)), flush=True)


def error_message(error: Exception) -> str:
    if isinstance(error, HeldError):
        return error.advising("repeat the command with --accept")
    return FULL_DISK if is_full_disk(error) else str(error)


def print_error(error: Exception, prefix: str = "") -> int:
    """Print an error, and return its exit status: 2 for a usage or spec error, or else 1."""
    console().print(f"Error: {printable(prefix + error_message(error))}", style="red")
    return 2 if isinstance(error, SpecError) else 1


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Redirect stdout to stderr, so that encoders and native libraries cannot corrupt --json."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def print_outcome(store_url: str, outcome: "Published | Forecast", as_json: bool) -> None:
    """Print the summary of a run, or of a dry run."""
    from latentry.api.summary import summary_fields, summary_lines
    from latentry.schemas.forecast import Forecast
    from latentry.store.layout import Store

    if isinstance(outcome, Forecast):
        print_result(as_json, outcome.model_dump(), str(outcome))
    else:
        store = Store.at(store_url)
        print_result(as_json, summary_fields(store, outcome), summary_lines(store, outcome))
