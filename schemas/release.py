"""A release's metadata.json, and the markers of retracted and removed releases."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field

from latentry.schemas.base import LenientModel, Name, Stored, Version, now
from latentry.schemas.checkpoint import AnyCheckpoint, Checkpoint, FileDigest, QuantizedModel
from latentry.schemas.features import ClassLabel, Schema, tensors_in
from latentry.schemas.framing import Buckets, Views
from latentry.schemas.latent_key import (
    BUCKET,
    CROP_OFFSET,
    ORIGINAL_SIZE,
    TEXT_EMBEDDING,
    TEXT_MASK,
    TEXT_POOLED,
    TEXT_TRUNCATED,
    LatentKey,
    TextKey,
)
from latentry.schemas.project import ImagesSpec
from latentry.schemas.recipe import Recipe
from latentry.support.messages import counted

INDEX = "index.parquet"
EXCLUDED = "excluded.parquet"

_PATH_KEYS = ("origin", *ImagesSpec.path_keys)
# The folders of an absolute path, after any `py:`. A copy of in-memory images keeps inputs/DIGEST/.
_FOLDERS = re.compile(r"^(py:)?(?:/.*/(?=inputs/[0-9a-f]{32}/)|/(?:.*/)?)", re.DOTALL)

FileName = Annotated[str, Field(pattern=r"^[^/\x00]*[^./\x00]$")]  # cannot point outside the folder


class Fingerprint(LenientModel):
    """Three nested digests. The first that differs decides which version number rises."""

    key: str  # major: everything in a latent's key but the image
    rows: str  # minor: which images and encoded captions, under which ids
    content: str  # patch: everything, with labels, splits and metadata


class Shard(FileDigest):
    name: str = Field(pattern=r"^[a-z0-9_]+-[a-z0-9_]+\.tfrecord-[0-9]+-of-[0-9]+$")
    split: str
    rows: int


class ImagesLineage(LenientModel):
    name: str
    source: dict[str, Any]
    digest: str
    count: int
    rejected: int
    patterns: tuple[str, ...] = ()  # stated or inferred
    left_out: dict[str, int] = Field(default_factory=dict)  # by the option that asked for it
    decisions: dict[str, int] = Field(default_factory=dict)  # those of `review`, by action
    array_dtypes: tuple[str, ...] = ()  # if the images were arrays of pixels, not files
    renamed_classes: dict[str, str] = Field(default_factory=dict)  # old name to new name


class LatentColumn(LenientModel):
    """What made the latents in one column."""

    checkpoint: AnyCheckpoint
    space: str  # a digest that is equal for columns whose latents are comparable
    images: ImagesLineage | None = None  # of the release that encoded them
    normalized: bool = False


class Parent(LenientModel):
    """A release that a saved view took rows from."""

    name: Name
    version: Version
    fingerprint: Fingerprint
    rows: dict[str, int]  # how many were taken, by the parent's split

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def summary(self) -> str:
        rows = ", ".join(
            f"{counted(count, 'row')} of {split}" for split, count in self.rows.items()
        )
        return f"{self.ref} ({rows})"


class Lineage(LenientModel):
    """What made a release. Only a set that was encoded has `images`.

    A set from `latentry.save` has `parents` if it was a view, and a checkpoint if the view had one
    or the caller described one.
    """

    model_config = ConfigDict(extra="allow")  # so that it holds every field of `LatentKey`

    images: ImagesLineage | None = None
    checkpoint: AnyCheckpoint | None = None
    recipe: Recipe | None = None
    output: tuple[str, ...] | None = None
    dtype: str | None = None
    precision: str | None = None
    buckets: Buckets | None = None
    views: Views | None = None
    text: TextKey | None = None
    quantized: QuantizedModel | None = None
    shards: str | None = None  # "append", if the set had that option
    libraries: dict[str, str] = Field(default_factory=dict)
    devices: tuple[str, ...] = ()  # of the rows that the releasing run encoded
    runtimes: tuple[str, ...] = ()  # of the same rows
    dagster_run: str | None = None
    parents: tuple[Parent, ...] = ()
    saved_latents: dict[str, LatentColumn] = Field(default_factory=dict)  # by column
    saved_text: dict[str, TextKey] = Field(default_factory=dict)  # by column

    @property
    def key(self) -> LatentKey | None:
        """What defines the column `latent`, unless it holds anything but an encoder's output."""
        is_complete = isinstance(self.checkpoint, Checkpoint) and self.recipe
        return LatentKey.model_validate(dict(self)) if is_complete else None

    def shareable(self) -> Self:
        """Return it with only the last part of each local path."""
        return self.model_validate(_without_folders(self.model_dump()))


