"""Measurements that warn, or block where the project file says so. docs/report.md has each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from latentry.schemas.project import FindingName, ValidationSpec
from latentry.schemas.release import ColumnStats
from latentry.schemas.report import Finding, Flag, Status
from latentry.support.arrow_ops import having, repeated, tally
from latentry.support.messages import counted, some
from latentry.validation.sample import NEIGHBOURS, Sample, centred

THRESHOLDS: dict[FindingName, float] = {
    "dead_dimensions": 0.05,
    "effective_rank": 0.05,  # the only one that is worse when lower
    "storage_error": 0.01,
    "exact_duplicates": 0,
    "near_duplicates": 0,
    "split_leaks": 0,
    "class_imbalance": 10,
    "missing_classes": 0,
    "outliers": 0,
    "label_conflicts": 0,
}

_MOST_FLAGS = 500
_FEWEST_ROWS = 20  # for any statistic to mean something
_SAME_PICTURE = 0.15  # pixel distance, relative to the pictures' own contrast


class Measure(NamedTuple):
    name: FindingName
    value: float
    summary: str
    flags: Sequence[Flag] = ()


def judge(measure: Measure, settings: ValidationSpec) -> Finding:
    name, value = measure.name, measure.value
    sign = -1 if name == "effective_rank" else 1
    threshold = settings.warn.get(name, THRESHOLDS[name])
    status: Status = "warn" if sign * value > sign * threshold else "pass"
    if name in settings.block and sign * value > sign * settings.block[name]:
        status, threshold = "block", settings.block[name]
    flags = measure.flags[:_MOST_FLAGS]
    return Finding(
        name=name,
        status=status,
        value=value,
        threshold=threshold,
        summary=measure.summary,
        flags=flags,
    )


def dimensions(stats: Mapping[str, ColumnStats], rows: int, sample: Sample) -> Iterator[Measure]:
    if rows < _FEWEST_ROWS or len(sample) < _FEWEST_ROWS:
        return
    total, dead = 0, []
    for key, each in stats.items():
        if key.partition("/")[0] == "latent":
            total += len(each.std)
            dead += [f"{key}[{n}]" for n, std in enumerate(each.std) if std <= 1e-6 * max(each.std)]
    listed = f": {some(dead)}" if dead else ""
    yield Measure(
        "dead_dimensions",
        len(dead) / total,
        f"{len(dead):,} of {total:,} channels never vary{listed}.",
    )

    # The exponential of the entropy of the singular values (Roy and Vetterli, 2007).
    offsets = centred(sample.vectors).astype(np.float64)
    gram = offsets.T @ offsets if len(offsets) > offsets.shape[1] else offsets @ offsets.T
    singular = np.sqrt(np.linalg.eigvalsh(gram).clip(1e-30))
    shares = singular / singular.sum()
    rank, most = (
        float(np.exp(-(shares * np.log(shares)).sum())),
        min(len(sample) - 1, offsets.shape[1]),
    )
    yield Measure(
        "effective_rank",
        rank / most,
        f"The latents span about {rank:.0f} of {most:,} possible dimensions.",
    )


def storage_error(error: float, dtype: object) -> Measure:
    return Measure(
        "storage_error", error, f"Storing as {dtype} moves a latent by {error:.2%} of its length."
    )


def duplicates(index: pa.Table, sample: Sample) -> Iterator[Measure]:
    """Identical files among all rows, and copies of one picture within the sample."""
    groups: dict[str, list[tuple[str, str]]] = {}
    copies = having(index.select(["image", "id", "split"]), "image", repeated(index["image"]))
    for image, id_, split in zip(*copies.to_pydict().values(), strict=True):
        groups.setdefault(image, []).append((id_, split))
    exact = [(group[0], other) for group in groups.values() for other in group[1:]]
    near = [
        ((sample.ids[a], sample.splits[a]), (sample.ids[b], sample.splits[b]))
        for a, b in _near_pairs(sample)
    ]

    def measure(
        name: FindingName, pairs: Sequence[tuple[tuple[str, str], ...]], what: str
    ) -> Measure:
        flags = [Flag(ids=(a[0], b[0]), note=f"{a[1]} and {b[1]}") for a, b in pairs[:_MOST_FLAGS]]
        return Measure(name, len(pairs), f"{counted(len(pairs), 'pair')} {what}.", flags)

    yield measure("exact_duplicates", exact, "of identical files")
    yield measure("near_duplicates", near, "of different files with the same picture")
    if len(index["split"].unique()) > 1:
        leaks = [(a, b) for a, b in exact + near if a[1] != b[1]]
        yield measure("split_leaks", leaks, "with the same picture in two splits")


def _near_pairs(sample: Sample) -> list[tuple[int, int]]:
    """Latents propose and pixels confirm: a copy can lie further off than a look-alike does."""
    flat = sample.pixels.reshape(len(sample), -1).astype(np.float32)
    contrast = sample.pixels.reshape(len(sample), -1, 3).astype(np.float32).std(1).mean(1)
    pairs = set()
    for others in sample.neighbours.T[:5]:
        distance = np.sqrt(np.square(flat - flat[others]).mean(1))
        same = distance <= _SAME_PICTURE * np.minimum(contrast, contrast[others])
        for row in np.flatnonzero(same & (sample.images != sample.images[others])).tolist():
            pairs.add((min(row, int(others[row])), max(row, int(others[row]))))
    return sorted(pairs)


def classes(index: pa.Table) -> Iterator[Measure]:
    labelled = index.select(["split", "label"]).drop_null()
    if len(sizes := tally(labelled["label"])) < 2:
        return
    large, small = max(sizes, key=sizes.__getitem__), min(sizes, key=sizes.__getitem__)
    summary = f"The classes run from {sizes[small]:,} rows ({small}) to {sizes[large]:,} ({large})."
    yield Measure("class_imbalance", sizes[large] / sizes[small], summary)
    if len(splits := tally(labelled["split"])) > 1:
        missing = [
            f"{name} from {split}"
            for split in splits
            for name in sorted(
                sizes.keys() - tally(having(labelled, "split", [split])["label"]).keys()
            )
        ]
        summary = (
            f"Missing: {some(missing)}." if missing else "Every labelled split has every class."
        )
        yield Measure("missing_classes", len(missing), summary)


def outliers(sample: Sample) -> Iterator[Measure]:
    """Rows that lie far from even their nearest neighbours."""
    if len(sample) < _FEWEST_ROWS:
        return
    offsets = centred(sample.vectors)
    gaps = np.mean(
        [np.linalg.norm(offsets - offsets[each], axis=1) for each in sample.neighbours.T[:5]], 0
    )
    usual = np.median(gaps)
    limit = max(usual + 9 * np.median(np.abs(gaps - usual)), 3 * usual) if usual else np.inf
    rows = [row for row in np.argsort(-gaps) if gaps[row] > limit]
    flags = [
        Flag(ids=(sample.ids[row],), note=f"{gaps[row] / usual:.1f} times the usual distance")
        for row in rows
    ]
    yield Measure("outliers", len(rows), f"{counted(len(rows), 'image')} unlike any other.", flags)


def label_conflicts(sample: Sample) -> Iterator[Measure]:
    """Labels that fewer than two of ten neighbours share, where neighbours mostly agree."""
    labels, theirs = sample.labels, sample.labels[sample.neighbours]
    common = (labels >= 0) & (np.bincount(labels + 1)[labels + 1] >= NEIGHBOURS)
    judged = common & ((theirs >= 0).sum(1) > NEIGHBOURS / 2)
    agreeing = (theirs == labels[:, None]).sum(1)
    if len(set(labels[judged])) < 2 or np.median(agreeing[judged]) <= NEIGHBOURS * 0.6:
        return
    flags = []
    for row in sorted(np.flatnonzero(judged & (agreeing < 2)), key=agreeing.__getitem__):
        votes = np.bincount(theirs[row][theirs[row] >= 0])
        own, other = sample.names[labels[row]], sample.names[votes.argmax()]
        note = f"labelled {own}; {votes.max()} of 10 say {other}"
        flags.append(Flag(ids=(sample.ids[row],), note=note))
    summary = f"{counted(len(flags), 'label')} contradicted by the nearest neighbours."
    yield Measure("label_conflicts", len(flags), summary, flags)
