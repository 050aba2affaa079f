"""Compare two releases, for release notes and `latentry diff`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from latentry.dataset.index import IndexedRows
from latentry.dataset.index_files import HASH, index_names
from latentry.dataset.matching import match_images, unmatched
from latentry.schemas.base import Model
from latentry.schemas.manifests import CHANGE_PHRASES
from latentry.schemas.project import ImagesSpec
from latentry.schemas.release import EXCLUDED, Lineage, ReleaseMetadata
from latentry.schemas.settings import describe_setting, source_settings, without_folders
from latentry.store.documents import parse_table, table_bytes
from latentry.store.releases import Release
from latentry.store.versions import renumbered
from latentry.support.arrow_ops import differs, filter_rows, take_rows, to_numpy
from latentry.support.digests import id_hashes
from latentry.support.globs import nfc
from latentry.support.messages import counted, some

COMPARED_COLUMNS = ["id", "image", "label", "split", "metadata_crc"]

_last_changes: dict[object, dict[str, list[str]]] = {}


class Changes(Model):
    old: str
    new: str
    comparable: bool | None  # whether their latents can be used together; None if unknown
    settings: dict[str, tuple[Any, Any]]
    ids: dict[str, list[str]]  # keyed by the kind of change
    renumbering: str | None = None
    renamed_classes: dict[str, str] = Field(default_factory=dict)
    encoder: str = ""  # how a new checkpoint of the user's own code differs
    parents: dict[str, list[str]] = Field(default_factory=dict)  # of those that are saved views

    def sentences(self) -> list[str]:
        settings = self.settings.items()
        sentences = [f"{name} changed from {old} to {new}." for name, (old, new) in settings]
        sentences += filter(None, [self.encoder, self.renumbering])
        sentences += [f"The class {old} is now {new}." for old, new in self.renamed_classes.items()]
        sentences += [
            f"{counted(len(ids), 'image')} {CHANGE_PHRASES.get(change, change)}."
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
        parents={
            side.ref: [parent.summary for parent in side.lineage.parents]
            for side in pair
            if side.lineage.parents
        },
        settings=differences(before, after),
        ids=image_changes(old, new) if both_of_images else {},
        **(
            explanations(old.metadata, new.metadata.classes, new.metadata.lineage)
            if both_of_images
            else {}
        ),
    )


def explanations(old: ReleaseMetadata, classes: Sequence[str], new: Lineage) -> dict[str, Any]:
    """Return the fields of `Changes` that describe changes to the classes and the encoder."""
    renamed = new.images.renamed_classes if new.images else {}
    is_new = (
        new.key
        and old.lineage.key
        and new.key.checkpoint.digest != old.lineage.key.checkpoint.digest
    )
    return {
        "renumbering": renumbering(old.classes, classes, renamed),
        "renamed_classes": {name: renamed[name] for name in old.classes if name in renamed},
        "encoder": new.key.checkpoint.differences if new.key and is_new else "",
    }


def _is_of_images(metadata: ReleaseMetadata) -> bool:
    return any(column.images for column in metadata.latent_columns.values())


def image_changes(old: Release, new: Release) -> dict[str, list[str]]:
    """Like `row_changes`. A run asks for the same pair three times, so the last result is kept."""
    pair = old.metadata, new.metadata
    indexes = (side.files[name].digest for side in pair for name in index_names(side))
    renamed = new.metadata.renamed_classes
    key = *indexes, len(old.metadata.shards), new.metadata.files.get(EXCLUDED), *renamed.items()
    if (changes := _last_changes.get(key)) is None:
        before, after = tables = [
            IndexedRows(release).columns(COMPARED_COLUMNS) for release in (old, new)
        ]
        has_gaps = any(table[name].null_count for table in tables for name in ("id", "image"))
        changes = {} if has_gaps else row_changes(before, after, excluded_hashes(new), renamed)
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


def renumbering(old: Sequence[str], new: Sequence[str], renamed: Mapping[str, str]) -> str | None:
    """Describe how label numbers have changed their meaning, if they have."""
    moves = renumbered(old, new, renamed)
    return f"Classes were renumbered: {some(moves, 3)}." if moves else None


def differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the old and new value of each setting that differs."""
    names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    return {name: (before.get(name, "none"), after.get(name, "none")) for name in names}


