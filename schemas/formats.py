"""The format version of each kind of stored document, and the migrations between versions.

Readers ignore fields that they do not know, so a descriptive field needs no new version. Any
other change does: append a function that turns the previous version into the new one.
"""

from collections.abc import Callable
from typing import Any

from latentry.errors import LatentryError


def _unchanged(document: Any) -> Any:
    """Migrate to a version that only adds a feature."""
    return document


# A migration takes and returns a JSON document's dict, or a Parquet document's table.
MIGRATIONS: dict[str, list[Callable[[Any], Any]]] = {
    "store": [],  # latentry-store.json, which stands for the folder layout
    "project": [],  # latentry.yaml and specs/
    # metadata.json, which stands for the encoding of the shards too. 2: an index for each shard
    "release": [_unchanged],
    "release_index": [],
    "report": [],
    "checkpoint": [],
    "export": [],
    "withdrawal": [],
    "commit": [_unchanged],  # 2: links to the files of other commits
    "manifest": [],  # what an asset hands to the next
    "image_index": [],
    "left_out": [],  # the images that a source's options left out
    "excluded": [],  # a release's record of `exclude_ids`
    "training_images": [],  # in an MAE's checkpoint
    "encoder_state": [],  # in a function's checkpoint
    "pin": [],
    "cache": [],  # every kind of cache, and task files
}


def current_version(kind: str) -> int:
    return len(MIGRATIONS[kind]) + 1


def check_readable(kind: str, version: int, source: object) -> None:
    if version > current_version(kind):
        raise LatentryError(
            f"{source} has format version {version}, which is newer than this Latentry reads "
            f"({current_version(kind)}). Upgrade Latentry."
        )


def migrate(kind: str, version: int, document: Any) -> Any:
    """Bring a document from `version` to the current one. The stored file is left as it is."""
    for migration in MIGRATIONS[kind][version - 1 :]:
        document = migration(document)
    return document
