"""Compare two releases, for release notes and `latentry diff`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from latentry.dataset.index import IndexedRows
from latentry.dataset.index_files import index_names
from latentry.schemas.base import Model
from latentry.schemas.release import Lineage, ReleaseMetadata
from latentry.store.releases import Release
from latentry.store.versions import renumbered
from latentry.support.arrow_ops import (
    differs,
    filter_rows,
    having,
    positions_in,
    take_rows,
    without,
)
from latentry.support.messages import counted, some

_COMPARED = {
    "edited": "image",
    "relabelled": "label",
    "moved": "split",
    "metadata_changed": "metadata_crc",
}
COMPARED_COLUMNS = ["id", *_COMPARED.values()]
_PHRASES = {"moved": "moved to another split", "metadata_changed": "with changed metadata"}

_last_changes: dict[object, dict[str, list[str]]] = {}


class Changes(Model):
    old: str
    new: str
    comparable: bool | None  # whether their latents can be used together; None if unknown
    settings: dict[str, tuple[Any, Any]]
    ids: dict[str, list[str]]  # keyed by the kind of change
    renumbering: str | None = None
    parents: dict[str, list[str]] = Field(default_factory=dict)  # of those that are saved views

    def sentences(self) -> list[str]:
        settings = self.settings.items()
        sentences = [f"{name} changed from {old} to {new}." for name, (old, new) in settings]
        sentences += filter(None, [self.renumbering])
        sentences += [
            f"{counted(len(ids), 'image')} {_PHRASES.get(change, change)}."
            for change, ids in self.ids.items()
        ]
        return [sentence[0].upper() + sentence[1:] for sentence in sentences]


def compare(old: Release, new: Release) -> Changes:
    pair = old.metadata, new.metadata
    both_encoded = all(side.lineage.images for side in pair)
    both_of_images = all(_is_of_images(side) for side in pair)
    before, after = (_encoded_settings(side) if both_encoded else _settings(side) for side in pair)
    return Changes(
        old=old.metadata.ref,
        new=new.metadata.ref,
        comparable=_comparable(*pair),
        renumbering=renumbering(*(side.classes for side in pair)) if both_of_images else None,
        parents={
            side.ref: [parent.summary for parent in side.lineage.parents]
            for side in pair
            if side.lineage.parents
        },
        settings=differences(before, after),
        ids=image_changes(old, new) if both_of_images else {},
    )


def _is_of_images(metadata: ReleaseMetadata) -> bool:
    return any(column.images for column in metadata.latent_columns.values())


def image_changes(old: Release, new: Release) -> dict[str, list[str]]:
    """Like `row_changes`. A run asks for the same pair three times, so the last result is kept."""
    pair = old.metadata, new.metadata
    key = tuple(tuple(side.files[name].digest for name in index_names(side)) for side in pair)
    if (changes := _last_changes.get(key)) is None:
        tables = [IndexedRows(release).columns(COMPARED_COLUMNS) for release in (old, new)]
        has_gaps = any(table[name].null_count for table in tables for name in ("id", "image"))
        changes = {} if has_gaps else row_changes(*tables)
        _last_changes.clear()
        _last_changes[key] = changes
    return changes


def _comparable(old: ReleaseMetadata, new: ReleaseMetadata) -> bool | None:
    """Return whether the latents of two releases can be used together, or None if unknown."""
    before, after = old.latent_columns, new.latent_columns
    if old.fingerprint == new.fingerprint:
        return True
    if pairs := [(before[name], after[name]) for name in before.keys() & after.keys()]:
        if all(first.space == second.space for first, second in pairs):
            return True
        # A description and an encoder have different digests, even for the same weights.
        return None if any(bool(a.images) != bool(b.images) for a, b in pairs) else False
    if before or after:
        return None
    # Without a checkpoint the key is only the schema, which says nothing of the model behind it.
    return None if old.fingerprint.key == new.fingerprint.key else False


def renumbering(old: Sequence[str], new: Sequence[str]) -> str | None:
    """Describe how label numbers have changed their meaning, if they have."""
    if not renumbered(old, new):
        return None
    pairs = enumerate(zip(old, new, strict=False))
    moves = [f"{number} was {was} and is {now}" for number, (was, now) in pairs if was != now]
    return (
        f"Classes were renumbered: {some(moves, 3)}. "
        "Their numbers are fixed by the order of classes (--classes)."
    )


def differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the old and new value of each setting that differs."""
    names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    return {name: (before.get(name, "none"), after.get(name, "none")) for name in names}


def _encoded_settings(metadata: ReleaseMetadata) -> dict[str, Any]:
    return {
        **encoding_settings(metadata.lineage),
        "columns": ", ".join(metadata.record_schema.columns),
    }


def _settings(metadata: ReleaseMetadata) -> dict[str, Any]:
    """Return what can be compared of any release, encoded or saved."""
    settings: dict[str, Any] = {"the number of rows": metadata.rows}
    for name, column in metadata.latent_columns.items():
        made_by = f"{column.checkpoint.ref} ({column.checkpoint.digest[:8]})"
        scaling = f", normalised ({column.space[:8]})" if column.normalized else ""
        settings[f"the checkpoint of {name}"] = made_by + scaling
    columns = metadata.record_schema.columns.items()
    return settings | {f"column {name}": repr(feature) for name, feature in columns}


def encoding_settings(lineage: Lineage) -> dict[str, Any]:
    if not (lineage.key and lineage.images):
        return {}
    return {
        **lineage.key.settings,
        "the channel axis": lineage.key.channel_axes or "last",
        "shards": lineage.shards or "sorted",
        "the number of rejected images": lineage.images.rejected,
    }


def row_changes(old: pa.Table, new: pa.Table) -> dict[str, list[str]]:
    """Return the ids that differ between two indexes, keyed by the kind of change."""
    old, new = (table.select(COMPARED_COLUMNS) for table in (old, new))
    positions = positions_in(new["id"], old["id"])
    is_matched = np.zeros(len(old), bool)
    is_matched[positions[positions >= 0]] = True
    new_only = filter_rows(new, positions < 0)
    old_only = without(filter_rows(old, ~is_matched), "id", new["id"])  # saved ids may repeat
    ids = {
        "added": without(new_only, "image", old_only["image"])["id"],
        "removed": without(old_only, "image", new_only["image"])["id"],
        "renamed": having(new_only, "image", old_only["image"])["id"],
    }
    before = take_rows(old.drop_columns("id"), positions)
    for change, name in _COMPARED.items():
        ids[change] = new["id"].filter(differs(new[name], before[name]) & (positions >= 0))
    return {change: sorted(column.to_pylist()) for change, column in ids.items() if len(column)}
