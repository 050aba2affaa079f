"""report.json"""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, computed_field, model_validator

from latentry.schemas.base import Model, Stored, now
from latentry.schemas.manifests import Counts, ImageNote
from latentry.schemas.project import FindingName, ValidationSpec
from latentry.schemas.release import ColumnStats, ReleaseMetadata

CheckName = Literal["counts", "unique_ids", "integrity", "finite", "distinct", "reproducible"]
Status = Literal["pass", "warn", "block"]


class Check(Model):
    """A test that must hold for the set to be released."""

    name: CheckName
    passed: bool
    summary: str
    ids: tuple[str, ...] = ()


class Flag(Model):
    """The rows behind one instance of a finding: an outlier, or a pair of duplicates."""

    ids: tuple[str, ...]
    note: str = ""


class Finding(Model):
    """A measurement that warns, or blocks, beyond a threshold."""

    name: FindingName
    status: Status
    value: float
    threshold: float
    summary: str
    flags: tuple[Flag, ...] = ()


class Accuracy(Model):
    knn: float
    linear: float


class Quality(Model):
    """How well labels can be told from the latents, on rows that the classifier has not seen."""

    held_out: str
    train_rows: int
    test_rows: int
    latents: Accuracy
    pixels: Accuracy
    chance: float


class Comparison(Model):
    """Against the previous release, on the ids that both have."""

    version: str
    rows: int
    drift: float | None  # mean relative L2 distance; None where the width changed
    neighbours_kept: float | None


class Pictures(Model):
    """What only the page shows. Pictures are data URIs."""

    thumbnails: dict[str, str] = Field(default_factory=dict)
    labels: dict[str, str] = Field(default_factory=dict)
    neighbours: tuple[tuple[str, ...], ...] = ()
    map: str | None = None
    legend: dict[str, str] = Field(default_factory=dict)
    loss_curve: str | None = None
    reconstructions: str | None = None


class Report(Stored):
    name: str
    content: str  # the fingerprint of the rows that were judged
    shards: dict[str, str]  # their digests: this verdict holds for these bytes only
    counts: Counts
    settings: ValidationSpec
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...] = ()
    sampled: int = 0
    quality: Quality | None = None
    comparison: Comparison | None = None
    stats: dict[str, ColumnStats] = Field(default_factory=dict)
    rejected: tuple[ImageNote, ...] = ()
    warnings: tuple[str, ...] = ()
    pictures: Pictures = Pictures()
    created: datetime = Field(default_factory=now)

    @classmethod
    def of(cls, metadata: ReleaseMetadata, **fields: Any) -> Self:
        shards = {shard.name: shard.digest for shard in metadata.shards}
        return cls(
            name=metadata.name, content=metadata.fingerprint.content, shards=shards, **fields
        )

    @model_validator(mode="before")
    @classmethod
    def _without_verdict(cls, fields: Any) -> Any:
        """It is written for readers of the file, and follows from the rest."""
        return {key: value for key, value in dict(fields).items() if key != "verdict"}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Status:
        return "block" if self.blockers else "warn" if self.cautions else "pass"

    @property
    def cautions(self) -> list[str]:
        rejected = [f"rejected: {len(self.rejected):,} of the images."] if self.rejected else []
        found = [f"{f.name}: {f.summary}" for f in self.findings if f.status == "warn"]
        return [*found, *rejected, *self.warnings]

    def covers(self, metadata: ReleaseMetadata) -> bool:
        shards = {shard.name: shard.digest for shard in metadata.shards}
        return (self.content, self.shards) == (metadata.fingerprint.content, shards)

    @property
    def blockers(self) -> list[str]:
        return [
            *(f"{check.name}: {check.summary}" for check in self.checks if not check.passed),
            *(f"{f.name}: {f.summary}" for f in self.findings if f.status == "block"),
        ]
