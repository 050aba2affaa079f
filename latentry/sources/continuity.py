"""Make a scan agree with earlier releases: in its splits, its class numbers and its layout."""

import shlex
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.schemas.project import group_column
from latentry.sources.entries import Scan, group_keys, same_files
from latentry.sources.history import ROWS, SourceHistory
from latentry.support.arrow_ops import (
    differs,
    filter_rows,
    having,
    positions_in,
    take_rows,
    tally,
    without,
)
from latentry.support.digests import column_hashes
from latentry.support.messages import counted, some

_FEW_GROUPS = 1000
_READING_KEYS = ("files", "include", "exclude", "dataset", "pattern", "label_column", "splits")


def drawn_splits(keys: Any, ratios: Mapping[str, float], purpose: str = "split:") -> Any:
    """Draw a split for each key from its hash, so that no draw depends on another."""
    names = sorted(ratios)
    shares = np.cumsum([ratios[name] for name in names])
    draws = column_hashes(keys, purpose) / 2.0**64 * shares[-1]
    return pa.chunked_array([pa.array(names).take(np.searchsorted(shares[:-1], draws, "right"))])


def drawn_groups(groups: Any, labels: Any, is_drawn: Any, ratios: Mapping[str, float]) -> Any:
    """Draw a split for each row from its group.

    With few groups, a random draw would miss the ratios, so they are assigned greedily by class.
    """
    rows = pa.table({"group": groups, "label": labels.fill_null("")}).filter(is_drawn)
    table = rows.group_by("group").aggregate([("label", "min"), ([], "count_all")])
    if len(table) > _FEW_GROUPS:
        return drawn_splits(groups, ratios)
    if len(table) < len(ratios):
        raise SpecError(
            f"splits needs a group for each of its {len(ratios)} splits, but the images are in "
            f"{counted(len(table), 'group')}. Choose a finer group, or fewer splits."
        )
    table = table.append_column("hash", [column_hashes(table["group"], "split:")])
    table = table.sort_by([("label_min", "ascending"), ("hash", "ascending")])
    sizes, splits = dict.fromkeys(sorted(ratios), 0), list[str]()
    for size in table["count_all"].to_pylist():
        empty = [name for name in sizes if not sizes[name]]
        names = empty if len(empty) == len(table) - len(splits) else sizes
        splits.append(min(names, key=lambda name: (sizes[name] + size / 2) / ratios[name]))
        sizes[splits[-1]] += size
    return pa.array(splits).take(pc.index_in(groups, table["group"]))


def kept_splits(table: pa.Table, is_drawn: Any, history: SourceHistory) -> Any:
    """Return each row's split. A split drawn by ratio gives way to the one in an earlier release.

    To prevent leaks, copies of a known image and the rest of its group get its split too.
    """
    splits, ratios, group = table["split"], history.spec.splits or {}, history.spec.grouped_by
    keys = group_keys(table, group) if group else table["id"]
    is_new = is_drawn
    for earlier in history.sets:
        old_ratios = earlier.images.source.get("splits")
        if group and group_column(earlier.images.source) != group:  # it was not split by group
            break
        if is_new.any() and old_ratios:
            known, positions = earlier.match(table, history.left_out(), by_any_id=True)
            if len(new := np.flatnonzero(positions < 0)):
                images = take_rows(table.select(["image"]), new)["image"]
                positions[new] = positions_in(images, known["image"])
            if history.spec.has_regions:  # its file may have been cut in another way
                positions = np.where(positions < 0, same_files(table, known), positions)
            former = take_rows(known.select(["split"]), positions)["split"]
            is_kept = is_new & (positions_in(former, pa.array(list(old_ratios))) >= 0)
            if old_ratios != ratios and group:
                former = _rebalanced(former, keys, old_ratios, ratios)
            elif old_ratios != ratios:  # if the old split came from the id's hash, use the new draw
                is_kept &= differs(former, drawn_splits(keys, old_ratios))
                former = _rebalanced(former, table["image"], old_ratios, ratios)
            splits, is_new = pc.if_else(is_kept, former, splits), is_new & ~is_kept
        if old_ratios != ratios:  # the ratios have just changed, so no other set has them
            break
    return _whole_groups(splits, keys, is_drawn, is_drawn & ~is_new) if group else splits


