"""Compute the findings, the comparison and the pictures in a set's validation report."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.index import IndexedRows
from latentry.errors import DamagedError
from latentry.pipeline.encoder_checkpoint.commit import LOSS_CURVE, RECONSTRUCTIONS
from latentry.pipeline.release.changes import row_changes
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.manifests import ImageChanges
from latentry.schemas.project import ValidationSpec
from latentry.schemas.report import Comparison, Finding, Pictures, Report
from latentry.store.releases import Release
from latentry.tfrecord.shards import block_rows
from latentry.validation import findings, quality
from latentry.validation.readback import ReadBack, channels_last, summary_vectors
from latentry.validation.report.latent_map import draw_map
from latentry.validation.report.page import FLAGS_SHOWN, REJECTED_SHOWN
from latentry.validation.sample import Sample

_EXAMPLES = 6
_COMPARED_ROWS = 2000


def take_sample(rows: IndexedRows, readback: ReadBack, images: SetImages) -> Sample | None:
    """Return the sampled rows with finite latents, if there are any and no shard is damaged."""
    finite = np.isfinite(readback.vectors).all(1)
    if readback.damage or not finite.any():
        return None
    table = rows.table.take(readback.sample[finite])
    names = rows.release.metadata.classes
    numbers = pc.index_in(table["label"], pa.array(names, pa.string())).fill_null(-1)
    columns = (table[name].to_pylist() for name in ("id", "split", "image"))
    ids, splits, digests = (np.array(column, object) for column in columns)
    labels, pixels = np.array(numbers.to_pylist(), np.int64), images.small(ids.tolist())
    return Sample(ids, splits, digests, labels, names, readback.vectors[finite], pixels)


def distinct_image_ids(sample: Sample | None) -> list[str]:
    """Return the first sampled id and up to four whose pixels differ from it, if any differ."""
    if not sample:
        return []
    differs = (sample.pixels != sample.pixels[0]).any((1, 2, 3))
    return [sample.ids[0], *sample.ids[differs][:4]] if differs.any() else []


def image_changes(
    previous: Release | None, rows: IndexedRows, settings: ValidationSpec
) -> tuple[ImageChanges | None, list[Finding]]:
    """Count the images that differ from the previous release's, and judge the removed ones."""
    if previous and previous.metadata.lineage.images:
        with suppress(DamagedError):  # a damaged release must not block its replacement
            ids = row_changes(IndexedRows(previous).table, rows.table)
            added, edited, removed = (ids.get(key, []) for key in ("added", "edited", "removed"))
            since = previous.metadata.version
            changes = ImageChanges(
                since=since, added=len(added), changed=len(edited), removed=len(removed)
            )
            measure = findings.removed_images(removed, previous.metadata)
            return changes, [findings.apply_thresholds(measure, settings)]
    return None, []


def collect_findings(
    rows: IndexedRows,
    readback: ReadBack,
    sample: Sample,
    storage_error: float | None,
    settings: ValidationSpec,
) -> list[Finding]:
    metadata = rows.release.metadata
    measured = metadata.splits[next(iter(readback.stats.values())).split]
    measures = [*findings.dimensions(readback.stats, measured, sample)]
    if storage_error is not None:
        measures.append(findings.storage_error(storage_error, metadata.lineage.dtype))
    measures += [
        *findings.duplicates(rows.table, sample),
        *findings.classes(rows.table),
        *findings.outliers(sample),
        *findings.label_conflicts(sample),
    ]
    return [findings.apply_thresholds(measure, settings) for measure in measures]


def compare_with(previous: Release | None, sample: Sample) -> Comparison | None:
    """Compare the sample's latents with those of the same ids in the previous release."""
    if not previous or not previous.metadata.lineage.key:
        return None
    with suppress(DamagedError):
        rows = IndexedRows(previous)
        places = pc.index_in(pa.array(sample.ids.tolist()), rows.table["id"]).fill_null(-1)
        old_rows = np.array(places.to_pylist())
        if len(new_rows := np.flatnonzero(old_rows >= 0)[:_COMPARED_ROWS]):
            leaves, axes = (
                rows.codec.leaves_for(["latent"]),
                previous.metadata.lineage.key.channel_axes,
            )
            step = block_rows(previous.metadata.size / previous.metadata.rows)
            vectors = []
            for start in range(0, len(new_rows), step):
                columns = rows.read(old_rows[new_rows[start : start + step]], leaves)
                vectors.append(
                    summary_vectors([channels_last(columns, leaf.key, axes) for leaf in leaves])
                )
            before = np.concatenate(vectors)
            return quality.compare(previous.metadata.version, sample.vectors[new_rows], before)
    return None


def report_pictures(
    report: Report, sample: Sample | None, images: SetImages, training: dict[str, str]
) -> Pictures:
    """Build the report's latent map, nearest-neighbour examples and thumbnails."""
    fields: dict[str, Any] = {"loss_curve": training.get(LOSS_CURVE)}
    if sample and len(sample) > 2:
        fields["map"], fields["legend"] = draw_map(sample)
        # The first rows are a random sample. Prefer one row per class, if there are classes.
        class_firsts = np.sort(np.unique(sample.labels, return_index=True)[1]).tolist()
        rows = list(dict.fromkeys([*class_firsts, *range(min(len(sample), _EXAMPLES))]))[:_EXAMPLES]
        examples: list[Any] = [[row, *sample.neighbours[row, :5]] for row in rows]
        fields["neighbours"] = [sample.ids[example].tolist() for example in examples]
        fields["labels"] = {
            sample.ids[row]: sample.names[sample.labels[row]]
            for example in examples
            for row in example
            if sample.labels[row] >= 0
        }
    if report.settings.thumbnails:
        shown = [id_ for ids in fields.get("neighbours", ()) for id_ in ids]
        shown += [id_ for check in report.checks for id_ in check.ids[:FLAGS_SHOWN]]
        flags = [flag for finding in report.findings for flag in finding.flags[:FLAGS_SHOWN]]
        shown += [id_ for flag in flags for id_ in flag.ids]
        rejected = [note.id for note in report.rejected[:REJECTED_SHOWN]]
        fields["thumbnails"] = images.thumbnails(shown) | images.rejected_thumbnails(rejected)
        fields["reconstructions"] = training.get(RECONSTRUCTIONS)
    return Pictures(**fields)
