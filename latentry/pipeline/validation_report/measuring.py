"""Compute the findings and the comparison in a set's validation report."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import latent_tensors
from latentry.dataset.vectors import Vectors, read_vectors
from latentry.encoders.probe import relative_errors
from latentry.errors import DamagedError
from latentry.pipeline.release.changes import image_changes
from latentry.pipeline.release.scores import Scores, score
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.comparison import overall_verdict
from latentry.schemas.manifests import ImageChanges, ImageNote
from latentry.schemas.project import FindingName, ValidationSpec
from latentry.schemas.report import Accuracy, AccuracyChange, Comparison, Flag, Quality
from latentry.store.releases import Release
from latentry.support.arrow_ops import first_positions, positions_in, take_rows
from latentry.support.messages import counted
from latentry.support.ordering import natural_order
from latentry.tfrecord.spans import Ints
from latentry.validation import findings, suspects
from latentry.validation.altered_copies import MIN_SIDE, Relation
from latentry.validation.duplicates import duplicates
from latentry.validation.findings import Measure, Skipped
from latentry.validation.graph import Graph
from latentry.validation.quality import neighbour_agreement
from latentry.validation.readback import ReadBack
from latentry.validation.sample import Sample, label_numbers, sample_rows

_COMPARED_ROWS = 2000
_ONLY_PIXELS = "a VAE's latents describe pixels, not what they show"


def take_sample(
    rows: IndexedRows, readback: ReadBack, images: SetImages, size: int
) -> Sample | None:
    """Return the sampled rows with finite latents, if there are any and no shard is damaged."""
    if readback.damage or readback.misplaced:
        return None
    chosen = sample_rows(rows.table, size)
    vectors = np.concatenate(list(read_vectors(rows, chosen)))
    if not (finite := np.isfinite(vectors).all(1)).any():
        return None
    table = take_rows(rows.table.select(["id", "split", "label", "image"]), chosen[finite])
    ids, splits = (np.array(table[name].to_pylist(), object) for name in ("id", "split"))
    pixels = images.squares(table, remember=True)
    groups, labels = images.groups(table["id"]), label_numbers(table)
    groups = None if groups is None else first_positions(groups)
    return Sample(chosen[finite], ids, splits, labels, vectors[finite], pixels, groups)


def vectors_by_output(rows: IndexedRows, sample: Sample) -> Iterator[tuple[str, Vectors]]:
    """Yield the sample's vectors for each output alone, if the set has several."""
    tensors = {tensor.key: tensor for tensor in latent_tensors(rows.release.metadata)}
    for key in natural_order(tensors) if len(tensors) > 1 else ():
        blocks = read_vectors(rows, sample.rows, [tensors[key]])
        yield key.removeprefix("latent/"), np.concatenate(list(blocks))


def audited_rows(rows: IndexedRows, readback: ReadBack, sample: Sample, limit: int | None) -> Ints:
    """Return the rows to find neighbours for: all that are finite, or else the sample."""
    if limit:
        return np.sort(sample.rows)
    not_finite = pa.array(readback.not_finite, pa.string())
    return np.flatnonzero(positions_in(rows.table["id"], not_finite) < 0)


def distinct_image_ids(sample: Sample | None) -> list[str]:
    """Return the first sampled id and up to four whose pixels differ from it, if any differ."""
    if not sample:
        return []
    differs = (sample.pixels != sample.pixels[0]).any((1, 2, 3))
    return [sample.ids[0], *sample.ids[differs][:4]] if differs.any() else []


def count_changes(
    previous: Release | None, rows: IndexedRows
) -> tuple[ImageChanges | None, Measure | Skipped]:
    """Count the images that differ from the previous release's, and measure the removed ones."""
    if not (previous and previous.metadata.lineage.images):
        return None, Skipped("removed_images", "there is no earlier release of images")
    try:
        ids = image_changes(previous, rows.release)
    except DamagedError:  # a damaged release must not block its replacement
        return None, Skipped("removed_images", f"{previous.metadata.ref} is damaged")
    counts = {"added": 0, "removed": 0} | {kind: len(found) for kind, found in ids.items()}
    changed = counts.pop("edited", 0)
    changes = ImageChanges(since=previous.metadata.version, changed=changed, **counts)
    return changes, findings.removed_images(ids.get("removed", []), previous.metadata)


