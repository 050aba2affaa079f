"""Apply a user's decisions to the rows of a scan: keep, drop or relabel."""

import posixpath
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.schemas.decisions import Decision, Review
from latentry.sources.entries import DECISION, Scan, with_column
from latentry.sources.history import SourceHistory
from latentry.sources.review_file import read_decisions
from latentry.store.fs import locate
from latentry.support.arrow_ops import having
from latentry.support.globs import nfc
from latentry.support.messages import choices, counted, some
from latentry.support.ordering import natural_order


def apply_decisions(scan: Scan, history: SourceHistory) -> tuple[Review | None, pa.Table]:
    """Return what was applied, and the rows that were dropped."""
    spec = history.spec
    if not (spec.review and (rows := read_decisions(file := locate(spec.review), spec.encoding))):
        return None, scan.table[:0]
    matched = _match(rows, scan.table, history)
    used = set(map(id, matched.values()))
    # A dropped file is likely to be deleted later, and a row with a digest is not a typo.
    unused = (row for row in rows if id(row) not in used)
    if lost := [row["id"] for row in unused if not (row["action"] == "drop" and row["image"])]:
        scan.warnings.append(
            f"{file.name}: {counted(len(lost), 'decision')} did not apply, because no image has "
            f"that id and content: {some(lost, 3)}. Correct or delete such a row. Ids look like "
            f"{scan.table['id'][0]}."
        )
    for position in _last_copies(matched, scan.table):
        del matched[position]
    decided = [matched.get(position, {}) for position in range(len(scan.table))]
    if labels := {n: label for n, row in matched.items() if (label := _new_label(row))}:
        _add_classes(scan, set(labels.values()), history)
        column = pa.array(map(labels.get, range(len(decided))), pa.string())
        scan.table = with_column(scan.table, "label", pc.coalesce(column, scan.table["label"]))
    actions = [row.get("action") for row in decided]
    scan.table = scan.table.append_column(DECISION, pa.array(actions, pa.string()))
    dropped = having(scan.table, DECISION, ["drop"])
    scan.drop([action == "drop" for action in actions], "image", option="review")
    return Review(rows=rows, applied=Counter(filter(None, actions))), dropped


def _new_label(row: Decision) -> str:
    return "" if row["action"] == "drop" else nfc(row["label"]).strip()


def _match(
    rows: Sequence[Decision], table: pa.Table, history: SourceHistory
) -> dict[int, Decision]:
    """Give each decision at most one row: that of its id, or else one that has its content."""
    ids, digests = table["id"].to_pylist(), table["image"].to_pylist()
    positions = {nfc(id_): n for n, id_ in enumerate(ids)} | {id_: n for n, id_ in enumerate(ids)}
    matched, moved = {}, []
    for row in rows:
        spellings = row["id"], f"'{row['id']}", nfc(row["id"]), row["id"].strip()
        n = next((positions[id_] for id_ in spellings if id_ in positions), None)
        is_hashed = n is not None and len(digests[n] or "") == len(row["image"]) > 0
        if n is not None and (not is_hashed or digests[n] == row["image"]):
            matched[n] = row
        elif row["image"]:
            moved.append(row)
    wanted, alike = {row["image"] for row in moved}, dict[str, list[int]]()
    for n, digest in enumerate(digests):
        if digest in wanted:
            alike.setdefault(digest, []).append(n)
    released = set()
    for earlier in history.sets[:1] if alike else ():
        known = having(earlier.rows, "image", alike).select(["id", "image"]).to_pydict()
        released = set(zip(*known.values(), strict=True))
    for row in sorted(moved, key=lambda row: row["action"] == "drop"):
        free = [n for n in alike.get(row["image"], ()) if n not in matched]
        if row["action"] == "drop":  # if the dropped file was deleted, its twin must stay
            free = [n for n in free if (ids[n], digests[n]) not in released]
        name = posixpath.basename(row["id"])
        if free:
            matched[max(free, key=lambda n: (posixpath.basename(ids[n]) == name, n))] = row
    return matched


def _last_copies(matched: dict[int, Decision], table: pa.Table) -> list[int]:
    """Return the dropped duplicates to restore, because the copy that was kept is gone."""
    surplus = [n for n, row in matched.items() if row["action"] == "drop" and row["copy_of"]]
    digests = table["image"].to_pylist() if surplus else []
    present, returning = Counter(digests) - Counter(digests[n] for n in surplus), []
    for n in surplus:
        is_hashed = len(digests[n] or "") == len(matched[n]["copy_of"])
        if is_hashed and not present[matched[n]["copy_of"]]:
            returning.append(n)
            present.update([digests[n], matched[n]["copy_of"]])  # so that only one copy returns
    return returning


def _add_classes(scan: Scan, labels: set[str], history: SourceHistory) -> None:
    """Refuse a class that the source lacks, which is more likely a typo or an old name."""
    known = [*scan.labels, *(history.spec.classes or ())]
    if scan.labels and (unknown := natural_order(labels - set(known))):
        advice = choices(unknown[0], dict.fromkeys(known), "classes")
        raise SpecError(
            f"{history.spec.review} gives the unknown label '{unknown[0]}'. {advice} Correct "
            "its rows or, to add a class, list it in classes (--classes)."
        )
    scan.labels += tuple(natural_order(labels - set(scan.labels)))
