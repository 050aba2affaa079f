"""Measure how far sets of images are from a reference, reading each release once."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

from latentry.comparison.copies import Halves, originals, projected
from latentry.comparison.distances import (
    NEIGHBOURHOOD,
    Moments,
    frechet_distance,
    kernel_distance,
    precision_and_recall,
)
from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import float_tensor
from latentry.dataset.vectors import Vectors, pooling_width, read_vectors
from latentry.errors import DataError
from latentry.schemas.comparison import Distances, Pairs, SetComparison
from latentry.schemas.report import wilson_interval
from latentry.support.arrow_ops import positions_in, texts_at
from latentry.support.messages import counted, some
from latentry.support.progress import bar
from latentry.tfrecord.spans import Ints

SAMPLE_ROWS = 10_000  # for the figures that compare every pair of rows

_ROWS_PER_VALUE = 10  # with fewer, the Fréchet distance is mostly its own bias
_CENTRE_ROWS = 1000
_FEW_ROWS = 100
_COPIED_SHARE = 0.1  # beyond it, the figures say more of the copies than of the other rows
# A figure is clearly worse than that of the reference's own halves beyond these margins.
_SHARE_MARGIN = 0.1
_FRECHET_FACTOR = 3


class _Set(NamedTuple):
    source: IndexedRows
    moments: Moments
    sample: Vectors
    projections: Halves


class _Baseline(NamedTuple):
    """What one half of the reference's sample scores against the other."""

    rows: int  # of a half
    frechet_distance: float
    precision: float  # and recall, which is the same figure the other way round


def compare_images(sources: Mapping[str, IndexedRows], column: str) -> SetComparison:
    """Compare each named release with the first. Their latents in `column` must be comparable."""
    sizes = {name: source.release.metadata.rows for name, source in sources.items()}
    if few := [name for name, rows in sizes.items() if rows <= NEIGHBOURHOOD]:
        raise DataError(f"{few[0]} has too few rows to compare: only {sizes[few[0]]}.")
    first, *others = sources
    centre = sampled_vectors(sources[first], column, _CENTRE_ROWS).mean(0)
    reference = _read(sources[first], column, centre)
    baseline = _baseline(reference.sample, centre)
    distances = [
        _distances(name, _read(sources[name], column, centre), reference, baseline)
        for name in others
    ]
    method = (
        f"Measured against {first} ({counted(sizes[first], 'row')}), on {column} as "
        f"{counted(len(centre), 'value')}."
    )
    if baseline:
        method += f" Its own halves have a precision and recall of {baseline.precision:.0%}."
    if max(sizes.values()) > SAMPLE_ROWS:
        method += f" The kernel distance, precision and recall are on {SAMPLE_ROWS:,} rows a set."
    return SetComparison(
        releases=list(sources),
        verdict=_verdict(first, distances),
        method=method,
        warnings=list(_warnings(list(sizes.values()), len(centre), distances)),
        distances=distances,
    )


def sampled_vectors(source: IndexedRows, column: str, size: int) -> Vectors:
    return np.concatenate(list(_vectors(source, column, _sample(source, size))))


def _sample(source: IndexedRows, size: int) -> Ints:
    return np.sort(np.random.default_rng(0).permutation(source.release.metadata.rows)[:size])


def _vectors(source: IndexedRows, column: str, rows: Ints) -> Iterator[Vectors]:
    tensor = float_tensor(metadata := source.release.metadata, column)
    for block in read_vectors(source, rows, [tensor], pooling_width(tensor)):
        if not np.isfinite(block).all():
            raise DataError(f"{metadata.ref} has NaN or infinity in {column}. Remove those rows.")
        yield block


def _read(source: IndexedRows, column: str, centre: Vectors) -> _Set:
    rows, moments, projections = source.release.metadata.rows, Moments(centre), []
    with bar(f"Reading {source.release.metadata.ref}", rows) as advance:
        for block in _vectors(source, column, np.arange(rows)):
            moments.add(block)
            projections.append(projected(block, centre))
            advance(len(block))
    sample = sampled_vectors(source, column, SAMPLE_ROWS)
    return _Set(source, moments, sample, np.concatenate(projections))


