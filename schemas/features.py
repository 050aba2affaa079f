"""The types that a record can hold."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from latentry.errors import SpecError
from latentry.schemas.base import Model

MAX_DEPTH = 16

DType = Literal[
    "bool",
    "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64",
]  # fmt: skip


class _Feature(Model):
    def __repr__(self) -> str:
        """Return code that declares this feature, so that errors can show what to paste."""
        given = (f"{name}={value!r}" for name, value in self if name != "kind" and value != ())
        return f"{type(self).__name__}({', '.join(given)})"

    __str__ = __repr__


class Tensor(_Feature):
    """A number or an array. `None` in the shape is a dimension that varies between rows."""

    kind: Literal["tensor"] = "tensor"
    dtype: DType
    shape: tuple[PositiveInt | None, ...] = Field(default=(), max_length=MAX_DEPTH)


class Text(_Feature):
    kind: Literal["text"] = "text"


class Bytes(_Feature):
    kind: Literal["bytes"] = "bytes"


class ClassLabel(_Feature):
    """Written as a name or its index, and read as the index. -1 means unlabelled."""

    kind: Literal["label"] = "label"
    names: tuple[str, ...] = Field(min_length=1)

    @field_validator("names")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(names)) != len(names):
            raise ValueError("class names must be unique")
        return names


class ListOf(_Feature):
    """A list of any length."""

    kind: Literal["list"] = "list"
    item: "Feature"


class Nullable(_Feature):
    """A value or `None`."""

    kind: Literal["nullable"] = "nullable"
    item: "Feature"


class DictOf(_Feature):
    kind: Literal["dict"] = "dict"
    fields: dict[Annotated[str, Field(min_length=1)], "Feature"] = Field(min_length=1)


class TupleOf(_Feature):
    kind: Literal["tuple"] = "tuple"
    items: tuple["Feature", ...] = Field(min_length=1)


def _expand_shorthand(value: Any) -> Any:
    if isinstance(value, Mapping) and not isinstance(value.get("kind"), str):
        return {"kind": "dict", "fields": value}
    if isinstance(value, tuple):
        return {"kind": "tuple", "items": value}
    return value


Feature = Annotated[
    Tensor | Text | Bytes | ClassLabel | ListOf | Nullable | DictOf | TupleOf,
    Field(discriminator="kind"),
    BeforeValidator(_expand_shorthand),
]


def children(feature: Feature) -> dict[str, Feature]:
    """Return the members of a dict or a tuple, by their names in an Example."""
    if isinstance(feature, TupleOf):
        return {f"item_{position}": item for position, item in enumerate(feature.items)}
    return feature.fields if isinstance(feature, DictOf) else {}


def tensors_in(feature: Feature, key: str) -> dict[str, Tensor]:
    """Return the tensors that are not inside a list, by their keys in an Example."""
    if isinstance(feature, Tensor):
        return {key: feature}
    members = children(feature).items()
    return {k: t for name, child in members for k, t in tensors_in(child, f"{key}/{name}").items()}


def _depth(feature: Feature) -> int:
    if isinstance(feature, Nullable):
        return _depth(feature.item)
    inner = [feature.item] if isinstance(feature, ListOf) else children(feature).values()
    return max((1 + _depth(child) for child in inner), default=0)


def check_nesting(feature: Feature) -> Feature:
    if _depth(feature) > MAX_DEPTH:
        raise SpecError(f"The schema nests more than {MAX_DEPTH} deep. Flatten it.")
    return feature


class Schema(Model):
    """What every record of a set holds. A plain dict or tuple stands for `DictOf` or `TupleOf`."""

    features: Feature
    equal_lengths: tuple[tuple[str, ...], ...] = ()
    compression: Literal["none", "zlib"] = "none"

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_nesting(self.features)
        for name in (name for group in self.equal_lengths for name in group):
            column = self.columns.get(name)
            if not (isinstance(column, ListOf) or (isinstance(column, Tensor) and column.shape)):
                raise ValueError(f"equal_lengths names {name!r}, which is not a list or array")
        return self

    @property
    def columns(self) -> dict[str, Feature]:
        """The top-level features. A record that is one bare value has the column `value`."""
        return children(self.features) or {"value": self.features}

    def __repr__(self) -> str:
        features = self.features.fields if isinstance(self.features, DictOf) else self.features
        options = self.model_dump(exclude={"features"}, exclude_defaults=True)
        given = (f"{name}={value!r}" for name, value in {"features": features, **options}.items())
        return f"Schema({', '.join(given)})"

    __str__ = __repr__
