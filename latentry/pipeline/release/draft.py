"""The metadata of a set whose shards are written: its version, notes and lineage."""

import platform
from contextlib import suppress
from functools import cache
from importlib import metadata as packages

import pyarrow as pa

from latentry.dataset.index import INDEX, INDEX_SCHEMA
from latentry.errors import DamagedError
from latentry.pipeline.release.changes import compare
from latentry.schemas.features import Schema
from latentry.schemas.release import Fingerprint, Lineage, ReleaseMetadata, Shard
from latentry.store.documents import table_bytes
from latentry.store.fs import Location, file_digest
from latentry.store.releases import Placement, Release
from latentry.support.arrow_ops import conform
from latentry.support.messages import counted


@cache
def library_versions(*further: str) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("latentry", "numpy", *further):
        with suppress(packages.PackageNotFoundError):
            versions[name] = packages.version(name)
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
    index: pa.Table,
    lineage: Lineage,
) -> Release:
    data = table_bytes("release_index", conform(index, INDEX_SCHEMA))
    (directory / INDEX).write(data)
    metadata = ReleaseMetadata(
        name=name,
        version=placement.version,
        description=description,
        fingerprint=fingerprint,
        record_schema=schema,
        shards=shards,
        files={INDEX: file_digest(data)},
        lineage=lineage,
    )
    return Release(directory, placed(Release(directory, metadata), placement, notes))


def placed(draft: Release, placement: Placement, notes: str) -> ReleaseMetadata:
    """With the placement's version, and the notes of all versions up to it."""
    earlier = placement.previous.metadata.release_notes if placement.previous else {}
    # Saved data has no lineage to give an account of, so there the user's words stand alone.
    account = (
        _account(draft, placement.previous) if draft.metadata.lineage.images or not notes else ""
    )
    release_notes = {**earlier, placement.version: "\n\n".join(filter(None, (notes, account)))}
    update = {"version": placement.version, "release_notes": release_notes}
    return draft.metadata.model_copy(update=update)


def _account(draft: Release, previous: Release | None) -> str:
    checkpoint = draft.metadata.lineage.checkpoint
    sentences = [f"{counted(draft.metadata.rows, 'image' if checkpoint else 'row')}."]
    with suppress(DamagedError):  # a damaged release must not stop the one that replaces it
        if previous and (changes := compare(previous, draft).sentences()):
            sentences += [f"Since {previous.metadata.version}:", *changes]
    if checkpoint:
        sentences.append(
            f"Encoded by {checkpoint.ref}" + (f": {checkpoint.notes}" if checkpoint.notes else ".")
        )
    return " ".join(sentences)
