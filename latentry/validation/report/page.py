"""Render report.html and the page of a search: single files that need no network."""

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from latentry.schemas import ReleaseMetadata, Report
from latentry.schemas.report import DUPLICATES, Flag, with_interval
from latentry.support.messages import byte_size, counted, printable

COLOURS = (
    "#2563eb", "#ea580c", "#16a34a", "#dc2626", "#9333ea", "#92400e", "#db2777", "#0d9488",
    "#ca8a04", "#0ea5e9", "#4d7c0f", "#1e1b4b",
)  # fmt: skip
GROUP_SHOWN = 8
# Together with the map, these keep the page of any set under 15 MB.
THUMBNAIL_BYTES = 8_000_000
LIST_BYTES = 5_000_000

_FOLDER = Path(__file__).parent


def render(report: Report, metadata: ReleaseMetadata) -> bytes:
    lists, to_drop = report.lists, [] if report.audited is None else report.flagged()
    room = LIST_BYTES // (len(lists) + 1)
    shown = {name: _fitting(_entries(name, flags), room) for name, flags in lists.items()}
    pictures = report.pictures
    data = {
        "name": metadata.name,
        "lists": shown,
        "toDrop": to_drop if _size(to_drop) <= room else [],
        "points": [point.model_dump() for point in pictures.points],
        "thumbnails": pictures.thumbnails if report.settings.thumbnails else None,
        "colours": COLOURS,
        "groupShown": GROUP_SHOWN,
    }
    script = (_FOLDER / "report.js").read_text()
    return render_template(
        "report.html",
        report=report,
        pictures=pictures,
        set=metadata,
        lineage=metadata.lineage,
        data=data,
        to_drop=len(to_drop),
        listed={name: sum(len(flag.ids) for flag in flags) for name, flags in lists.items()},
        embedded={name: sum(len(ids) for _, ids, _ in entries) for name, entries in shown.items()},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def render_template(template: str, **values: Any) -> bytes:
    return _environment().get_template(template).render(values).encode()


def _entries(name: str, flags: Sequence[Flag]) -> Iterable[list[Any]]:
    """Yield a note, its ids, and which of them to drop: for each group, or else for each id."""
    for flag in flags:
        drop = set(flag.drop)
        for ids in [flag.ids] if name in DUPLICATES else ([id_] for id_ in flag.ids):
            yield [flag.note, ids, [int(id_ in drop) for id_ in ids]]


def _fitting(entries: Iterable[list[Any]], room: int) -> list[list[Any]]:
    """Return the first entries that fit. A group that is too large is cut short."""
    kept = []
    for note, ids, drop in entries:
        if (room := room - _size([note, ids, drop])) < 0:
            kept.append([note, ids[:GROUP_SHOWN], drop[:GROUP_SHOWN]])
            break
        kept.append([note, ids, drop])
    return kept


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
