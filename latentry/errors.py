"""The errors that Latentry raises. Each message names the thing, the cause and the fix."""

import errno
from collections.abc import Iterator, Sequence

FULL_DISK = (
    "The disk is full. Free some space (try latentry gc) and run again. Finished work is kept."
)

SHARING_ADVICE = "If a group shares the store, it needs chmod -R g+rwXs, and each member umask 002."
_SQLITE_FULL = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")


class LatentryError(Exception):
    """The base class of Latentry's errors, raised directly when a run or a check fails."""


class SpecError(LatentryError, ValueError):
    """The arguments or the project file are invalid, or name something that does not exist."""


class DataError(LatentryError, ValueError):
    """The input data cannot be stored as it is."""


class HeldError(LatentryError):
    """A release waits for a person to accept a harmful change."""

    def __init__(self, title: str, reasons: Sequence[str]) -> None:
        super().__init__(title, reasons)
        self.title, self.reasons = title, reasons

    def __str__(self) -> str:
        return self.advising("repeat the call with accept=True")

    def advising(self, way_to_accept: str) -> str:
        lines = "".join(f"\n  {reason}" for reason in self.reasons)
        return f"{self.title}{lines}\nCorrect that or, to publish it as it is, {way_to_accept}."


class AccessError(LatentryError):
    """An object store refused a request."""


class DamagedError(LatentryError):
    """A stored file is missing, truncated, modified or not the expected file."""


def is_full_disk(error: BaseException) -> bool:
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    # Dagster's SQLite says only "disk I/O error" if it cannot grow its log or its shared memory.
    return full or getattr(getattr(error, "orig", error), "sqlite_errorname", "") in _SQLITE_FULL


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its chain of causes. Dagster wraps what resources raise."""
    seen = set()  # Dagster's chains can loop
    while error and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
