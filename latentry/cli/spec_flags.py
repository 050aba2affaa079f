"""Commands that have a flag for each key of the project file, in groups."""

from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperCommand

from latentry.cli.options import optional, parse_conditions, parse_mapping, parse_pairs
from latentry.cli.terminal import print_result
from latentry.errors import SpecError

if TYPE_CHECKING:
    from latentry.schemas.options import Option

_COMMON = ("size", "normalize", "output", "dtype", "version", "notes", "metadata", "limit")
_GROUPS = {  # by the key that holds the option's key, in the order of the help
    "images": "Reading the source",
    "preprocess": "Preprocessing",
    "encoder": "The encoder",
    "latents": "Encoding and releasing",
    **dict.fromkeys(("buckets", "views", "text"), "Buckets, views and captions"),
    "validation": "Validation",
    "compute": "Workers",
}


class SpecCommand(TyperCommand):
    """A command that finds the keys that were given in `context.obj`.

    Its flags are built on first use, so that `latentry --help` need not import the specs.
    """

    _params: list[Any]
    _has_flags = False

    def options(self) -> dict[str, "Option"]:
        from latentry.schemas.options import all_options

        # A key that only holds other keys, such as `validation`, has no flag of its own.
        return {
            name: option
            for name, option in all_options().items()
            if option.field.description or name not in _GROUPS
        }

    @property
    def params(self) -> list[Any]:
        if not self._has_flags:
            self._params, self._has_flags = self._params + _flags(self.options()), True
        return self._params

    @params.setter
    def params(self, own: list[Any]) -> None:
        self._params = own

    def invoke(self, ctx: Any) -> Any:
        given = {name: (option, ctx.params.pop(name)) for name, option in self.options().items()}
        ctx.obj = {
            name: _parse(name, option, value)
            for name, (option, value) in given.items()
            if value not in (None, (), [])
        }
        try:
            return super().invoke(ctx)
        except SpecError as error:
            from latentry.sources.question import AmbiguousSourceError

            if not isinstance(error, AmbiguousSourceError):
                raise
            if ctx.params["as_json"]:
                readings = [each._asdict() | {"flags": each.flags} for each in error.readings]
                print_result(True, {"doubts": error.reasons, "readings": readings}, "")
            raise SpecError(error.describe(with_keys=False)) from None

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options, titles = self.options(), ["Arguments", "Common options", *_GROUPS.values()]
        groups: dict[str, list[tuple[str, str]]] = {title: [] for title in titles}
        for param in self.get_params(ctx):
            title = titles[param.param_type_name == "option"]
            if (option := options.get(str(param.name))) and param.name not in _COMMON:
                title = _GROUPS.get(str(param.name)) or _GROUPS[option.path[-2]]
            groups[title] += filter(None, [param.get_help_record(ctx)])
        for title in filter(groups.get, groups):
            with formatter.section(title):
                formatter.write_dl(groups[title])


class SourceCommand(SpecCommand):
    """A command with only the flags that say which images a source has."""

    def options(self) -> dict[str, "Option"]:
        return {
            name: option
            for name, option in super().options().items()
            if option.path[0] == "images" and name not in ("max_rejected", "keep_tensors")
        }


def _flags(options: dict[str, "Option"]) -> list[Any]:
    def command() -> None:
        """Typer makes flags from a function's signature."""

    vars(command)["__signature__"] = Signature([_parameter(*item) for item in options.items()])
    (app := typer.Typer(add_completion=False, rich_markup_mode=None)).command()(command)
    return typer.main.get_command(app).params


def _parameter(name: str, option: "Option") -> Parameter:
    types, default = option.types, option.field.default
    type_: Any = types[0] if types in ([bool], [int], [float]) else str
    literals = "|".join(value for value in types if isinstance(value, str))
    metavar = option.trait("metavar") or literals or ("NAME" if str in types else "N")
    text = option.field.description or ""
    if 0 < len(option.kinds) <= 4:  # or nearly every kind has it
        text += f" For {', '.join(kind for kind in option.kinds if kind != 'hf_text')}."
    if default and not option.field.is_required():
        text += f" Default: {'yes' if default is True else default}."
    if option.trait("repeats"):
        type_, text = list[str], f"{text} May repeat."
    elif " " in metavar:
        type_ = tuple[str, str]
    flag = f"--{name.replace('_', '-')}"
    declared = optional(text) if type_ is bool else optional(text, metavar, flag)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=declared, annotation=type_ | None)


def _parse(name: str, option: "Option", value: Any) -> Any:
    """Turn a flag's value into what the project file would have."""
    if not isinstance(value, str):
        return parse_conditions(value) if dict in option.types else value
    if str in option.types:
        return value
    if option.types == [tuple] and "," in option.trait("metavar"):
        return [item.strip() for item in value.split(",")]
    if value.lstrip().startswith(("{", "[")):
        return parse_mapping(value, f"--{name.replace('_', '-')}")
    if option.types == [dict]:
        return parse_pairs(value)
    return int(value) if value.removeprefix("-").isdecimal() and name != "shape" else value