def _baseline(sample: Vectors, centre: Vectors) -> _Baseline | None:
    if (rows := len(sample) // 2) <= NEIGHBOURHOOD:
        return None
    halves = np.split(np.random.default_rng(0).permutation(sample)[: 2 * rows], 2)
    moments = Moments(centre), Moments(centre)
    for each, half in zip(moments, halves, strict=True):
        each.add(half)
    return _Baseline(rows, frechet_distance(*moments), fmean(precision_and_recall(*halves)))


def _distances(name: str, other: _Set, reference: _Set, baseline: _Baseline | None) -> Distances:
    frechet = frechet_distance(reference.moments, other.moments)
    kernel = kernel_distance(reference.sample, other.sample)
    precision, recall = precision_and_recall(reference.sample, other.sample)
    is_worse = {"kernel distance": kernel.low > 0}
    if baseline:
        # Between samples of one distribution, the Fréchet distance falls with 1 / rows.
        bias = sum(1 / each.source.release.metadata.rows for each in (other, reference))
        expected = baseline.frechet_distance * max(bias * baseline.rows / 2, 0.5)
        floor = baseline.precision - _SHARE_MARGIN
        is_worse |= {
            "Fréchet distance": frechet > _FRECHET_FACTOR * expected,
            "precision": wilson_interval(precision, len(other.sample))[1] < floor,
            "recall": wilson_interval(recall, len(other.sample))[1] < floor,
        }
    images, known = (each.source.columns(["image"])["image"] for each in (other, reference))
    identical = np.where(images.is_valid(), positions_in(images, known), -1)
    likely = np.where(identical < 0, originals(reference.projections, other.projections), -1)

    def pairs(found: Ints) -> Pairs:
        rows = np.flatnonzero(found >= 0)
        return list(zip(_ids(other.source, rows), _ids(reference.source, found[rows]), strict=True))

    return Distances(
        release=name,
        rows=other.source.release.metadata.rows,
        frechet_distance=frechet,
        kernel_distance=kernel.value,
        kernel_interval=(kernel.low, kernel.high),
        precision=precision,
        recall=recall,
        differs_in=[figure for figure in is_worse if is_worse[figure]],
        identical_images=pairs(identical),
        likely_copies=pairs(likely),
    )


def _ids(source: IndexedRows, rows: Ints) -> list[str]:
    ids = texts_at(source.columns(["id"])["id"], rows)
    return [id_ or f"row {row}" for id_, row in zip(ids, rows, strict=True)]


def _warnings(sizes: list[int], width: int, distances: list[Distances]) -> Iterator[str]:
    if min(sizes) < _FEW_ROWS:
        yield f"{min(sizes):,} rows are too few to show anything but a large difference."
    if min(sizes) < (needed := _ROWS_PER_VALUE * width):
        yield (
            f"{min(sizes):,} rows are too few for the Fréchet distance, which comes out too high "
            f"below about {needed:,}."
        )
    if min(sizes[1:]) < 0.9 * max(sizes[1:]):
        yield "The sets differ in size, which shifts every figure but the kernel distance."
    for each in distances:
        if each.copy_count and not _is_copied(each):
            yield (
                f"{each.release} has {counted(each.copy_count, 'likely copy', 'likely copies')} "
                "of the reference's images. Copies make a set look closer."
            )


def _is_copied(each: Distances) -> bool:
    return each.copy_count > _COPIED_SHARE * each.rows


def _verdict(reference: str, distances: list[Distances]) -> str:
    """Judge each set on a line of its own, and rank those that are not made of copies."""
    lines = []
    for each in distances:
        if _is_copied(each):
            copies = f"{each.copy_count:,} of its {each.rows:,} rows are identical or likely copies"
            lines.append(f"{each.release} repeats {reference}: {copies}.")
        elif each.differs_in:
            lines.append(f"{each.release} differs from {reference} in {some(each.differs_in)}.")
        else:
            lines.append(f"{each.release} cannot be told from {reference}.")
    ranked = sorted((d for d in distances if not _is_copied(d)), key=lambda d: d.kernel_distance)
    if len(ranked) > 1 and all(each.differs_in for each in ranked):
        first, *others = ranked
        is_clear = all(
            first.kernel_interval[1] < each.kernel_interval[0]
            and first.frechet_distance < each.frechet_distance
            for each in others
        )
        closest = f"{first.release} is" if is_clear else "none is clearly"
        lines.append(f"Of the sets that differ, {closest} the closest by both distances.")
    return "\n".join(lines)