def _whole_groups(splits: Any, groups: Any, is_drawn: Any, is_known: Any) -> Any:
    """Put all of a group in the split that most of its known images are in."""
    known = filter_rows(pa.table({"group": groups, "split": splits}), is_known)
    counts = known.group_by(["group", "split"]).aggregate([([], "count_all")])
    counts = counts.sort_by([("count_all", "descending"), ("split", "ascending")])
    usual = take_rows(counts, positions_in(groups, counts["group"]))["split"]
    return pc.if_else(is_drawn, pc.coalesce(usual, splits), splits)


def _rebalanced(
    splits: Any, images: Any, old: Mapping[str, float], new: Mapping[str, float]
) -> Any:
    """Move images from the splits whose share shrinks to those whose share grows, and no others."""
    before, after = ({n: x / sum(each.values()) for n, x in each.items()} for each in (old, new))
    gains = {name: max(share - before.get(name, 0), 0) for name, share in after.items()}
    result = splits
    for name, share in before.items():
        if (loss := share - after.get(name, 0)) > 1e-9:
            fates = {other: loss * gain / sum(gains.values()) for other, gain in gains.items()}
            drawn = drawn_splits(images, fates | {name: share - loss}, f"{before} {after}")
            result = pc.if_else(pc.equal(splits, name), drawn, result)
    return result


def keep_class_numbers(scan: Scan, folders: Collection[str], history: SourceHistory) -> None:
    """Put known classes first, in their order. A class that has lost its images keeps its place.

    If no class is known, these are other labels altogether, and they are numbered afresh.
    `folders` has the classes that the source had before any table was applied.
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
    if new and known:
        found = _renamed_classes(scan, set(folders), history, set(new))
        known = {found.get(name, name): None for name in known}
        renamed = _then(renamed, found)
    if known.keys() & set(scan.labels):
        labels = tuple(known | dict.fromkeys(scan.labels))
        scan.labels = scan.labels if history.spec.classes else labels
        scan.renamed_classes = {
            old: name for old, name in renamed.items() if old not in scan.labels
        }


def _renamed_classes(
    scan: Scan, folders: set[str], history: SourceHistory, new: set[str]
) -> dict[str, str]:
    """Map old class names to new ones: no image has the old name, and most have the new one."""
    known, positions = history.sets[0].match(scan.table, ROWS.empty_table())
    if history.spec.has_regions and not history.spec.boxes:  # then a class is that of a file
        known = history.sets[0].rows
        positions = same_files(scan.table, known)
    before = take_rows(known.select(["label"]), positions)["label"]
    pairs = (
        pa.table({"old": before, "new": scan.table["label"]}).drop_null().group_by(["old", "new"])
    )
    counts = pairs.aggregate([([], "count_all")])
    rows = counts.sort_by([("count_all", "descending"), ("old", "ascending")]).to_pylist()
    # Renaming changes `limit`'s sample, and a class that comes back is not in the latest release.
    is_other_count = history.spec.limit or history.spec.tiles or history.spec.frames
    sizes = tally(before) | ({} if is_other_count else tally(history.sets[0].rows["label"]))
    kept = {row["old"] for row in rows if row["old"] == row["new"]}
    if new & folders:  # a table of corrections may still have the old name of a folder
        kept &= folders
    kept |= set(filter(str.isdecimal, scan.labels))  # numbers keep their value
    former_names: dict[str, str] = {}
    for old, name, count in (row.values() for row in rows):
        if old not in kept and name in new and 2 * count > sizes[old]:
            former_names.setdefault(name, old)
    return {old: name for name, old in former_names.items()}


def _then(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    """Combine two rounds of renaming. A name that is in use again is not mapped."""
    combined = {old: second.get(name, name) for old, name in first.items()} | second
    return {old: name for old, name in combined.items() if old not in second.values()}


def check_exclusions(excluded: pa.Table, history: SourceHistory) -> None:
    """Raise if an excluded id has passed to a released image, as when an array's rows shift."""
    if not (len(excluded) and history.sets):
        return
    earlier = history.left_out()
    rows = without(having(excluded, "id", earlier["id"]), "image", earlier["image"])
    if len(rows := having(rows, "image", history.sets[0].rows["image"]).select(["id", "image"])):
        known = history.sets[0].rows
        released = take_rows(known, positions_in(rows["id"], known["id"]))["image"]
        if len(ids := filter_rows(rows, differs(rows["image"], released))["id"]):
            raise SpecError(
                f"exclude_ids lists {some(ids, 3)}, but that id has passed from the excluded image "
                "to one that was released. Correct the list, or use review (--review), whose "
                "decisions follow an image's content."
            )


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
