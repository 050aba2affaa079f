"""Every error that a user can cause. Each message names the thing, the cause and the fix."""


class LatentryError(Exception):
    """A run or a check failed."""


class SpecError(LatentryError, ValueError):
    """The call or the project file is wrong, or names something that is not there."""


class DataError(LatentryError, ValueError):
    """The data cannot be stored as it is."""


class DamagedError(LatentryError):
    """A stored file is missing, cut, altered or not what it should be."""
