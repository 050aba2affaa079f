"""Compare two releases, for release notes and `latentry diff`."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.index import IndexedRows
from latentry.schemas.base import Model
from latentry.schemas.release import Lineage, ReleaseMetadata
from latentry.store.releases import Release
from latentry.store.versions import renumbered
from latentry.support.arrow_ops import having, left_join, without
from latentry.support.messages import counted, some

_COMPARED = {
    "edited": "image",
    "relabelled": "label",
    "moved": "split",
    "metadata_changed": "metadata_crc",
}
_PHRASES = {"moved": "moved to another split", "metadata_changed": "with changed metadata"}


class Changes(Model):
    old: str
    new: str
    comparable: bool | None  # whether their latents can be used together; None if unknown
    settings: dict[str, tuple[Any, Any]]
    ids: dict[str, list[str]]  # keyed by the kind of change
    renumbering: str | None = None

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
    before, after = settings_of(old.metadata), settings_of(new.metadata)
    both_encoded = old.metadata.lineage.images and new.metadata.lineage.images
    same_key = old.metadata.fingerprint.key == new.metadata.fingerprint.key
    # The key of saved data is only its schema, which says nothing of the model behind it.
    is_known = both_encoded or not same_key or old.metadata.fingerprint == new.metadata.fingerprint
    return Changes(
        old=old.metadata.ref,
        new=new.metadata.ref,
        comparable=same_key if is_known else None,
        renumbering=renumbering(old.metadata.classes, new.metadata.classes)
        if both_encoded
        else None,
        settings=differences(before, after),
        ids=row_changes(IndexedRows(old).table, IndexedRows(new).table) if both_encoded else {},
    )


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


def settings_of(metadata: ReleaseMetadata) -> dict[str, Any]:
    columns = metadata.record_schema.columns
    if settings := encoding_settings(metadata.lineage):
        return {**settings, "columns": ", ".join(columns)}
    types = {f"column {name}": repr(feature) for name, feature in columns.items()}
    return {"the number of rows": metadata.rows, **types}


def encoding_settings(lineage: Lineage) -> dict[str, Any]:
    if not (lineage.key and lineage.images):
        return {}
    return {
        **lineage.key.settings,
        "the channel axis": lineage.key.channel_axes or "last",
        "the number of rejected images": lineage.images.rejected,
    }


def row_changes(old: pa.Table, new: pa.Table) -> dict[str, list[str]]:
    """Return the ids that differ between two indexes, keyed by the kind of change."""
    new_only, old_only = without(new, "id", old["id"]), without(old, "id", new["id"])
    tables = {
        "added": without(new_only, "image", old_only["image"]),
        "removed": without(old_only, "image", new_only["image"]),
        "renamed": having(new_only, "image", old_only["image"]),
    }
    columns = list(_COMPARED.values())
    earlier = old.select(["id", *columns]).rename_columns(["id", *(f"old {n}" for n in columns)])
    kept = left_join(having(new.select(["id", *columns]), "id", old["id"]), earlier, "id")
    for change, name in _COMPARED.items():
        now, before = kept[name], kept[f"old {name}"]
        one_is_null = pc.xor(now.is_null(), before.is_null())
        tables[change] = kept.filter(pc.coalesce(pc.not_equal(now, before), one_is_null))
    return {change: sorted(rows["id"].to_pylist()) for change, rows in tables.items() if len(rows)}
