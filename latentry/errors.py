"""Every error that a user can cause. Each message names the thing, the cause and the fix."""

import errno

FULL_DISK = (
    "The disk is full. Free some space, perhaps with latentry gc, and run again: "
    "finished work is kept."
)


class LatentryError(Exception):
    """A run or a check failed."""


class SpecError(LatentryError, ValueError):
    """The call or the project file is wrong, or names something that is not there."""


class DataError(LatentryError, ValueError):
    """The data cannot be stored as it is."""


class DamagedError(LatentryError):
    """A stored file is missing, cut, altered or not what it should be."""


def is_full_disk(error: BaseException) -> bool:
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return full or "database or disk is full" in str(error)  # Dagster's SQLite
