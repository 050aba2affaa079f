"""Findings: measurements that warn, or block if the project file says so. See docs/report.md."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from latentry.schemas.project import FindingName, ValidationSpec
from latentry.schemas.release import ColumnStats, ReleaseMetadata
from latentry.schemas.report import Finding, Flag, Status
from latentry.support.arrow_ops import having, repeated, tally
from latentry.support.messages import counted, some
from latentry.validation.sample import NEIGHBOURS, Sample, centred

THRESHOLDS: dict[FindingName, float] = {
    "removed_images": 0.1,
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

_MAX_FLAGS = 500
_MIN_ROWS = 20  # statistics of fewer rows are not meaningful
_NEAR_DUPLICATE_DISTANCE = 0.15  # pixel distance, relative to the images' contrast

_Row = tuple[str, str]  # id and split


class Measure(NamedTuple):
    name: FindingName
    value: float
    summary: str
    flags: Sequence[Flag] = ()


def apply_thresholds(measure: Measure, settings: ValidationSpec) -> Finding:
    """Compare a measurement with its warn and block thresholds."""
    name, value, summary, flags = measure
    sign = -1 if name == "effective_rank" else 1
    threshold = settings.warn.get(name, THRESHOLDS[name])
    status: Status = "warn" if sign * value > sign * threshold else "pass"
    if name in settings.block and sign * value > sign * settings.block[name]:
        status, threshold = "block", settings.block[name]
    flags = flags[:_MAX_FLAGS]
    return Finding(
        name=name, status=status, value=value, threshold=threshold, summary=summary, flags=flags
    )


def removed_images(removed: Sequence[str], previous: ReleaseMetadata) -> Measure:
    """Measure the fraction of the previous release's images that this one lacks."""
    listed = f": {some(removed, 3)}" if removed else ""
    summary = (
        f"{len(removed):,} of the {previous.rows:,} images in {previous.version} are gone{listed}."
    )
    return Measure("removed_images", len(removed) / previous.rows, summary)


def dimensions(stats: Mapping[str, ColumnStats], rows: int, sample: Sample) -> Iterator[Measure]:
    """Measure the fraction of constant channels and the effective rank of the latents."""
    if rows < _MIN_ROWS or len(sample) < _MIN_ROWS:
        return
    total, dead = 0, []
    for key, column in stats.items():
        if key.partition("/")[0] == "latent" and len(stds := np.array(column.std)) > 1:
            total += len(stds)
            dead += [f"{key}[{n}]" for n in np.flatnonzero(stds <= 1e-6 * stds.max())]
    if total:  # an output with too many channels has only one pooled figure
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


def duplicates(index: pa.Table, sample: Sample) -> Iterator[Measure]:
    """Find identical files among all rows, near duplicates in the sample, and split leaks."""
    groups: dict[str, list[_Row]] = {}
    copies = having(index.select(["image", "id", "split"]), "image", repeated(index["image"]))
    for image, id_, split in zip(*copies.to_pydict().values(), strict=True):
        groups.setdefault(image, []).append((id_, split))
    exact = [(group[0], other) for group in groups.values() for other in group[1:]]
    rows = list(zip(sample.ids, sample.splits, strict=True))
    near = [(rows[a], rows[b]) for a, b in _near_pairs(sample)]

    def measure(name: FindingName, pairs: Sequence[tuple[_Row, _Row]], phrase: str) -> Measure:
        flags = [Flag(ids=(a[0], b[0]), note=f"{a[1]} and {b[1]}") for a, b in pairs[:_MAX_FLAGS]]
        return Measure(name, len(pairs), f"{counted(len(pairs), 'pair')} {phrase}.", flags)

    yield measure("exact_duplicates", exact, "of identical files")
    yield measure("near_duplicates", near, "of different files with the same image")
    if len(index["split"].unique()) > 1:
        leaks = [(a, b) for a, b in exact + near if a[1] != b[1]]
        yield measure("split_leaks", leaks, "with the same image in two splits")


def _near_pairs(sample: Sample) -> list[tuple[int, int]]:
    """Return the pairs of sample rows that are different files of nearly the same image.

    Candidates are nearest neighbours in latent space, and are confirmed by their pixels, because
    a copy's latent can be further away than that of a merely similar image.
    """
    flat = sample.pixels.reshape(len(sample), -1).astype(np.float32)
    contrast = sample.pixels.reshape(len(sample), -1, 3).astype(np.float32).std(1).mean(1)
    pairs = set()
    for others in sample.neighbours.T[:5]:
        distance = np.sqrt(np.square(flat - flat[others]).mean(1))
        same = distance <= _NEAR_DUPLICATE_DISTANCE * np.minimum(contrast, contrast[others])
        for row in np.flatnonzero(same & (sample.images != sample.images[others])).tolist():
            pairs.add((min(row, int(others[row])), max(row, int(others[row]))))
    return sorted(pairs)


def classes(index: pa.Table) -> Iterator[Measure]:
    """Measure class imbalance, and find classes that are missing from a split."""
    labelled = index.select(["split", "label"]).drop_null()
    if len(sizes := tally(labelled["label"])) < 2:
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


def outliers(sample: Sample) -> Iterator[Measure]:
    """Find rows that are unusually far from their nearest neighbours."""
    if len(sample) < _MIN_ROWS:
        return
    offsets = centred(sample.vectors)
    nearest = sample.neighbours.T[:5]
    gaps = np.mean([np.linalg.norm(offsets - offsets[rows], axis=1) for rows in nearest], 0)
    median = np.median(gaps)
    limit = max(median + 9 * np.median(np.abs(gaps - median)), 3 * median) if median else np.inf
    rows = [row for row in np.argsort(-gaps) if gaps[row] > limit]
    flags = [
        Flag(ids=(sample.ids[row],), note=f"{gaps[row] / median:.1f} times the median distance")
        for row in rows
    ]
    yield Measure("outliers", len(rows), f"{counted(len(rows), 'image')} unlike any other.", flags)


def label_conflicts(sample: Sample) -> Iterator[Measure]:
    """Find labels that fewer than two of a row's ten nearest neighbours share.

    Yield nothing unless neighbours usually agree on their labels.
    """
    labels, nearby = sample.labels, sample.labels[sample.neighbours]
    common = (labels >= 0) & (np.bincount(labels + 1)[labels + 1] >= NEIGHBOURS)
    judged = common & ((nearby >= 0).sum(1) > NEIGHBOURS / 2)
    agreeing = (nearby == labels[:, None]).sum(1)
    if len(set(labels[judged])) < 2 or np.median(agreeing[judged]) <= NEIGHBOURS * 0.6:
        return
    flags = []
    for row in sorted(np.flatnonzero(judged & (agreeing < 2)), key=agreeing.__getitem__):
        votes = np.bincount(nearby[row][nearby[row] >= 0])
        label, majority = sample.names[labels[row]], sample.names[votes.argmax()]
        note = f"labelled {label}; {votes.max()} of 10 neighbours are {majority}"
        flags.append(Flag(ids=(sample.ids[row],), note=note))
    summary = f"{counted(len(flags), 'label')} contradicted by the nearest neighbours."
    yield Measure("label_conflicts", len(flags), summary, flags)
