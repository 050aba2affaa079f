"""The flags that say how to read a source, which `encode` and `scan` share."""

import csv
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from latentry.cli import options
from latentry.cli.options import optional, parse_pairs
from latentry.errors import SpecError

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A folder, an archive, an HDF5, NumPy, Parquet or TFRecord file, or a quoted glob.",
    ),
]


def _flags(
    pattern: list[str] | None = optional(
        "What the paths say, such as '{split}/{label}/*'. Default: inferred. May repeat.",
        "PATTERN",
        "--pattern",
    ),
    include: list[str] | None = optional("Read only these paths. May repeat.", "GLOB"),
    exclude: list[str] | None = optional("Leave out these paths. May repeat.", "GLOB"),
    files: str | None = optional("Read only the files listed here, one on each line.", "FILE"),
    exclude_ids: str | None = optional("Leave out the ids listed here, one on each line.", "FILE"),
    where: list[str] | None = optional(
        "Keep rows with one of these values. May repeat.", "COLUMN=A,B"
    ),
    limit: int | None = optional("Keep a stable sample of this many images.", "N"),
    splits: str | None = optional("Split by ratio, such as train=0.9,val=0.1.", "RATIOS"),
    classes: str | None = optional("The class names, in the order that numbers them.", "A,B,..."),
    metadata: str | None = optional("One CSV, TSV, JSON Lines or Parquet table.", "TABLE"),
    key_column: str | None = optional("The table's column of paths or names.", "NAME"),
    label_column: str | None = optional("The column or array with the labels.", "NAME"),
    split_column: str | None = optional("The column or array with the splits.", "NAME"),
    rename: str | None = optional("Rename metadata columns.", "OLD=NEW,..."),
    decimal: options.Decimal = None,
    encoding: str | None = optional(
        "Of tables, captions and zip names that are not Unicode.", "NAME"
    ),
    dataset: str | None = optional("The array, column or field with the images.", "NAME"),
    layout: str | None = optional("An array's axes, such as NHWC, NCHW, NHW or HWC.", "AXES"),
    shape: str | None = optional("The shape of a flat row, such as 32x32x3.", "SHAPE", "--shape"),
    channel_order: str | None = optional(
        "The stored channels: rgb or bgr, then a for a fourth that is alpha or x to drop it.",
        "ORDER",
    ),
    value_range: tuple[float, float] | None = optional(
        "The stored values of black and white.", "LOW HIGH"
    ),
    follow_external: bool | None = optional(
        "Allow HDF5 files to refer to other files.", None, "--follow-external"
    ),
) -> None:
    """Declare the flags. Only the signature is used."""


def with_source_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, which receives them in its `**source_flags`."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    shared = inspect.signature(_flags).parameters.values()
    vars(command)["__signature__"] = signature.replace(parameters=[*own, *shared])
    return command


def source_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Parse the flags that were given into the keys of the project file."""
    parsers: dict[str, Callable[[Any], Any]] = {
        "rename": parse_pairs,
        "splits": parse_pairs,
        "classes": _parse_list,
        "shape": lambda text: re.split("[x,]", text),
        "where": parse_conditions,
    }
    given = {key: value for key, value in flags.items() if value not in (None, [])}
    return {key: parsers[key](value) if key in parsers else value for key, value in given.items()}


def _parse_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def parse_conditions(texts: list[str]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for text in texts:
        column, equals, values = text.partition("=")
        if not equals:
            raise SpecError(f"--where {text} is not a condition. Write it as COLUMN=VALUE,VALUE.")
        cells = next(csv.reader(values.splitlines(), skipinitialspace=True), [""])
        conditions.setdefault(column.strip(), []).extend(map(str.strip, cells))
    return conditions