def _without_folders(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _without_folders(item, name) for name, item in value.items()}
    if key in _PATH_KEYS and isinstance(value, str):
        return _FOLDERS.sub(r"\1", value)
    return value


class ColumnStats(LenientModel):
    """Statistics of a column's finite values. `mean` and `std` run along `axis`."""

    split: str
    count: int
    not_finite: int
    minimum: float | None
    maximum: float | None
    mean: tuple[float, ...]
    std: tuple[float, ...]
    axis: int = -1  # the channel axis, counted from the end


class ReleaseMetadata(Stored):
    """A release's metadata.json: its schema, files, lineage, notes and statistics."""

    document_kind = "release"

    name: Name
    version: Version
    description: str = ""
    release_notes: dict[str, str] = Field(default_factory=dict)
    created: datetime = Field(default_factory=now)
    fingerprint: Fingerprint
    record_schema: Schema
    shards: tuple[Shard, ...]
    files: dict[FileName, FileDigest]  # all but the shards and metadata.json
    lineage: Lineage
    stats: dict[str, ColumnStats] = Field(default_factory=dict)

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def appends(self) -> bool:
        """Whether it has `shards: append`, and so an index file for each shard."""
        return self.lineage.shards == "append"

    @property
    def splits(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        for shard in self.shards:
            rows[shard.split] = rows.get(shard.split, 0) + shard.rows
        return rows

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names of the `label` column, in the order of their numbers."""
        label = self.record_schema.columns.get("label")
        return label.names if isinstance(label, ClassLabel) else ()

    @property
    def renamed_classes(self) -> dict[str, str]:
        return self.lineage.images.renamed_classes if self.lineage.images else {}

    @property
    def latent_columns(self) -> dict[str, LatentColumn]:
        """The columns that a known checkpoint made."""
        checkpoint, images = self.lineage.checkpoint, self.lineage.images
        if not (checkpoint and images):
            return self.lineage.saved_latents
        column = LatentColumn(checkpoint=checkpoint, space=self.fingerprint.key, images=images)
        return {"latent": column}

    @property
    def text_columns(self) -> dict[str, TextKey]:
        """The columns that a text encoder made."""
        if not (self.lineage.images and self.lineage.text):
            return self.lineage.saved_text
        made = [
            n for n in (TEXT_EMBEDDING, TEXT_MASK, TEXT_POOLED) if n in self.record_schema.columns
        ]
        return dict.fromkeys(made, self.lineage.text)

    @property
    def metadata_columns(self) -> list[str]:
        """The columns of an encoded set that came from its source."""
        made = {"id", "label", "latent", *self.text_columns}
        made |= {BUCKET, ORIGINAL_SIZE, CROP_OFFSET} if self.lineage.buckets else set()
        made |= {TEXT_TRUNCATED} if self.lineage.text else set()
        return [name for name in self.record_schema.columns if name not in made]

    @property
    def bucketed_columns(self) -> list[str]:
        """The encoded latent columns whose shape varies between rows, because of buckets."""
        return self._varying(name for name, column in self.latent_columns.items() if column.images)

    @property
    def token_columns(self) -> list[str]:
        """The text columns that have a vector for each token."""
        return self._varying(self.text_columns)

    @property
    def checkpoints(self) -> list[AnyCheckpoint]:
        """The checkpoints of the latent columns, and then those of the text."""
        checkpoints = [column.checkpoint for column in self.latent_columns.values()]
        checkpoints += [key.checkpoint for key in self.text_columns.values()]
        return list({checkpoint.digest: checkpoint for checkpoint in checkpoints}.values())

    @property
    def cache_digests(self) -> list[str]:
        """The keys of the caches that its rows came from."""
        key = self.lineage.key
        return key.cache_digests if key and self.lineage.images else [self.fingerprint.key]

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def size(self) -> int:
        return sum(file.size for file in (*self.shards, *self.files.values()))

    def is_comparable(self, other: Self, column: str) -> bool:
        """Return whether both are known to give an image's plain view the same latent there."""
        ours, theirs = (each.latent_columns.get(column) for each in (self, other))
        keys = [column == "latent" and each.lineage.key for each in (self, other)]
        if keys[0] and keys[1]:
            return keys[0].view_digest == keys[1].view_digest
        return bool(ours and theirs and ours.space == theirs.space)

    def _varying(self, names: Iterable[str]) -> list[str]:
        tensors = {name: tensors_in(self.record_schema.columns[name], name) for name in names}
        return [n for n, leaves in tensors.items() if any(None in t.shape for t in leaves.values())]


class Withdrawal(Stored):
    """Marks a release as retracted or removed. Its version stays reserved."""

    document_kind = "withdrawal"

    reason: str
    key: str
    cache_digests: tuple[str, ...] = ()
    created: datetime = Field(default_factory=now)
