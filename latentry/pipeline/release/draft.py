"""Build the metadata of a set whose shards are written: its version, notes and lineage."""

import platform
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata as packages

from latentry.errors import DamagedError
from latentry.pipeline.release.changes import compare
from latentry.schemas.checkpoint import FileDigest
from latentry.schemas.decisions import describe_decisions
from latentry.schemas.features import Schema
from latentry.schemas.release import INDEX, Fingerprint, Lineage, ReleaseMetadata, Shard
from latentry.store.fs import Location, file_digest
from latentry.store.releases import Placement, Release
from latentry.support.messages import counted

_MARKER = "candidate"  # for a draft that may have no file of its own, only shared ones


@cache
def library_versions(*extra: str) -> dict[str, str]:
    """Look up packages by the name they are installed or imported under."""
    versions = {"python": platform.python_version()}
    for name in ("latentry", "numpy", *extra):
        try:
            versions[name] = packages.version(name)
        except packages.PackageNotFoundError:
            if version := getattr(sys.modules.get(name), "__version__", None):
                versions[name] = str(version)
    return versions


def write_draft(
    directory: Location,
    *,
    name: str,
    description: str,
    notes: str,
    placement: Placement,
    fingerprint: Fingerprint,
    schema: Schema,
    shards: list[Shard],
    lineage: Lineage,
    files: Mapping[str, bytes | FileDigest],
) -> Release:
    """Write `files` next to the shards, and return an unpublished release.

    A file that is given by its digest is there already.
    """
    digests = {}
    for file_name, data in files.items():
        if isinstance(data, bytes):
            (directory / file_name).write(data)
        digests[file_name] = file_digest(data) if isinstance(data, bytes) else data
    if INDEX not in files:
        (directory / _MARKER).write(b"")
    metadata = ReleaseMetadata(
        name=name,
        version=placement.version,
        description=description,
        fingerprint=fingerprint,
        record_schema=schema,
        shards=shards,
        files=digests,
        lineage=lineage.shareable(),
    )
    return Release(directory, versioned_metadata(Release(directory, metadata), placement, notes))


def holds_draft(directory: Location) -> bool:
    """Return whether `write_draft` wrote to the folder, and nothing has deleted it since."""
    return any((directory / name).is_file() for name in (INDEX, _MARKER))


def versioned_metadata(
    draft: Release, placement: Placement, notes: str, accepted: Sequence[str] = ()
) -> ReleaseMetadata:
    """Return the draft's metadata with the placement's version and all release notes up to it."""
    earlier = placement.previous.metadata.release_notes if placement.previous else {}
    paragraphs = [notes] if notes else []
    lineage = draft.metadata.lineage
    # Data without a checkpoint or a parent has no lineage to summarise, so its notes stand alone.
    if lineage.checkpoint or lineage.parents or not notes:
        paragraphs.append(_summary(draft, placement.previous))
    if accepted:
        paragraphs.append(f"Held, and then accepted: {' '.join(accepted)}")
    release_notes = {**earlier, placement.version: "\n\n".join(paragraphs)}
    update = {"version": placement.version, "release_notes": release_notes}
    return draft.metadata.model_copy(update=update)


def _summary(draft: Release, previous: Release | None) -> str:
    """Generate release notes: the row count, the changes since `previous`, and the encoder."""
    lineage = draft.metadata.lineage
    sentences = [f"{counted(draft.metadata.rows, 'image' if lineage.images else 'row')}."]
    if lineage.parents:
        sentences.append(f"Derived from {' and '.join(parent.ref for parent in lineage.parents)}.")
    if lineage.images and lineage.images.decisions:
        sentences.append(f"Reviewed: {describe_decisions(lineage.images.decisions)}.")
    with suppress(DamagedError):  # a damaged release must not block its replacement
        if previous and (changes := compare(previous, draft).sentences()):
            sentences += [f"Since {previous.metadata.version}:", *changes]
    for checkpoint in draft.metadata.checkpoints:
        ending = f": {checkpoint.notes}" if checkpoint.notes else "."
        is_text = any(key.checkpoint == checkpoint for key in draft.metadata.text_columns.values())
        sentences.append(f"{'Text encoded' if is_text else 'Encoded'} by {checkpoint.ref}{ending}")
    return " ".join(sentences)
