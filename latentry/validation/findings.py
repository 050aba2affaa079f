"""Findings: measurements that warn, or block if the project file says so.

docs/reference/report.md lists them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.schemas.project import FindingName, ValidationSpec
from latentry.schemas.release import ColumnStats, ReleaseMetadata
from latentry.schemas.report import Finding, Flag, Quality, Report, Status, wilson_interval
from latentry.sources.names import split_order
from latentry.support.arrow_ops import having, tally
from latentry.support.messages import counted, some
from latentry.support.ordering import natural_order
from latentry.validation.sample import Sample, centred

THRESHOLDS: dict[FindingName, float] = {
    "removed_images": 0.1,
    "dead_dimensions": 0.05,
    "effective_rank": 0.05,
    "gain_over_pixels": 0.01,
    "storage_error": 0.01,
    "exact_duplicates": 0,
    "near_duplicates": 0,
    "split_leaks": 0,
    "group_leaks": 0,
    "same_scene": 0,
    "conflicting_copies": 0,
    "class_imbalance": 10,
    "missing_classes": 0,
    "outliers": 0,
    "label_conflicts": 0,
    "unlabelled": 0,
}

_WORSE_WHEN_LOWER = ("effective_rank", "gain_over_pixels")
MIN_ROWS = 20  # statistics of fewer rows are not meaningful
TOO_FEW = f"it needs at least {MIN_ROWS} different images"
_NEARLY_PERFECT = 0.95


class Measure(NamedTuple):
    name: FindingName
    value: float
    summary: str
    flags: Sequence[Flag] = ()
    threshold: float | None = None  # the default one, if it depends on the set


class Skipped(NamedTuple):
    name: FindingName
    reason: str  # what follows "Skipped, because"


def apply_thresholds(measure: Measure, settings: ValidationSpec) -> Finding:
    """Compare a measurement with its warn and block thresholds."""
    name, value, summary, flags, default = measure
    sign = -1 if name in _WORSE_WHEN_LOWER else 1
    threshold = settings.warn.get(name, THRESHOLDS[name] if default is None else default)
    status: Status = "warn" if sign * value > sign * threshold else "pass"
    if name in settings.block and sign * value > sign * settings.block[name]:
        status, threshold = "block", settings.block[name]
    return Finding(
        name=name, status=status, value=value, threshold=threshold, summary=summary, flags=flags
    )


def measures_of(report: Report) -> list[Measure]:
    """Return what a report measured, to compare with other thresholds."""
    found = {finding.name: finding for finding in report.findings}
    return [Measure(n, found[n].value, found[n].summary) for n in THRESHOLDS if n in found]


def removed_images(removed: Sequence[str], previous: ReleaseMetadata) -> Measure:
    """Measure the fraction of the previous release's images that are lost, and not excluded."""
    listed = f": {some(removed, 3)}" if removed else ""
    summary = (
        f"{len(removed):,} of the {previous.rows:,} images in {previous.version} are gone{listed}."
    )
    flags = [Flag(ids=removed, note=f"last in {previous.version}")] if removed else []
    return Measure("removed_images", len(removed) / previous.rows, summary, flags)


def dimensions(
    stats: Mapping[str, ColumnStats], rows: int, sample: Sample
) -> Iterator[Measure | Skipped]:
    """Measure the fraction of constant channels and the effective rank of the latents."""
    if rows < MIN_ROWS or len(sample) < MIN_ROWS:
        reason = f"it needs a first split of at least {MIN_ROWS} rows"
        yield from (Skipped("dead_dimensions", reason), Skipped("effective_rank", reason))
        return
    total, dead = 0, []
    for key, column in stats.items():
        if key.partition("/")[0] == "latent" and len(stds := np.array(column.std)) > 1:
            total += len(stds)
            dead += [
                f"{key.removesuffix('/value')}[{n}]"
                for n in np.flatnonzero(stds <= 1e-6 * stds.max())
            ]
    if not total:
        yield Skipped("dead_dimensions", "the latents have one channel, or too many for statistics")
    else:
        listed = f": {some(dead)}" if dead else ""
        summary = f"{len(dead):,} of {total:,} channels never vary{listed}."
        yield Measure("dead_dimensions", len(dead) / total, summary)

    # The exponential of the entropy of the singular values (Roy and Vetterli, 2007).
    offsets = centred(sample.vectors).astype(np.float64)
    gram = offsets.T @ offsets if len(offsets) > offsets.shape[1] else offsets @ offsets.T
    singular = np.sqrt(np.linalg.eigvalsh(gram).clip(1e-30))
    shares = singular / singular.sum()
    rank = float(np.exp(-(shares * np.log(shares)).sum()))
    max_rank = min(len(sample) - 1, offsets.shape[1])
    summary = f"The latents span about {rank:.0f} of {max_rank:,} possible dimensions."
    yield Measure("effective_rank", rank / max_rank, summary)