def _encoded_settings(metadata: ReleaseMetadata) -> dict[str, Any]:
    return {
        **encoding_settings(metadata.lineage, metadata.description),
        "columns": ", ".join(metadata.record_schema.columns),
    }


def _settings(metadata: ReleaseMetadata) -> dict[str, Any]:
    """Return what can be compared of any release, encoded or saved."""
    settings: dict[str, Any] = {"the number of rows": metadata.rows}
    for name, column in metadata.latent_columns.items():
        scaling = f", normalised ({column.space[:8]})" if column.normalized else ""
        settings[f"the checkpoint of {name}"] = column.checkpoint.ref_with_digest + scaling
    columns = metadata.record_schema.columns.items()
    return settings | {f"column {name}": repr(feature) for name, feature in columns}


def encoding_settings(lineage: Lineage, description: str) -> dict[str, Any]:
    if not (lineage.key and lineage.images):
        return {}
    defaults = {key: field.default for key, field in ImagesSpec.model_fields.items()}
    source = without_folders(source_settings(defaults | lineage.images.source))
    return {
        **{key: describe_setting(key, value) for key, value in source.items()},
        **lineage.key.settings,
        "the channel axis": lineage.key.channel_axes or "last",
        "shards": lineage.shards or "sorted",
        "the number of rejected images": lineage.images.rejected,
        "the description": repr(description) if description else "none",
    }


def row_changes(
    old: pa.Table, new: pa.Table, excluded: Any, renamed_classes: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return the ids that differ between two indexes, keyed by the kind of change.

    `excluded` has the hashes of the ids in the new one's `exclude_ids`.
    """
    old, new = (table.select(COMPARED_COLUMNS) for table in (old, new))
    positions = match_images(old, new)
    gone = filter_rows(old.select(["id"]), unmatched(positions, len(old)))["id"]
    is_excluded = np.isin(exclusion_hashes(gone.to_pylist()), excluded)
    before = dict(zip(COMPARED_COLUMNS, take_rows(old, positions).columns, strict=True))
    before["label"] = renamed_labels(before["label"], renamed_classes)
    has_new = {
        name: differs(new[name], before[name]) & (positions >= 0) for name in old.column_names
    }
    ids = {
        "added": new["id"].filter(positions < 0),
        "removed": gone.filter(~is_excluded),
        "excluded": gone.filter(is_excluded),
        "renamed": new["id"].filter(has_new["id"] & ~has_new["label"] & ~has_new["split"]),
        "edited": new["id"].filter(has_new["image"]),
        "relabelled": new["id"].filter(has_new["label"]),
        "moved": new["id"].filter(has_new["split"]),
        "metadata_changed": new["id"].filter(has_new["metadata_crc"]),
    }
    return {change: sorted(column.to_pylist()) for change, column in ids.items() if len(column)}


def renamed_labels(labels: pa.ChunkedArray, renamed: Mapping[str, str]) -> pa.ChunkedArray:
    old, new = (pa.array(list(names), pa.string()) for names in (renamed, renamed.values()))
    return pc.coalesce(new.take(pc.index_in(labels, old)), labels) if renamed else labels


def exclusion_hashes(ids: Iterable[str]) -> Any:
    """Hash the excluded ids, so that a release does not name images that it leaves out."""
    return id_hashes(map(nfc, ids))


def excluded_bytes(ids: Iterable[str]) -> bytes:
    return table_bytes("excluded", pa.table({HASH: np.sort(exclusion_hashes(ids))}))


def excluded_hashes(release: Release) -> Any:
    if EXCLUDED not in release.metadata.files:
        return exclusion_hashes([])
    return to_numpy(parse_table("excluded", release.read(EXCLUDED), EXCLUDED)[HASH])
