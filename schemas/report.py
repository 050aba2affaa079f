"""report.json: the results of validating a set."""

import math
from collections.abc import Collection
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import ConfigDict, Field, computed_field

from latentry.errors import SpecError
from latentry.schemas.base import LenientModel, Stored, now
from latentry.schemas.decisions import Action, Decision
from latentry.schemas.manifests import Counts, ImageChanges, ImageNote, Speed
from latentry.schemas.project import FindingName, ValidationSpec
from latentry.schemas.release import ColumnStats, ReleaseMetadata
from latentry.support.digests import digest_values
from latentry.support.messages import choices, counted, format_facts, printable, some

CheckName = Literal["counts", "unique_ids", "integrity", "finite", "distinct", "reproducible"]
Status = Literal["pass", "warn", "block"]

DUPLICATES = ("exact_duplicates", "near_duplicates", "split_leaks", "conflicting_copies")
GROUPED = (*DUPLICATES, "same_scene", "group_leaks")  # a flag of these is about its ids together
AUDIT_REVISION = 2  # increment it when a release should be audited again


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """Return the 95% confidence interval of a share that was measured on `count` rows."""
    weight = 1.96**2 / count
    middle = (share + weight / 2) / (1 + weight)
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return max(middle - half, 0), min(middle + half, 1)


def with_interval(share: float, count: int) -> str:
    low, high = wilson_interval(share, count)
    return f"{share:.1%} ({100 * low:.1f} to {100 * high:.1f})"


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
    """The rows behind one instance of a finding: an outlier, or a group of duplicates."""

    ids: tuple[str, ...]
    note: str = ""
    drop: tuple[str, ...] = ()  # those of `ids` to leave out. A group's first id stays
    disputed: bool = False  # the group's labels differ, so a person must choose what stays
    label: str | None = None  # a likelier one
    confidence: float | None = None  # in that label


class Suggestion(NamedTuple):
    action: Action
    label: str | None = None
    is_safe: bool = False  # it may be followed unseen

    @property
    def verdict(self) -> str:
        """What happens if nobody looks: `drop`, `keep`, or else it waits for `review`."""
        return self.action if self.is_safe or self.action == "keep" else "review"


def rejection_flags(rejected: Collection[ImageNote]) -> tuple[Flag, ...]:
    return tuple(Flag(ids=(note.id,), note=note.reason, drop=(note.id,)) for note in rejected)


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
    outputs: dict[str, Accuracy] = Field(default_factory=dict)  # each alone, if there are several

    @property
    def summary(self) -> str:
        lines = [
            f"{title} {with_interval(getattr(self.latents, name), self.test_rows)}; "
            f"raw pixels {getattr(self.pixels, name):.1%}"
            for name, title in (("knn", "k-NN"), ("linear", "probe"))
        ]
        lines += (
            f"{n} alone: k-NN {x.knn:.1%}, probe {x.linear:.1%}" for n, x in self.outputs.items()
        )
        return "\n".join(
            [*lines, f"on {self.test_rows:,} rows ({self.held_out}), with 95% intervals"]
        )


class AccuracyChange(LenientModel):
    """The accuracy of two encoders on the same images."""

    old: Accuracy
    new: Accuracy
    test_rows: int
    verdict: str  # "better", "worse", "mixed" or "within noise"

    def __str__(self) -> str:
        words = {
            "mixed": "better by one measure only",
            "within noise": "no different, within noise",
        }
        return (
            f"The new encoder is {words.get(self.verdict, self.verdict)}: k-NN {self.old.knn:.1%} "
            f"to {self.new.knn:.1%}, probe {self.old.linear:.1%} to {self.new.linear:.1%}, on the "
            f"same {counted(self.test_rows, 'image')}."
        )


class Comparison(LenientModel):
    """A comparison with the previous release, on the ids that both have."""

    version: str
    rows: int
    drift: float | None  # mean relative L2 distance; None if the width changed
    neighbours_kept: float | None
    accuracy: AccuracyChange | None = None  # if the encoder is new


class BucketUse(LenientModel):
    """How full the buckets are, and what fitting into them does to the images."""

    rows: dict[str, int]  # by bucket, as height x width, from the tallest to the widest
    upscaled: int
    cropped: float  # the mean share of an image's area that its plain view leaves out

    def __str__(self) -> str:
        fewest, most = min(self.rows.values()), max(self.rows.values())
        return (
            f"{len(self.rows):,} in use, with {fewest:,} to {most:,} images; {self.upscaled:,} "
            f"upscaled; {self.cropped:.1%} of the area cropped"
        )


class Captions(LenientModel):
    truncated: int
    empty: int
    max_length: int

    def __str__(self) -> str:
        return (
            f"{self.truncated:,} cut to {self.max_length} tokens, {self.empty:,} missing or empty"
        )