def storage_error(error: float, dtype: object) -> Measure:
    summary = f"Storing as {dtype} changes a latent by {error:.2%} of its L2 norm."
    return Measure("storage_error", error, summary)


def gain_over_pixels(quality: Quality | None) -> Measure | Skipped:
    """Measure how much more accurate the best classifier is on the latents than on raw pixels."""
    if not quality or quality.test_rows < MIN_ROWS:
        reason = f"it needs two classes, and {MIN_ROWS} labelled rows to test on"
        return Skipped("gain_over_pixels", reason)
    latents, pixels = (
        max(scores.knn, scores.linear) for scores in (quality.latents, quality.pixels)
    )
    summary = f"The latents predict {latents:.1%} of the labels, and raw pixels {pixels:.1%}."
    if pixels >= _NEARLY_PERFECT:  # no gain is possible, but a loss still counts
        low = wilson_interval(pixels, quality.test_rows)[0]
        return Measure("gain_over_pixels", latents - pixels, summary, threshold=low - pixels)
    if latents - pixels < THRESHOLDS["gain_over_pixels"]:
        summary += " So they do no better: check the encoder, its preprocessing and the labels."
    return Measure("gain_over_pixels", latents - pixels, summary)


def classes(index: pa.Table) -> Iterator[Measure | Skipped]:
    """Measure class imbalance, and find classes that are missing from a split."""
    labelled = index.select(["split", "label"]).drop_null()
    if len(sizes := tally(labelled["label"])) < 2:
        yield from (
            Skipped(name, no_classes(index)) for name in ("class_imbalance", "missing_classes")
        )
        return
    large, small = max(sizes, key=sizes.__getitem__), min(sizes, key=sizes.__getitem__)
    summary = f"Classes range from {sizes[small]:,} rows ({small}) to {sizes[large]:,} ({large})."
    if sizes[small] == sizes[large]:
        summary = f"Every class has {counted(sizes[small], 'row')}."
    yield Measure("class_imbalance", sizes[large] / sizes[small], summary)
    if len(splits := tally(labelled["split"])) > 1:
        missing = []
        for split in splits:
            present = tally(having(labelled, "split", [split])["label"])
            missing += [f"{name} from {split}" for name in sorted(sizes.keys() - present.keys())]
        summary = f"Missing: {some(missing)}." if missing else "No labelled split lacks a class."
        yield Measure("missing_classes", len(missing), summary)
    else:
        yield Skipped("missing_classes", "only one split has labels")


def group_leaks(index: pa.Table, groups: pa.ChunkedArray | None) -> Measure | Skipped:
    """Find the groups that have rows in several splits."""
    if groups is None:
        return Skipped("group_leaks", "the set has no group")
    if len(index["split"].unique()) < 2:
        return Skipped("group_leaks", "the set has only one split")
    table = index.select(["id", "split"]).append_column("group", groups)
    spans = table.group_by("group").aggregate([("split", "count_distinct")])
    leaking = spans["group"].filter(pc.greater(spans["split_count_distinct"], 1))
    members: dict[str, list[dict[str, str]]] = {}
    for row in having(table, "group", leaking).sort_by("id").to_pylist():
        members.setdefault(row["group"], []).append(row)
    flags = []
    for group in natural_order(members):
        counts = Counter(row["split"] for row in members[group])
        where = " and ".join(f"{counts[split]:,} in {split}" for split in split_order(counts))
        flags.append(Flag(ids=[row["id"] for row in members[group]], note=f"{group}: {where}"))
    summary = f"{counted(len(flags), 'group')} in several splits: {some(natural_order(members))}."
    return Measure(
        "group_leaks", len(flags), summary if flags else "No group is in several splits.", flags
    )


def no_classes(index: pa.Table) -> str:
    has_labels = index["label"].null_count < len(index)
    return "the set has only one class" if has_labels else "the set has no labels"
