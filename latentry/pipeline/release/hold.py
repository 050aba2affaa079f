"""Hold a release whose data changed harmfully, unless a change of settings asked for that."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.matching import unmatched
from latentry.pipeline.release.changes import (
    excluded_hashes,
    exclusion_hashes,
    renamed_labels,
    renumbering,
)
from latentry.schemas import PreprocessedTensors, Published
from latentry.schemas.project import ImagesSpec
from latentry.schemas.settings import SettingChanges, Settings, source_settings, without_folders
from latentry.sources.entries import file_ids, same_files
from latentry.sources.history import SetHistory, SourceHistory
from latentry.sources.names import is_held_out
from latentry.sources.selection import PathSelection, limit_ranks
from latentry.store.layout import Store
from latentry.store.outputs import find_output
from latentry.support.arrow_ops import (
    differs,
    filter_rows,
    having,
    positions_in,
    take_rows,
    tally,
    texts_at,
)
from latentry.support.globs import nfc
from latentry.support.messages import counted, some

_MOST_GONE = 0.1  # the share of the last release's images

# Settings, grouped by the harm that changing them excuses. A new pattern excuses all of it.
_REPLACING = {"source", "dataset"}
_CUTTING = {"tiles", "tile_stride", "frames"}  # these explain the loss of regions, but not of files
_SELECTING = {"files", "where", "layout", "shape", "boxes", "skip_blank", *_REPLACING}
_TABLE = {"metadata", "key_column", "rename"}
_LABELLING = {"label_column", "classes", "boxes", *_TABLE}
_SPLITTING = {"splits", "split_column", "group"}


def last_settings(store: Store, name: str, current: Settings) -> Settings:
    """Return the settings of the set's last successful run, which may have published nothing.

    If that run is not on record, those of the source come from the latest release.
    """
    if not (history := SetHistory.of(store, name)):
        return current
    last = find_output(store, [name, "release"], Published)
    if last and last.settings and last.metadata.version == history.latest.metadata.version:
        return last.settings
    of_source = ImagesSpec.model_fields.keys() - {"keep_tensors"}
    others = {key: value for key, value in current.items() if key not in of_source}
    released, short = source_settings(history.images.source), without_folders(current)
    same = {key for key, value in without_folders(released).items() if short.get(key) == value}
    return others | released | {key: current[key] for key in same}  # a release has no folders


def harmful_changes(
    store: Store, name: str, tensors: PreprocessedTensors, rows: pa.Table, settings: SettingChanges
) -> list[str]:
    """Describe each reason to hold a release with these rows."""
    history = SetHistory.of(store, name) if store.releases(name).usable() else None
    if not history:
        return []
    old, new = (without_folders({n: pair[side] for n, pair in settings.items()}) for side in (0, 1))
    changed = {name for name in settings if old[name] != new[name]}
    return list(_Update(history, tensors, rows, changed).harms())


class _Update:
    """Compares new rows with a set's latest release. `changed` names the changed settings."""

    def __init__(
        self, history: SetHistory, tensors: PreprocessedTensors, rows: pa.Table, changed: set[str]
    ) -> None:
        self.history, self.rows, self.changed = history, rows, changed
        self.index, self.rejected = tensors.index, tensors.rejected
        self.before = history.latest.metadata
        source = SourceHistory(history.store, self.index.name, self.index.source)
        known, self.positions = history.match(rows, source.left_out())
        self.former = take_rows(known, self.positions)
        self.is_known = self.positions >= 0
        if changed & _REPLACING:  # in another source, an equal id need not be the same image
            self.is_known &= ~differs(self.former["image"], rows["image"])
        self.is_renamed = self.is_known & differs(self.former["id"], rows["id"])
        self.returns = self._find_returns(len(history.rows))

    def _find_returns(self, released: int) -> list[str]:
        """List the excluded images that are back under another id."""
        excluded, returns = self.index.excluded, []
        renamed = np.flatnonzero(self.is_renamed & bool(excluded))
        rows = take_rows(self.rows.select(["id", "image"]), renamed).to_pylist()
        for place, row, old in zip(
            renamed, rows, texts_at(self.former["id"], renamed), strict=True
        ):
            if (listed := nfc(old)) not in excluded:
                continue
            if excluded[listed] == row["image"]:  # the excluded file is still there: this is a copy
                self.is_known[place] = False
                is_back = self._was_kept_out(listed, row["image"])
            else:  # where ids have shifted, a released image's old id may now name another
                is_back = not (excluded[listed] and self.positions[place] < released)
            returns += [f"{row['id']} (was {old})"] if is_back else []
        return sorted(returns)

    def _was_kept_out(self, id_: str, image: str) -> bool:
        """Return whether the last release excluded this id, and had no copy of its image."""
        is_whole = not (self.history.images.left_out.keys() - {"exclude_ids"})
        is_listed = exclusion_hashes([id_])[0] in excluded_hashes(self.history.latest)
        return is_whole and is_listed and not len(having(self.history.rows, "image", [image]))

    def harms(self) -> Iterator[str]:
        if "pattern" not in self.changed or self.index.patterns == self.history.images.patterns:
            yield from self._lost_images()
            yield from _gone("class", "classes", self._emptied("label", _LABELLING | _REPLACING))
            yield from _gone("split", "splits", self._emptied("split", _SPLITTING | _REPLACING))
            yield from _gone("column", "columns", self._lost_columns())
            yield from self._moves()
            yield from self._lost_labels()
            yield from self._renumbering()
        yield from self._lost_table_rows()
        # A project file need not name this file, so its loss would look like a change of settings.
        review = str(self.history.images.source.get("review"))
        is_implicit = review.endswith(f"{self.index.name}.review.csv")
        if is_implicit and self.history.images.decisions and not self.index.source.review:
            yield f"{review} is gone, so the decisions in it no longer apply. Restore it."
        if self.returns:
            yield (
                f"{counted(len(self.returns), 'excluded image')} came back under another id: "
                f"{some(self.returns, 3)}. Correct the list in exclude_ids."
            )

    @cached_property
    def _is_unmatched(self) -> Any:
        """A mask of the latest release's rows that match no new row."""
        count = self.history.rows.num_rows
        return unmatched(np.where(self.positions < count, self.positions, -1), count)

    @cached_property
    def _is_lost(self) -> Any:
        """Like `_is_unmatched`, without the rows that the settings leave out."""
        sampled = [
            counts.get("limit", 0) for counts in (self.history.images.left_out, self.index.left_out)
        ]
        before, now = self.before.rows + sampled[0], len(self.rows) + sampled[1]
        # A rename may take an image out of `limit`'s sample, so only a smaller source shows a loss.
        may_have_lost = not sampled[1] or now < (1 - _MOST_GONE) * before
        is_lost = self._is_unmatched & may_have_lost & (not self.changed & _SELECTING)
        if self.changed & _CUTTING:
            is_lost &= same_files(self.history.rows, self.rows) < 0
        ids = filter_rows(self.history.rows.select(["id"]), is_lost)["id"]
        unwanted, globs = set(self.index.excluded), PathSelection(self.index.source)
        if "max_rejected" in self.changed:
            unwanted |= {nfc(note.id) for note in self.rejected}
        if self.changed & _CUTTING:  # an excluded file had other regions then
            unwanted |= set(file_ids(pa.array(unwanted, pa.string())).to_pylist())
        pairs = zip(ids.to_pylist(), file_ids(ids).to_pylist(), strict=True)
        wanted = (unwanted.isdisjoint((nfc(i), nfc(f))) and globs.selects(f) for i, f in pairs)
        is_wanted = np.fromiter(wanted, bool)
        if self.index.source.has_regions:  # a box that is moved leaves under one id, and returns
            added = Counter(file_ids(self.rows["id"].filter(self.positions < 0)).to_pylist())
            for place, file in enumerate(file_ids(ids).to_pylist()):
                if is_wanted[place] and added[file]:
                    is_wanted[place], added[file] = False, added[file] - 1
        if sampled[1]:
            is_wanted &= limit_ranks(ids) <= limit_ranks(self.rows["id"]).max()
        is_lost[is_lost] = is_wanted
        return is_lost

    def _lost_images(self) -> Iterator[str]:
        if (count := int(self._is_lost.sum())) > _MOST_GONE * self.before.rows:
            ids = filter_rows(self.history.rows.select(["id"]), self._is_lost)["id"]
            added = int((self.positions < 0).sum())
            advice = f" If they are among the {added:,} new ones, they get new splits."
            yield (
                f"{count:,} of the {counted(self.before.rows, 'image')} of {self.before.ref} "
                f"{'is' if count == 1 else 'are'} gone: {_examples(ids)}."
            ) + (advice if self.index.source.splits and 2 * added > count else "")

    def _emptied(self, column: str, keys: set[str]) -> list[str]:
        """Return the classes or the splits that have no image left."""
        is_unexplained = self._is_lost | (~self._is_unmatched & (not self.changed & keys))
        values = tally(filter_rows(self.history.rows.select([column]), is_unexplained)[column])
        present = {None, *tally(self.rows[column])}
        renamed = self.index.renamed_classes if column == "label" else {}
        return sorted(value for value in values if renamed.get(value, value) not in present)

    def _moves(self) -> Iterator[str]:
        if self.changed & (_SPLITTING | _TABLE):
            return
        was, now = self.former["split"], self.rows["split"]
        is_moved = self.is_known & (_are_held_out(was) != _are_held_out(now))
        pairs = pa.table(
            {"id": self.rows["id"], "move": pc.binary_join_element_wise(was, now, " to ")}
        )
        moved = filter_rows(pairs, is_moved)
        for move in sorted(tally(moved["move"])):
            ids = having(moved, "move", [move])["id"]
            yield f"{counted(len(ids), 'image')} moved from {move}: {_examples(ids)}."

    def _lost_labels(self) -> Iterator[str]:
        if self.changed & _LABELLING and not self.index.labels:  # all of them, on purpose
            return
        is_lost = pc.and_(self.former["label"].is_valid(), self.rows["label"].is_null())
        if len(ids := self.rows["id"].filter(pc.and_(is_lost, pa.array(self.is_known)))):
            labels = "its label" if len(ids) == 1 else "their labels"
            yield f"{counted(len(ids), 'image')} lost {labels}: {_examples(ids)}."

    def _lost_columns(self) -> list[str]:
        if self.changed & {"include", "exclude", *_SELECTING, *_CUTTING, *_LABELLING, *_SPLITTING}:
            return []
        return [name for name in self.before.metadata_columns if name not in self.index.columns]

    def _lost_table_rows(self) -> Iterator[str]:
        """Find the renamed images whose label or metadata stayed behind, under the old name."""
        if not self.index.stranded:
            return
        is_stranded = positions_in(self.former["id"], pa.array(self.index.stranded)) >= 0
        was = renamed_labels(self.former["label"], self.index.renamed_classes)
        has_other_metadata = differs(self.former["metadata_crc"], self.rows["metadata_crc"])
        is_changed = differs(was, self.rows["label"]) | has_other_metadata
        if len(ids := self.rows["id"].filter(self.is_renamed & is_stranded & is_changed)):
            yield (
                f"The metadata table has the old name of {counted(len(ids), 'image')}, so its row "
                f"no longer applies: {_examples(ids)}. Correct the table."
            )

    def _renumbering(self) -> Iterator[str]:
        old, index = self.before.classes, self.index
        is_own_choice = index.source.classes or set(old).isdisjoint(index.labels)
        if (moves := renumbering(old, index.labels, index.renamed_classes)) and not is_own_choice:
            yield moves


def _gone(noun: str, plural: str, names: list[str]) -> Iterator[str]:
    if names:
        yield (
            f"The {plural} {some(names)} are gone."
            if names[1:]
            else f"The {noun} {names[0]} is gone."
        )


def _are_held_out(splits: pa.ChunkedArray) -> Any:
    names = filter(is_held_out, splits.drop_null().unique().to_pylist())
    return positions_in(splits, pa.array(names, pa.string())) >= 0


def _examples(ids: pa.ChunkedArray) -> str:
    return some(ids.take(pc.sort_indices(ids)), 3)
