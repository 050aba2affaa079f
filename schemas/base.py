"""The base models, and the rules for names and versions."""

import re
import unicodedata
from datetime import UTC, datetime
from keyword import iskeyword
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from latentry.errors import SpecError
from latentry.schemas.formats import current_version, migrate
from latentry.support.messages import choices

RESERVED_NAMES = (
    *("context", "conf", "config", "meta", "input", "output", "type", "bool", "int", "float"),
    *("str", "dict", "arg_dict", "input_arg_dict", "output_arg_dict"),
)
_LONGEST_NAME = 120

_NAME = re.compile(r"[a-z][a-z0-9_]*")
_VERSION = re.compile(r"(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)")


class Model(BaseModel):
    """An immutable model that rejects unknown keys: for what users write."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and cls.model_config["extra"] == "forbid":
            for key in fields:
                if key not in cls.model_fields:
                    hint = {"key": key, "hint": cls._advice_for(str(key))}
                    raise PydanticCustomError("extra_forbidden", "Unknown key {key}. {hint}", hint)
        return fields

    @classmethod
    def _advice_for(cls, key: str) -> str:
        for name, field in cls.model_fields.items():
            if key in getattr(field.annotation, "model_fields", ()):
                return f"It belongs under {name}."
        return choices(key, cls.model_fields, "keys")


class LenientModel(Model):
    """A model that ignores unknown fields: for what a later Latentry may have written."""

    model_config = ConfigDict(extra="ignore")


class Stored(LenientModel):
    """A JSON document in the store. Older versions are migrated as they are read."""

    document_kind: ClassVar[str] = "store"  # a key of `formats.MIGRATIONS`

    format_version: int = 1

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: Any) -> Any:
        current = current_version(cls.document_kind)
        version = fields.get("format_version", current) if isinstance(fields, dict) else 0
        if version not in range(1, current + 1):
            return fields
        return {**migrate(cls.document_kind, version, fields), "format_version": current}


def option(text: str, metavar: str = "", default: Any = None, **traits: Any) -> Any:
    """Declare a key with its help text. `schemas.options` makes it a flag and a keyword.

    The traits are `name`, if the option's differs from the key's, and `repeats`.
    """
    return Field(default, description=text, json_schema_extra={"metavar": metavar, **traits})


def snake_case(text: str) -> str:
    """Return the valid name that is closest to the text."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "_", letters.lower()).strip("_")
    return (name if name[:1].isalpha() else f"set_{name}".rstrip("_"))[:_LONGEST_NAME]


def check_name(name: str) -> str:
    """Reject a name that would not work as a folder, a TFDS data set and a Dagster job."""
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise SpecError(
            f"{name!r} is not a valid name. Use up to {_LONGEST_NAME} lower-case letters, digits "
            f"and underscores, such as {snake_case(name)}."
        )
    return name


def check_set_name(name: str) -> str:
    """Also reject the names that Dagster refuses for a set's job."""
    if iskeyword(name) or name in RESERVED_NAMES:
        raise SpecError(f"Dagster reserves the name {name}. Use {name}_latents.")
    return check_name(name)


def is_version(text: str) -> bool:
    return _VERSION.fullmatch(text) is not None


def check_version(version: object) -> str:
    if not isinstance(version, str) or not is_version(version):
        raise SpecError(f"{version!r} is not a valid version. Use three numbers, such as 1.0.0.")
    return version


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


Name = Annotated[str, AfterValidator(check_name)]
Version = Annotated[str, BeforeValidator(check_version)]
