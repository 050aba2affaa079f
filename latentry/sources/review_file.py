"""Read and write the CSV file of decisions that `review` names."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from typing import get_args

from latentry.errors import SpecError
from latentry.ingest.tables.dialect import Rows
from latentry.schemas.decisions import COLUMNS, Action, Decision
from latentry.store.fs import Disk, Location, locate
from latentry.support.messages import choices, some

# A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first.
_NEEDS_APOSTROPHE = r"[\s=+\-@']"


def read_decisions(file: Location, encoding: str | None) -> list[Decision]:
    """Return the rows that have an action. Of several about one image, the last counts."""
    if not file.is_file():
        raise SpecError(f"The review file {file} does not exist. Restore it, or unset review.")
    if not file.head().removeprefix(b"\xef\xbb\xbf").strip():
        return []
    table = Rows(file, encoding)
    names = [name.lower() if name.lower() in COLUMNS else name for name in table.names]
    if not {"id", "action"} <= set(names):
        raise SpecError(
            f"The review file {file} needs the columns id and action, but has {some(names)}."
        )
    rows = (dict(zip(names, map(_unescaped, cells), strict=True)) for cells in table)
    return merged([], [checked(row, file) for row in rows if row["action"].strip()])


def merged(rows: Iterable[Decision], changes: Iterable[Decision]) -> list[Decision]:
    """Apply changes in order. One without an action takes an image's decision back."""
    by_image = {(row["id"], row["image"]): row for row in rows}
    for change in changes:
        key = change["id"], change["image"]
        old = by_image.pop(key, None) or by_image.pop((change["id"], ""), {})
        if change["action"]:
            by_image[key] = old | change
    return list(by_image.values())


def write_decisions(file: Location, rows: Sequence[Decision]) -> None:
    names = list(dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)]))
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
    for cells in (names, *([row.get(name, "") for name in names] for row in rows)):
        writer.writerow(re.sub(f"^(?={_NEEDS_APOSTROPHE})", "'", cell) for cell in cells)
    target = locate(os.path.realpath(file.url)) if isinstance(file, Disk) else file
    target.write(text.getvalue().encode("utf-8-sig"))  # the mark makes Excel read it as UTF-8


def _unescaped(cell: str) -> str:
    return re.sub(f"^'(?={_NEEDS_APOSTROPHE})", "", cell)


def checked(cells: Decision, file: Location) -> Decision:
    row = dict.fromkeys(COLUMNS, "") | cells
    row |= {name: row[name].strip().lower() for name in ("action", "image", "copy_of")}
    where = f"In {file}, the row of {row['id'] or 'an image without an id'}"
    if row["action"] not in get_args(Action):
        advice = choices(row["action"], get_args(Action), "actions")
        raise SpecError(f"{where} has the unknown action '{row['action']}'. {advice}")
    if row["action"] == "relabel" and not row["label"].strip():
        raise SpecError(f"{where} says relabel, but has no label. Give it the class's name.")
    are_digests = all(re.fullmatch("([0-9a-f]{32})?", row[name]) for name in ("image", "copy_of"))
    if not (are_digests and (row["id"] or row["image"])):
        raise SpecError(f"{where} needs an id, and in image and copy_of a digest or nothing.")
    return row
