"""report.json: the results of validating a set."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, computed_field

from latentry.schemas.base import LenientModel, Stored, now
from latentry.schemas.manifests import Counts, ImageChanges, ImageNote
from latentry.schemas.release import ColumnStats, ReleaseMetadata
from latentry.support.digests import digest_values
from latentry.support.messages import format_facts, printable, some

CheckName = Literal["counts", "unique_ids", "integrity", "finite", "distinct", "reproducible"]
Status = Literal["pass", "warn", "block"]


class Check(LenientModel):
    """A test that must hold for the set to be released."""

    name: str
    passed: bool  # false only if it ran and failed
    summary: str
    ids: tuple[str, ...] = ()
    skipped: bool = False  # it could not run, or had nothing to test
    replayed_from: datetime | None = None  # when it ran, if an earlier run's result is repeated

    @property
    def status(self) -> str:
        if not self.passed:
            return "block"
        return "skipped" if self.skipped else "pass"


class Flag(LenientModel):
    """The rows behind one instance of a finding: an outlier, or a pair of duplicates."""

    ids: tuple[str, ...]
    note: str = ""


class Finding(LenientModel):
    """A measurement that warns, or blocks, beyond a threshold."""

    name: str
    status: str  # a `Status`, unless a later Latentry wrote it
    value: float
    threshold: float
    summary: str
    flags: tuple[Flag, ...] = ()


class Accuracy(LenientModel):
    knn: float
    linear: float


class Quality(LenientModel):
    """Classification accuracy on held-out rows, from the latents and from raw pixels."""

    held_out: str
    train_rows: int
    test_rows: int
    latents: Accuracy
    pixels: Accuracy
    chance: float


class Comparison(LenientModel):
    """A comparison with the previous release, on the ids that both have."""

    version: str
    rows: int
    drift: float | None  # mean relative L2 distance; None if the width changed
    neighbours_kept: float | None


class Pictures(LenientModel):
    """Images that only the HTML report shows, as data URIs."""

    thumbnails: dict[str, str] = Field(default_factory=dict)
    labels: dict[str, str] = Field(default_factory=dict)
    neighbours: tuple[tuple[str, ...], ...] = ()
    map: str | None = None
    legend: dict[str, str] = Field(default_factory=dict)
    loss_curve: str | None = None
    reconstructions: str | None = None


class ValidationSettings(LenientModel):
    """The set's `validation` keys when the report was made."""

    model_config = ConfigDict(extra="allow", from_attributes=True)

    warn: dict[str, float]
    block: dict[str, float]
    sample: int
    thumbnails: bool
    tolerance: float | None


class Report(Stored):
    """A set's checks, findings and statistics. `verdict` is `pass`, `warn` or `block`."""

    document_kind = "report"

    name: str
    content: str  # the fingerprint of the rows that were validated
    shards: dict[str, str]  # their digests: this verdict holds for these bytes only
    counts: Counts
    settings: ValidationSettings
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...] = ()
    sampled: int = 0
    quality: Quality | None = None
    comparison: Comparison | None = None
    changes: ImageChanges | None = None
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

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Status:
        return "block" if self.blockers else "warn" if self.cautions else "pass"

    @property
    def digest(self) -> str:
        """Identifies one validation. A run that repeats an earlier result has the same digest."""
        return digest_values(self.content, self.created.isoformat(), self.verdict)

    @property
    def cautions(self) -> list[str]:
        rejected = [f"rejected: {len(self.rejected):,} of the images."] if self.rejected else []
        found = [f"{f.name}: {f.summary}" for f in self.findings if f.status == "warn"]
        return [*found, *rejected, *self.warnings]

    def __str__(self) -> str:
        results: list[Check | Finding] = [*self.checks, *self.findings]
        facts = [(each.status, f"{each.name}: {each.summary}") for each in results]
        facts += [("warn", warning) for warning in self.warnings]
        facts += [("rejected", some([note.id for note in self.rejected]))]
        return printable("\n".join(format_facts(f"{self.name}: {self.verdict}", facts)))

    def covers(self, metadata: ReleaseMetadata) -> bool:
        shards = {shard.name: shard.digest for shard in metadata.shards}
        return (self.content, self.shards) == (metadata.fingerprint.content, shards)

    @property
    def blockers(self) -> list[str]:
        return [
            *(f"{check.name}: {check.summary}" for check in self.checks if not check.passed),
            *(f"{f.name}: {f.summary}" for f in self.findings if f.status == "block"),
        ]