class Reconstruction(LenientModel):
    """How well a VAE decodes the means of a few rows."""

    inputs: str  # a digest of all that the result depends on
    psnr: dict[str, float]  # in dB, by id

    @property
    def mean_psnr(self) -> float:
        return sum(self.psnr.values()) / len(self.psnr)

    def __str__(self) -> str:
        return f"PSNR {self.mean_psnr:.1f} dB on {counted(len(self.psnr), 'decoded image')}"


class Quantization(LenientModel):
    """How close a sample's int8 latents are to those of the same images in float32."""

    images: int
    mean_cosine: float
    lowest_cosine: float
    neighbours_kept: float | None  # None if there are too few images

    def __str__(self) -> str:
        kept = self.neighbours_kept
        return (
            f"cosine {self.mean_cosine:.4f} to float32, lowest {self.lowest_cosine:.4f}; "
            f"{'' if kept is None else f'{kept:.0%} of neighbours kept; '}"
            f"on {counted(self.images, 'image')}"
        )


class Point(LenientModel):
    """A row on the map. `x` and `y` are from 0 to 1."""

    id: str
    x: float
    y: float
    split: str
    label: str | None
    neighbours: tuple[int, ...]  # among the points


class Shown(LenientModel):
    """What the page says of an image, and needs for a decision about it."""

    image: str
    split: str
    label: str | None
    neighbours: tuple[str, ...] = ()


class Pictures(LenientModel):
    """What only the HTML report shows. Images are data URIs."""

    thumbnails: dict[str, str] = Field(default_factory=dict)
    images: dict[str, Shown] = Field(default_factory=dict)
    folder: str = ""  # with an id after it, where that image is
    decisions: tuple[Decision, ...] = ()
    points: tuple[Point, ...] = ()
    map: str | None = None  # a still of the points, for Dagster
    loss_curve: str | None = None
    reconstructions: str | None = None
    decoded: dict[str, tuple[str, str]] = Field(default_factory=dict)  # a VAE's input and output


class ValidationSettings(LenientModel):
    """The set's `validation` keys when the report was made."""

    model_config = ConfigDict(extra="allow", from_attributes=True)

    warn: dict[str, float]
    block: dict[str, float]
    sample: int
    thumbnails: bool
    tolerance: float | None
    limit: int | None = None  # on the rows to find neighbours for

    @classmethod
    def of(cls, spec: ValidationSpec) -> Self:
        return cls(**spec.model_dump() | {"sample": spec.sample_size, "limit": spec.sample})


