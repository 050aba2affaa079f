"""The project file's keys as options: the flags of `latentry encode`, and its Python keywords."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo

from latentry.schemas.base import Model
from latentry.schemas.project import ENCODER_SPECS, ComputeSpec, ImagesSpec, LatentsSpec

# These follow from the arguments `source`, `name` and `encoder`.
_IMPLIED = {"kind", "path", "builtin", "images", "encoder", "train_on", "repo", "ref"}
_IMPLIED |= {"function", "weight_objects", "plain"}


class Option(NamedTuple):
    path: tuple[str, ...]  # the section, and the key in it
    field: FieldInfo
    kinds: tuple[str, ...] = ()  # the kinds of encoder that have the key, if it is an encoder's

    def applies_to(self, kind: str | None) -> bool:
        return not self.kinds or kind in self.kinds

    def trait(self, name: str) -> Any:
        """Return one of the settings that `base.option` was given."""
        traits = self.field.json_schema_extra
        return traits.get(name) if isinstance(traits, dict) else None

    @property
    def holds_options(self) -> bool:
        """Whether it is a key such as `validation`, whose own keys are options too."""
        return len(self.path) == 2 and any(map(_is_spec, self.types))

    @property
    def types(self) -> list[Any]:
        """The types that the key takes, such as `int` or `dict`, and any literal values."""
        return list(_alternatives(self.field.annotation))


def all_options() -> dict[str, Option]:
    """Return every option by name. Of two keys with one name, the outer one has it."""
    found = [*_options(LatentsSpec, "latents"), *_options(ImagesSpec, "images")]
    found += _options(ComputeSpec, "compute")
    for kind, spec in ENCODER_SPECS.items():
        found += (option._replace(kinds=(kind,)) for option in _options(spec, "encoder"))
    options: dict[str, Option] = {}
    for option in sorted(found, key=lambda option: (len(option.path), not option.kinds)):
        first = options.setdefault(name := option.trait("name") or option.path[-1], option)
        if first is not option and first.path == option.path:
            options[name] = first._replace(kinds=first.kinds + option.kinds)
    return options


def _options(spec: type[Model], *path: str) -> Iterator[Option]:
    for key, field in spec.model_fields.items():
        if key in _IMPLIED and len(path) == 1:
            continue
        yield (option := Option((*path, key), field))
        for part in filter(_is_spec, option.types) if option.holds_options else ():
            yield from _options(part, *path, key)


def _is_spec(type_: Any) -> bool:
    return isinstance(type_, type) and issubclass(type_, Model)


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield from arguments
    elif origin is Annotated:
        yield from _alternatives(arguments[0])
    elif origin in (None, dict, tuple, list):
        yield from {origin or annotation} - {type(None)}
    else:  # a union
        for argument in arguments:
            yield from _alternatives(argument)
