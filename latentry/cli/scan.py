"""`latentry scan`: show how a source is understood, before anything is encoded."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from latentry.cli.options import AsJson, ProjectFile, Source, StoreUrl
from latentry.cli.terminal import print_result
from latentry.support.messages import counted, format_facts, format_table

if TYPE_CHECKING:
    from latentry.api.scan import SourceSummary

_MAX_CLASSES = 20
_MAX_COLUMNS = 4
_MAX_CELL = 40


def scan(
    context: typer.Context,
    source: Source,
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Show what would be read: the pattern, splits, classes and columns, and what is ignored.

    It needs no encoder and publishes nothing. SOURCE may also name images in the project file.
    """
    from latentry.api.scan import summarize_source
    from latentry.project.loading import declared_project

    summary = summarize_source(declared_project(project, store), source, context.obj)
    print_result(as_json, summary.model_dump(), _format_summary(summary))


def _format_summary(summary: "SourceSummary") -> Iterator[str]:
    origin = " (inferred; correct it with --pattern)" if summary.is_inferred else ""
    facts = {
        "pattern": "\n".join(map(shlex.quote, summary.patterns)) + origin,
        "splits": ", ".join(f"{count:,} {split}" for split, count in summary.splits.items()),
        "classes": f"{len(summary.classes):,}" if summary.classes else "none",
        "columns": ", ".join(f"{name}: {type_}" for name, type_ in summary.columns.items())
        or "none",
        "ignored": "\n".join(map(str, summary.ignored)) or "nothing",
        "warnings": "\n".join(summary.warnings),
    }
    size = counted(summary.images, "image")
    if summary.files:
        size = f"{counted(summary.images, 'region')} of {counted(summary.files, 'file')}"
    yield from format_facts(f"{size} in {summary.source}", facts.items())
    if summary.classes:
        yield ""
        yield from _format_classes(summary)
    yield ""
    own = ["id", "split", *(["label"] if summary.classes else [])]
    names = [*own, *list(summary.columns)[:_MAX_COLUMNS]]
    rows = [
        [_cell(row[name]) if name != "id" else row[name] for name in names]
        for row in summary.examples
    ]
    yield from format_table([name.upper() for name in names], rows)


def _format_classes(summary: "SourceSummary") -> Iterator[str]:
    rows = [
        [str(number), name, *(f"{counts[split]:,}" for split in summary.splits)]
        for number, (name, counts) in enumerate(summary.classes.items())
    ]
    if len(rows) > _MAX_CLASSES:
        more = f"and {len(rows) - _MAX_CLASSES:,} more; see --json"
        rows[_MAX_CLASSES:] = [["", more, *[""] * len(summary.splits)]]
    if any(summary.unlabelled.values()):
        rows.append(["-1", "(no label)", *(f"{count:,}" for count in summary.unlabelled.values())])
    yield from format_table(["LABEL", "CLASS", *map(str.upper, summary.splits)], rows)


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 3]}..."
