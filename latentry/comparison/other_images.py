"""Measure how far sets of images are from a reference, reading each release once."""

from collections.abc import Iterator, Mapping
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
from latentry.support.arrow_ops import positions_in, texts_at
from latentry.support.messages import counted
from latentry.support.progress import bar
from latentry.tfrecord.spans import Ints

SAMPLE_ROWS = 10_000  # for the figures that compare every pair of rows

_ROWS_PER_VALUE = 10  # with fewer, the Fréchet distance is mostly its own bias
_CENTRE_ROWS = 1000


class _Set(NamedTuple):
    source: IndexedRows
    moments: Moments
    sample: Vectors
    projections: Halves


def compare_images(sources: Mapping[str, IndexedRows], column: str) -> SetComparison:
    """Compare each named release with the first. Their latents in `column` must be comparable."""
    sizes = {name: source.release.metadata.rows for name, source in sources.items()}
    if few := [name for name, rows in sizes.items() if rows <= NEIGHBOURHOOD]:
        raise DataError(f"{few[0]} has too few rows to compare: only {sizes[few[0]]}.")
    first, *others = sources
    centre = sampled_vectors(sources[first], column, _CENTRE_ROWS).mean(0)
    reference = _read(sources[first], column, centre)
    distances = [_distances(n, _read(sources[n], column, centre), reference) for n in others]
    method = (
        f"Measured against {first} ({counted(sizes[first], 'row')}), on {column} as "
        f"{counted(len(centre), 'value')}."
    )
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


def _distances(name: str, other: _Set, reference: _Set) -> Distances:
    kernel = kernel_distance(reference.sample, other.sample)
    precision, recall = precision_and_recall(reference.sample, other.sample)
    images, known = (each.source.columns(["image"])["image"] for each in (other, reference))
    identical = np.where(images.is_valid(), positions_in(images, known), -1)
    likely = np.where(identical < 0, originals(reference.projections, other.projections), -1)

    def pairs(found: Ints) -> Pairs:
        rows = np.flatnonzero(found >= 0)
        return list(zip(_ids(other.source, rows), _ids(reference.source, found[rows]), strict=True))

    return Distances(
        release=name,
        rows=other.source.release.metadata.rows,
        frechet_distance=frechet_distance(reference.moments, other.moments),
        kernel_distance=kernel.value,
        kernel_interval=(kernel.low, kernel.high),
        precision=precision,
        recall=recall,
        identical_images=pairs(identical),
        likely_copies=pairs(likely),
    )


def _ids(source: IndexedRows, rows: Ints) -> list[str]:
    ids = texts_at(source.columns(["id"])["id"], rows)
    return [id_ or f"row {row}" for id_, row in zip(ids, rows, strict=True)]


def _warnings(sizes: list[int], width: int, distances: list[Distances]) -> Iterator[str]:
    if min(sizes) < (needed := _ROWS_PER_VALUE * width):
        yield (
            f"{min(sizes):,} rows are too few for the Fréchet distance, which comes out too high "
            f"below about {needed:,}. The kernel distance has no such bias."
        )
    if min(sizes[1:]) < 0.9 * max(sizes[1:]):
        yield "The sets differ in size, which shifts every figure but the kernel distance."
    for each in distances:
        if count := sum(map(len, each.copies.values())):
            yield (
                f"{each.release} has {counted(count, 'copy', 'copies')} of the reference's images, "
                "which make it look closer."
            )


def _verdict(reference: str, distances: list[Distances]) -> str:
    first, *others = sorted(distances, key=lambda each: each.kernel_distance)
    low, high = first.kernel_interval
    if not others:
        relation = "differs from" if low > 0 else "cannot be told from"
        return f"By the kernel distance, {first.release} {relation} {reference}."
    close = [each.release for each in others if each.kernel_interval[0] <= high]
    doubt = f", but is not clearly closer than {', '.join(close)}" if close else ""
    return f"By the kernel distance, {first.release} is the closest to {reference}{doubt}."
