"""Make a scan agree with earlier releases: in its splits, its class numbers and its layout."""

import shlex
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.matching import match_images
from latentry.errors import SpecError
from latentry.sources.entries import Scan
from latentry.sources.history import SetHistory, SourceHistory
from latentry.support.arrow_ops import differs, positions_in, take_rows, tally

_READING_KEYS = ("files", "include", "exclude", "dataset", "pattern", "label_column", "splits")


def kept_splits(table: pa.Table, is_drawn: Any, history: SourceHistory) -> Any:
    """Return the splits, with each one that was drawn by ratio replaced by the image's last one.

    A copy of a known image joins it, so that it does not leak.
    """
    splits, ratios = table["split"], history.spec.splits or {}
    for earlier in history.sets:
        if is_drawn.any() and earlier.images.source.get("splits") == ratios:
            known, positions = earlier.match(table, history.left_out(), by_any_id=True)
            if len(new := np.flatnonzero(positions < 0)):
                images = take_rows(table.select(["image"]), new)["image"]
                positions[new] = positions_in(images, known["image"])
            former = take_rows(known.select(["split"]), positions)["split"]
            is_kept = is_drawn & (positions_in(former, pa.array(list(ratios))) >= 0)
            splits, is_drawn = pc.if_else(is_kept, former, splits), is_drawn & ~is_kept
    return splits


def keep_class_numbers(scan: Scan, history: SourceHistory) -> None:
    """Put known classes first, in their order. A class that has lost its images keeps its place.

    If no class is known, these are other labels altogether, and they are numbered afresh.
    """
    renamed: dict[str, str] = {}
    for earlier in reversed(history.sets):
        renamed = _then(renamed, earlier.images.renamed_classes)
    known = {
        renamed.get(name, name): None
        for earlier in history.sets
        for name in earlier.latest.metadata.classes
    }
    new = [name for name in scan.labels if name not in known]
    if new and (gone := known.keys() - set(scan.labels)):
        found = _renamed_classes(scan.table, history.sets[0], gone, set(new))
        known = {found.get(name, name): None for name in known}
        renamed = _then(renamed, found)
    if known.keys() & set(scan.labels):
        labels = tuple(known | dict.fromkeys(scan.labels))
        scan.labels = scan.labels if history.spec.classes else labels
        scan.renamed_classes = {
            old: name for old, name in renamed.items() if old not in scan.labels
        }


def _renamed_classes(
    table: pa.Table, earlier: SetHistory, gone: set[str], new: set[str]
) -> dict[str, str]:
    """Return the new name of each class that is gone, if most of its images now have one."""
    before = take_rows(earlier.rows.select(["label"]), match_images(earlier.rows, table))["label"]
    pairs = pa.table({"old": before, "new": table["label"]}).group_by(["old", "new"])
    counts = pairs.aggregate([([], "count_all")]).sort_by(
        [("count_all", "descending"), ("old", "ascending")]
    )
    sizes, former_names = tally(earlier.rows["label"]), dict[str, str]()
    for row in counts.to_pylist():
        if row["old"] in gone and row["new"] in new and 2 * row["count_all"] > sizes[row["old"]]:
            former_names.setdefault(row["new"], row["old"])
    return {old: name for name, old in former_names.items()}


def _then(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    """Combine two rounds of renaming. A name that is in use again is not an old one."""
    combined = {old: second.get(name, name) for old, name in first.items()} | second
    return {old: name for old, name in combined.items() if old not in second.values()}


def check_layout(scan: Scan, from_paths: pa.Table, history: SourceHistory) -> None:
    """Raise if new files have changed what the paths of the old ones are taken to mean.

    `from_paths` has each row's label and split as its path gives them.
    """
    if not history.sets or (earlier := history.sets[0]).images.patterns in ((), scan.patterns):
        return
    now, before = history.spec.model_dump(mode="json", exclude_defaults=True), earlier.images.source
    if any(now.get(key) != before.get(key) for key in _READING_KEYS):
        return
    if (is_old := (positions := positions_in(scan.table["id"], earlier.rows["id"])) >= 0).all():
        return
    old = take_rows(earlier.rows, positions)
    for column in ["split"] if scan.has_own_labels else ["label", "split"]:
        was, values = old[column], scan.table[column]
        is_from_path = ~differs(values, from_paths[column])
        if column == "split":  # compare them as they are before `splits` divides train
            drawn = pc.is_in(was, pa.array(list(history.spec.splits or ()), pa.string()))
            values = values.fill_null("train")
            was = pc.if_else(pc.and_(drawn, pc.equal(values, "train")), "train", was)
        if (is_changed := is_old & is_from_path & differs(values, was)).any():
            row = int(is_changed.argmax())
            raise SpecError(
                f"New files would change how the old ones are read: the {column} of "
                f"{scan.table['id'][row]} is {was[row].as_py() or 'none'} in "
                f"{earlier.latest.metadata.ref}, and would be {values[row].as_py() or 'none'}. "
                f"Set pattern. To read them as before: {_flags(earlier.images.patterns)}. "
                f"For the new reading: {_flags(scan.patterns)}."
            )


def _flags(patterns: tuple[str, ...]) -> str:
    return " ".join(f"--pattern {shlex.quote(pattern)}" for pattern in patterns)
