"""What every model shares: strictness, the format version, and the rules for names."""

import re
import unicodedata
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

FORMAT_VERSION = 1
LONGEST_NAME = 120

_NAME = re.compile(r"[a-z][a-z0-9_]*")
_VERSION = re.compile(r"(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)")


class Model(BaseModel):
    """Immutable, and a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Stored(Model):
    """A model that is written to the store as a file of its own."""

    format_version: int = FORMAT_VERSION


def snake_case(text: str) -> str:
    """The nearest valid name."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "_", letters.lower()).strip("_")
    return (name if name[:1].isalpha() else f"set_{name}".rstrip("_"))[:LONGEST_NAME]


def check_name(name: str) -> str:
    """Names become folders, TFDS data sets and Dagster jobs, so they obey all three."""
    if not _NAME.fullmatch(name) or len(name) > LONGEST_NAME:
        raise ValueError(
            f"{name!r} is not a valid name: use up to {LONGEST_NAME} lower-case letters, digits "
            f"and underscores, such as {snake_case(name)}"
        )
    return name


def is_version(text: str) -> bool:
    return _VERSION.fullmatch(text) is not None


def check_version(version: object) -> str:
    if not isinstance(version, str) or not is_version(version):
        raise ValueError(f"{version!r} is not a version: write three numbers, such as 1.0.0")
    return version


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


Name = Annotated[str, AfterValidator(check_name)]
Version = Annotated[str, BeforeValidator(check_version)]