class Report(Stored):
    """A set's checks, findings and statistics. `verdict` is `pass`, `warn`, `held` or `block`."""

    document_kind = "report"

    name: str
    content: str  # the fingerprint of the rows that were validated
    shards: dict[str, str]  # their digests: this verdict holds for these bytes only
    counts: Counts
    settings: ValidationSettings
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...] = ()
    skipped: dict[str, str] = Field(default_factory=dict)  # why each other finding is missing
    limits: tuple[str, ...] = ()  # what the findings did not look for
    revision: int = 0  # of the audit
    sampled: int = 0
    audited: int | None = None  # rows with neighbours; None for saved data, and in old reports
    queried: int = 0  # the images whose neighbours were not known from an earlier run
    speed: Speed | None = None
    quality: Quality | None = None
    buckets: BucketUse | None = None
    captions: Captions | None = None
    reconstruction: Reconstruction | None = None
    quantization: Quantization | None = None
    comparison: Comparison | None = None
    changes: ImageChanges | None = None
    stats: dict[str, ColumnStats] = Field(default_factory=dict)
    rejected: tuple[ImageNote, ...] = ()
    warnings: tuple[str, ...] = ()
    warned: tuple[Flag, ...] = ()  # the images that `warnings` are about
    held: tuple[str, ...] = ()  # the harmful changes that keep the candidate from being released
    accepted: tuple[str, ...] = ()  # those that it was released with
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
    def verdict(self) -> Literal[Status, "held"]:
        return "held" if self.held else self._outcome

    @property
    def _outcome(self) -> Status:
        return "block" if self.blockers else "warn" if self.cautions else "pass"

    @property
    def digest(self) -> str:
        """Identifies one validation. A run that repeats an earlier result has the same digest."""
        return digest_values(self.content, self.created.isoformat(), self._outcome)

    @property
    def cautions(self) -> list[str]:
        rejected = [f"rejected: {len(self.rejected):,} of the images."] if self.rejected else []
        found = [f"{f.name}: {f.summary}" for f in self.findings if f.status == "warn"]
        return [*found, *rejected, *self.warnings]

    @property
    def noted(self) -> list[str]:
        """The findings that list images, but are within their thresholds."""
        return [f"{f.name}: {f.summary}" for f in self.findings if f.flags and f.status == "pass"]

    @property
    def not_checked(self) -> list[str]:
        """What was skipped, by reason, and what was not looked for."""
        names: dict[str, list[str]] = {}
        skipped = {check.name: check.summary for check in self.checks if check.skipped}
        for name, reason in (skipped | self.skipped).items():
            names.setdefault(reason.removeprefix("Skipped, because "), []).append(name)
        return [
            *(f"{', '.join(sorted(each))}: {reason}" for reason, each in names.items()),
            *self.limits,
        ]

    @property
    def details(self) -> dict[str, str]:
        """A line each on a new encoder, the buckets, captions, VAE and int8, where they apply."""
        parts = {
            "new encoder": self.comparison and self.comparison.accuracy,
            "buckets": self.buckets,
            "captions": self.captions,
            "VAE": self.reconstruction,
            "int8": self.quantization,
        }
        return {name: str(part) for name, part in parts.items() if part}

    @property
    def lists(self) -> dict[str, tuple[Flag, ...]]:
        """Every id that a check, a finding, a rejection or a warning names, with the reason."""
        lists: dict[str, tuple[Flag, ...]] = {}
        for check in self.checks:
            if check.ids:  # only this check can be passed by leaving its rows out
                drop = check.ids if check.name == "finite" else ()
                lists[check.name] = (Flag(ids=check.ids, note="failed this check", drop=drop),)
        lists |= {finding.name: finding.flags for finding in self.findings}
        lists |= {"rejected": rejection_flags(self.rejected), "warnings": self.warned}
        return {name: flags for name, flags in lists.items() if flags}

    def suggestions(self) -> dict[str, Suggestion]:
        """Return what to do with each image that the lists have an answer for.

        Only surplus copies and broken images are safe to drop unseen. Where two lists differ on an
        image, the later one here wins, and one image of each group of copies always stays.
        """
        lists, found = self.lists, dict[str, Suggestion]()
        passed = {finding.name for finding in self.findings if finding.status == "pass"}
        groups = [(name, flag) for name in DUPLICATES for flag in lists.get(name, ())]
        disputed = self._disputed()
        for flag in lists.get("outliers", ()):
            found |= dict.fromkeys(flag.drop, Suggestion("drop"))
        for _, flag in groups:
            found |= dict.fromkeys(flag.ids, Suggestion("keep"))
        for flag in (flag for flags in lists.values() for flag in flags if flag.label):
            found |= dict.fromkeys(flag.ids, Suggestion("relabel", flag.label))
        for name, flag in sorted(groups, key=lambda group: group[0] not in passed):
            is_safe = name not in passed and flag.ids[0] not in disputed
            found |= dict.fromkeys(flag.drop, Suggestion("drop", is_safe=is_safe))
        for flag in (*lists.get("finite", ()), *lists.get("rejected", ())):
            found |= dict.fromkeys(flag.drop, Suggestion("drop", is_safe=True))
        return found

    def flagged(self, *findings: str) -> list[str]:
        """Return the ids to drop, sorted, for `exclude_ids`.

        By default, those that are safe to drop unseen: surplus copies, rejected images and rows
        that are not finite. Of a named list of copies, return those to drop, and of any other list,
        such as `outliers`, all its ids.
        """
        self._check_measured(findings)
        lists, suggestions = self.lists, self.suggestions()
        if not findings:
            return sorted(id_ for id_, suggestion in suggestions.items() if suggestion.is_safe)
        ids, disputed = set[str](), self._disputed()
        for name in findings:
            listed = {id_ for flag in lists.get(name, ()) for id_ in flag.ids}
            if name in DUPLICATES:
                listed = {id_ for id_ in listed if suggestions[id_].action == "drop"}
                listed -= set() if name == "conflicting_copies" else disputed
            ids |= listed
        return sorted(ids)

    def _disputed(self) -> set[str]:
        flags = ((f.name, flag) for f in self.findings for flag in f.flags)
        chosen = (flag for name, flag in flags if flag.disputed or name == "conflicting_copies")
        return {id_ for flag in chosen for id_ in flag.ids}

    def _check_measured(self, names: Collection[str]) -> None:
        """Raise SpecError unless this report has the whole list of each of these names."""
        if self.audited is None:
            raise SpecError(
                f"This report of {self.name} covers a sample, and its lists are cut short. To "
                f"audit every row, run the set again, and then: latentry flagged {self.name}"
                if self.sampled
                else f"{self.name} has not been audited. Only a set that is encoded from images is."
            )
        known = [*get_args(FindingName), *get_args(CheckName), "rejected", "warnings"]
        skipped = self.skipped | {
            check.name: check.summary for check in self.checks if check.skipped
        }
        for name in names:
            if name not in known:
                raise SpecError(f"Unknown finding {name!r}. {choices(name, known, 'findings')}")
            if name in skipped:
                raise SpecError(f"{name} was not measured. {skipped[name]}")

    def __str__(self) -> str:
        results: list[Check | Finding] = [*self.checks, *self.findings]
        facts = [("held", "\n".join(self.held)), ("accepted", "\n".join(self.accepted))]
        facts += [(result.status, f"{result.name}: {result.summary}") for result in results]
        facts += [("unchecked", line) for line in self.not_checked]
        facts += [("accuracy", self.quality.summary)] if self.quality else []
        facts += self.details.items()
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
