"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def optional(text: str, metavar: str | None = None, *names: str) -> Any:
    """Declare an option that defaults to None, as the parameter's default value."""
    return typer.Option(None, *names, help=text, metavar=metavar, show_default=False)


def pairs(text: str | None) -> dict[str, str] | None:
    """a=1,b=2"""
    if text is None:
        return None
    split = [each.partition("=") for each in text.split(",")]
    return {key.strip(): value.strip() for key, _, value in split}


StoreUrl = Annotated[
    str | None,
    option("The store: a folder or a URL. Default: the project's, or .latentry.", "PATH"),
]
ProjectFile = Annotated[Path | None, option("The project file. Default: ./latentry.yaml.", "FILE")]
AsJson = Annotated[
    bool, option("Print JSON, and nothing else, to standard output.", None, "--json")
]
DryRun = Annotated[bool, option("Only say what would be done.", None, "--dry-run")]
Workers = Annotated[int | None, option("Run on this many local Dask workers.", "N")]
Scheduler = Annotated[str | None, option("Run on a Dask cluster.", "ADDRESS")]
Ref = Annotated[str, typer.Argument(metavar="REF", help="SET, SET@X.Y.Z, or a release's path.")]
Name = Annotated[str, option("The set's name, in lower_snake_case.", "SET")]
Version = Annotated[str | None, option("The release's version. Default: chosen for you.", "X.Y.Z")]
Notes = Annotated[str | None, option("Release notes.", "TEXT")]
Decimal = Annotated[str | None, option("A table's decimal mark, where it is in doubt.", ".|,")]
Description = Annotated[str | None, option("What the set is.", "TEXT")]
