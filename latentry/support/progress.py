"""Tells the user what is going on: a bar in a terminal, log lines anywhere else."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rich.console import Console

from latentry.support.messages import printable

LOG_EVERY_SECONDS = 20

Advance = Callable[[int], None]

log = logging.getLogger("latentry")


@cache
def console() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def ignore(_done: int) -> None:
    """An `Advance` for work that nobody watches."""


@contextmanager
def bar(label: str, total: int) -> Iterator[Advance]:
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

    done, last_logged = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_logged
        done += count
        if time.monotonic() - last_logged > LOG_EVERY_SECONDS:
            last_logged = time.monotonic()
            log.info(f"{label}: {done:,} of {total:,}")

    yield advance


class _Forward(logging.Handler):
    def __init__(self, receive: Callable[[int, str], None]) -> None:
        super().__init__()
        self._receive = receive

    def emit(self, record: logging.LogRecord) -> None:
        self._receive(record.levelno, printable(record.getMessage()))


@contextmanager
def messages_to(receive: Callable[[int, str], None]) -> Iterator[None]:
    """Hands each message's level and text to `receive`, in place of the root logger."""
    handler, level, propagate = _Forward(receive), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def show(level: int, message: str) -> None:
    if level >= logging.WARNING:
        console().print(f"Warning: {message}", style="yellow")
    else:
        console().print(message)