def measure_latents(
    rows: IndexedRows,
    readback: ReadBack,
    sample: Sample,
    graph: Graph,
    images: SetImages,
    quality: Quality | None,
    storage_error: float | None,
) -> Iterator[Measure | Skipped]:
    metadata, index = rows.release.metadata, rows.table
    measured = metadata.splits[next(iter(readback.stats.values())).split]
    yield from findings.dimensions(readback.stats, measured, sample)
    is_vae = metadata.lineage.key and metadata.lineage.key.checkpoint.vae
    yield (
        Skipped("gain_over_pixels", _ONLY_PIXELS) if is_vae else findings.gain_over_pixels(quality)
    )
    if storage_error is None:
        yield Skipped("storage_error", "this run encoded nothing")
    else:
        yield findings.storage_error(storage_error, metadata.lineage.dtype)
    yield from duplicates(index, graph, images.copies)
    is_kept = images.decided(index["id"], "keep")
    yield findings.group_leaks(index, images.groups(index["id"]))
    yield suspects.same_scene(index, graph, is_kept)
    yield from findings.classes(index)
    if is_vae:
        names: tuple[FindingName, ...] = "outliers", "label_conflicts", "unlabelled"
        yield from (Skipped(name, _ONLY_PIXELS) for name in names)
    else:
        is_decided = images.decided(index["id"], "keep", "relabel")
        yield suspects.outliers(index, graph, is_decided)
        yield from suspects.suggested_labels(index, graph, is_decided)


def limits(graph: Graph, rows: int) -> Iterator[str]:
    """Say what the audit did not look for."""
    yield (
        "copies that are rotated, cropped to under a quarter, far apart as latents, or altered "
        f"and under {MIN_SIDE} pixels."
    )
    if count := graph.related(Relation.UNKNOWN).shape[1]:
        yield f"altered copies among {counted(count, 'less likely neighbour')}, beyond the limit."
    if graph.predictions and (count := graph.predictions.left_out):
        yield f"the labels of {counted(count, 'less doubtful image')}, beyond the limit."
    if len(graph.rows) < rows:
        yield f"the copies and labels of {counted(rows - len(graph.rows), 'unaudited row')}."


def judge(results: list[Measure | Skipped], settings: ValidationSpec) -> dict[str, Any]:
    """Return the report's `findings`, and in `skipped` the reason for each one that it lacks."""
    measures = [result for result in results if isinstance(result, Measure)]
    reasons = dict.fromkeys(get_args(FindingName), "no latent could be read back")
    reasons |= {result.name: result.reason for result in results if isinstance(result, Skipped)}
    for measure in measures:
        del reasons[measure.name]
    return {
        "findings": [findings.apply_thresholds(measure, settings) for measure in measures],
        "skipped": {name: f"Skipped, because {reason}." for name, reason in reasons.items()},
    }


def by_reason(notes: Sequence[ImageNote], images: SetImages) -> list[Flag]:
    """Group the warnings about the images that the user has not kept."""
    ids: dict[str, list[str]] = {}
    is_kept = images.decided(pa.array([note.id for note in notes], pa.string()), "keep")
    for note in compress(notes, ~is_kept):
        ids.setdefault(note.reason, []).append(note.id)
    return [Flag(ids=sorted(ids[reason]), note=reason) for reason in sorted(ids)]


def compare_with(previous: Release | None, draft: Release, sample: Sample) -> Comparison | None:
    """Compare the sample's latents with those of the same ids in the previous release.

    Drift needs vectors of equal width. Neighbours can be compared at any widths.
    """
    if not previous or not previous.metadata.lineage.key:
        return None
    with suppress(DamagedError):
        rows = IndexedRows(previous)
        old_rows = positions_in(pa.array(sample.ids.tolist()), rows.columns(["id"])["id"])
        if len(shared := np.flatnonzero(old_rows >= 0)[:_COMPARED_ROWS]):
            blocks = read_vectors(rows, old_rows[shared])
            now, before = sample.vectors[shared], np.concatenate(list(blocks))
            drift = None
            if now.shape == before.shape:
                drift = float(relative_errors(now, before).clip(max=1e6).mean())
            return Comparison(
                version=previous.metadata.version,
                rows=len(shared),
                drift=drift,
                neighbours_kept=neighbour_agreement(now, before),
                accuracy=_accuracy_change(score(previous, draft)),
            )
    return None


def _accuracy_change(scores: Scores | str | None) -> AccuracyChange | None:
    if not (isinstance(scores, Scores) and scores.gain):
        return None
    old, new = (
        Accuracy(**{name: each.value for name, each in side.accuracy.items()})
        for side in (scores.old, scores.new)
    )
    verdict = overall_verdict(scores.gain)
    return AccuracyChange(old=old, new=new, test_rows=scores.test_rows, verdict=verdict)
