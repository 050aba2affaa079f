"""Arguments and options that several commands share, and the functions that resolve them."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latentry.errors import SpecError

if TYPE_CHECKING:
    from latentry.store.layout import Store


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def optional(text: str, metavar: str | None = None, *names: str) -> Any:
    """Declare an option that defaults to None, as the parameter's default value."""
    return typer.Option(None, *names, help=text, metavar=metavar, show_default=False)


def parse_pairs(text: str | None) -> dict[str, str] | None:
    """Parse "a=1,b=2" into a dict of strings."""
    if text is None:
        return None
    pairs = [pair.partition("=") for pair in text.split(",")]
    return {key.strip(): value.strip() for key, _, value in pairs}


def parse_conditions(texts: list[str]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for text in texts:
        column, equals, values = text.partition("=")
        if not equals:
            raise SpecError(f"--where {text} is not a condition. Write it as COLUMN=VALUE,VALUE.")
        cells = next(csv.reader(values.splitlines(), skipinitialspace=True), [""])
        conditions.setdefault(column.strip(), []).extend(map(str.strip, cells))
    return conditions


def parse_mapping(text: str, flag: str) -> Any:
    """Parse a value that is written as in a project file, such as "{mean: [1, 2, 3]}"."""
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise typer.BadParameter(f"{text} is not valid YAML.", param_hint=flag) from None


def store_opener(store: str | None, project: Path | None) -> Callable[[], "Store"]:
    """Return a function that finds the store. A release passed by path does not need one."""
    from latentry.project.file import find_store

    return lambda: find_store(store, project)


StoreUrl = Annotated[
    str | None, option("The store's folder or URL. Default: the project's, or .latentry.", "PATH")
]
ProjectFile = Annotated[Path | None, option("The project file. Default: ./latentry.yaml.", "FILE")]
AsJson = Annotated[bool, option("Print only JSON to standard output.", None, "--json")]
DryRun = Annotated[bool, option("Show what would be done, without doing it.", None, "--dry-run")]
Accept = Annotated[bool, option("Publish a change that was held.", None, "--accept")]
Workers = Annotated[int | None, option("Run on this many local Dask workers.", "N")]
Scheduler = Annotated[str | None, option("Run on a Dask cluster.", "ADDRESS")]
Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A folder, an archive, an HDF5, NumPy, Parquet or TFRecord file, or a quoted glob.",
    ),
]
Ref = Annotated[str, typer.Argument(metavar="REF", help="SET, SET@X.Y.Z, or a release's path.")]
Name = Annotated[str, option("The set's name, in lower_snake_case.", "SET")]
