"""Render report.html and the page of a search: single files that need no network."""

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jinja2

from latentry.schemas import ReleaseMetadata, Report
from latentry.schemas.decisions import COLUMNS
from latentry.schemas.report import DUPLICATES, GROUPED, Flag, Suggestion, with_interval
from latentry.support.messages import byte_size, counted, printable

T = TypeVar("T")

COLOURS = (
    "#2563eb", "#ea580c", "#16a34a", "#dc2626", "#9333ea", "#92400e", "#db2777", "#0d9488",
    "#ca8a04", "#0ea5e9", "#4d7c0f", "#1e1b4b",
)  # fmt: skip
GROUP_SHOWN = 8
# Together with the map, these keep the page of any set under 15 MB.
THUMBNAIL_BYTES = 7_500_000
LIST_BYTES = 4_000_000
DATA_FORMAT = 1  # increment it when the script can no longer read an earlier page's data

_SCRIPTS = ("page", "decisions", "lists", "map", "start")
_FOLDER = Path(__file__).parent


def render(report: Report, metadata: ReleaseMetadata) -> bytes:
    lists, pictures = report.lists, report.pictures
    suggestions = {} if report.audited is None else report.suggestions()
    room = LIST_BYTES // max(len(lists), 1)
    shown = {n: _fitting(_entries(n, flags, suggestions), room) for n, flags in lists.items()}
    described = (
        (id_, each.model_dump(exclude_defaults=True)) for id_, each in pictures.images.items()
    )
    data = {
        "format": DATA_FORMAT,
        "name": metadata.name,
        "classes": metadata.classes,
        "lists": shown,
        "copies": DUPLICATES,
        "images": dict(_within(described, LIST_BYTES // 2)),
        "folder": pictures.folder,
        "decisions": pictures.decisions,
        "columns": COLUMNS,
        "points": [point.model_dump() for point in pictures.points],
        "thumbnails": pictures.thumbnails if report.settings.thumbnails else None,
        "colours": COLOURS,
        "groupShown": GROUP_SHOWN,
    }
    is_release = report.verdict not in ("block", "held")
    return render_template(
        "report.html",
        report=report,
        pictures=pictures,
        set=metadata,
        ref=metadata.ref if is_release else metadata.name,
        lineage=metadata.lineage,
        data=data,
        to_drop=sum(suggestion.is_safe for suggestion in suggestions.values()),
        listed={name: sum(len(flag.ids) for flag in flags) for name, flags in lists.items()},
        embedded={name: sum(len(ids) for _, ids, _ in entries) for name, entries in shown.items()},
        script=script(),
        script_hash=script_hash(),
    )


@cache
def script() -> str:
    return "\n".join((_FOLDER / f"{name}.js").read_text() for name in _SCRIPTS)


def script_hash() -> str:
    return base64.b64encode(hashlib.sha256(script().encode()).digest()).decode()


def render_template(template: str, **values: Any) -> bytes:
    return _environment().get_template(template).render(values).encode()


def _entries(
    name: str, flags: Sequence[Flag], suggestions: dict[str, Suggestion]
) -> Iterable[list[Any]]:
    """Yield a note, its ids, and their suggestions: for each group, or else for each id."""

    def suggested(id_: str) -> dict[str, Any]:
        if not (found := suggestions.get(id_)):
            return {}
        label = {"label": found.label} if found.label else {}
        return {"action": found.action, "verdict": found.verdict, **label}

    for flag in flags:
        for ids in [flag.ids] if name in GROUPED else ([id_] for id_ in flag.ids):
            yield [flag.note, ids, list(map(suggested, ids))]


def _fitting(entries: Iterable[list[Any]], room: int) -> list[list[Any]]:
    """Return the first entries that fit. A group that is too large is cut short."""
    kept = []
    for note, ids, suggested in entries:
        if (room := room - _size([note, ids, suggested])) < 0:
            kept.append([note, ids[:GROUP_SHOWN], suggested[:GROUP_SHOWN]])
            break
        kept.append([note, ids, suggested])
    return kept


def _within(items: Iterable[T], room: int) -> Iterable[T]:
    for item in items:
        if (room := room - _size(item)) < 0:
            break
        yield item


def _size(value: object) -> int:
    text = json.dumps(value)
    return len(text) + 5 * sum(map(text.count, "<>&'"))  # which the page holds as \u escapes


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        bytes=byte_size,
        counted=counted,
        percent=lambda share: f"{share:.1%}",
        with_interval=with_interval,
        number=lambda count: f"{count:,}",
        figure=lambda value: "-" if value is None else f"{value:.4g}",
        words=lambda name: name.replace("_", " ").capitalize(),
    )
    return environment
