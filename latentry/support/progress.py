"""Report progress and messages: a bar in a terminal, and log lines otherwise."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rich.console import Console

from latentry.support.messages import duration, printable

LOG_EVERY_SECONDS = 20

Advance = Callable[[int], None]

log = logging.getLogger("latentry")


@cache
def console() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def ignore(_done: int) -> None:
    """Do nothing. This is the `Advance` for work that reports no progress."""


@contextmanager
def bar(label: str, total: int) -> Iterator[Advance]:
    """Yield a function that advances a progress bar. No bar is drawn if `total` is 0."""
    if total and console().is_terminal:
        from rich import progress

        with progress.Progress(
            progress.TextColumn("{task.description:<12}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=console(),
            redirect_stdout=False,
        ) as display:
            task = display.add_task(label, total=total)
            yield lambda count: display.advance(task, count)
        return

    done = 0
    started = last_logged = time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_logged
        done += count
        if 0 < done < total and time.monotonic() - last_logged > LOG_EVERY_SECONDS:
            last_logged = time.monotonic()
            remaining = (last_logged - started) * (total - done) / done
            log.info(f"{label}: {done:,} of {total:,}, about {duration(remaining)} left")

    yield advance


class _CallbackHandler(logging.Handler):
    def __init__(self, receive: Callable[[int, str], None]) -> None:
        super().__init__()
        self.receive = receive

    def emit(self, record: logging.LogRecord) -> None:
        self.receive(record.levelno, printable(record.getMessage()))


@contextmanager
def messages_to(receive: Callable[[int, str], None]) -> Iterator[None]:
    """Send each log message's level and text to `receive` instead of the root logger."""
    if any(getattr(handler, "receive", None) == receive for handler in log.handlers):
        yield
        return
    handler, level, propagate = _CallbackHandler(receive), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


@contextmanager
def only_logging(name: str, level: int) -> Iterator[None]:
    """Set the level of another library's logger for the block."""
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)


def show(level: int, message: str) -> None:
    """Print a log message to stderr, highlighting warnings."""
    if level >= logging.WARNING:
        console().print(f"Warning: {message}", style="yellow")
    else:
        console().print(message)


@contextmanager
def silenced(quiet: bool) -> Iterator[None]:
    """If `quiet`, print nothing. Handlers that the user added to the logger still get messages."""
    was_quiet, console().quiet = console().quiet, quiet
    handler = logging.NullHandler()  # or Python itself prints warnings that no handler takes
    if quiet:
        log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        console().quiet = was_quiet
