"""Rewrite the tables of keys in reference/keys.md from the specs: python docs/generate_keys.py"""

import re
from collections import defaultdict
from pathlib import Path

from latentry.schemas.options import Option, all_options
from latentry.schemas.recipe import Recipe

PAGE = Path(__file__).parent / "reference/keys.md"

_MARKED_TABLE = re.compile(r"(<!-- keys:(\w+) -->\n).*?(<!-- end -->)", re.S)
_OWN_TABLES = ("preprocess", "validation")  # other nested keys are listed as `buckets.step`

Row = dict[str, str]  # cells by column


def with_tables(page: str) -> str:
    """Return the page with a current table between each pair of markers."""
    tables: dict[str, list[Row]] = defaultdict(list)
    for name, option in all_options().items():
        if option.field.description:  # the page describes the others in prose
            section, key = _section_and_key(option)
            tables[section].append(_row(name, key, option))
    if unmarked := tables.keys() - {match[2] for match in _MARKED_TABLE.finditer(page)}:
        raise ValueError(f"{PAGE.name} has no markers for {', '.join(sorted(unmarked))}")
    return _MARKED_TABLE.sub(lambda match: match[1] + _table(tables[match[2]]) + match[3], page)


def _section_and_key(option: Option) -> tuple[str, str]:
    section, *keys = option.path
    if keys[0] in _OWN_TABLES:
        section = keys.pop(0)
    return "mae" if option.kinds == ("mae",) else section, ".".join(keys)


def _row(name: str, key: str, option: Option) -> Row:
    meaning, _, stated_default = str(option.field.description).partition(" Default: ")
    if (choices := option.types) and all(isinstance(choice, str) for choice in choices):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    elif re.search("[ ,=x]", form := option.trait("metavar")):
        meaning += f" As a flag: `{form}`."
    flag = "" if name == option.path[-1] else f" (`--{name.replace('_', '-')}`)"
    return {
        "Key": f"`{key}`{flag}",
        **({"Kinds": _kinds(option)} if _section_and_key(option)[0] == "encoder" else {}),
        "Default": _default(option, stated_default.removesuffix(".")),
        "Meaning": re.sub(r"\B'(.+?)'\B", r"`\1`", meaning),
    }


def _kinds(option: Option) -> str:
    kinds = [kind for kind in option.kinds if kind != "hf_text"]  # which users write as `hf`
    return "any" if "mae" in kinds else ", ".join(f"`{kind}`" for kind in kinds)


def _default(option: Option, stated: str) -> str:
    """Return the default: in the help text's words if it is not a single value."""
    if option.field.is_required():
        return "required"
    is_step = "preprocess" in option.path  # an unset step gets the recipe's default
    default = (Recipe.model_fields[option.path[-1]] if is_step else option.field).default
    if " " in stated or default == "" or not isinstance(default, str | int | float):
        return stated
    return f"`{str(default).lower()}`"


def _table(rows: list[Row]) -> str:
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    header, *body = (
        "".join(f"| {cell} " if cell else "| " for cell in cells) + "|\n"
        for cells in (columns, *([row[column] for column in columns] for row in rows))
    )
    return header + "|---" * len(columns) + "|\n" + "".join(body)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text()))
