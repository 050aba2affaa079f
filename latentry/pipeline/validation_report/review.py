"""The findings, accuracy and pictures of a set of latents."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.index import IndexedRows
from latentry.errors import DamagedError
from latentry.pipeline.encoder_checkpoint.commit import LOSS_CURVE, RECONSTRUCTIONS
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.features import ClassLabel
from latentry.schemas.project import ValidationSpec
from latentry.schemas.report import Comparison, Finding, Pictures, Report
from latentry.store.releases import Release
from latentry.tfrecord.shards import block_rows
from latentry.validation import findings, quality
from latentry.validation.readback import ReadBack, summary_vectors
from latentry.validation.report.latent_map import draw_map
from latentry.validation.report.page import FLAGS_SHOWN, REJECTED_SHOWN
from latentry.validation.sample import Sample

_EXAMPLES = 6
_COMPARED_ROWS = 2000


def take_sample(rows: IndexedRows, seen: ReadBack, images: SetImages) -> Sample | None:
    finite = np.isfinite(seen.vectors).all(1)
    if seen.damage or not finite.any():
        return None
    table = rows.table.take(seen.sample[finite])
    label = rows.release.metadata.record_schema.columns.get("label")
    names = label.names if isinstance(label, ClassLabel) else ()
    numbers = pc.index_in(table["label"], pa.array(names, pa.string())).fill_null(-1)
    ids, splits, digests = (
        np.array(table[name].to_pylist(), object) for name in ("id", "split", "image")
    )
    labels = np.array(numbers.to_pylist(), np.int64)
    return Sample(
        ids, splits, digests, labels, names, seen.vectors[finite], images.small(ids.tolist())
    )


def different_pictures(sample: Sample | None) -> list[str]:
    if not sample:
        return []
    differs = (sample.pixels != sample.pixels[0]).any((1, 2, 3))
    return [sample.ids[0], *sample.ids[differs][:4]] if differs.any() else []


def find(
    rows: IndexedRows,
    seen: ReadBack,
    sample: Sample,
    storage_error: float | None,
    settings: ValidationSpec,
) -> list[Finding]:
    metadata = rows.release.metadata
    measured = metadata.splits[next(iter(seen.stats.values())).split]
    measures = [
        *findings.dimensions(seen.stats, measured, sample),
        *(
            []
            if storage_error is None
            else [findings.storage_error(storage_error, metadata.lineage.dtype)]
        ),
        *findings.duplicates(rows.table, sample),
        *findings.classes(rows.table),
        *findings.outliers(sample),
        *findings.label_conflicts(sample),
    ]
    return [findings.judge(each, settings) for each in measures]


def compare_with(previous: Release | None, sample: Sample) -> Comparison | None:
    if not previous or not previous.metadata.lineage.checkpoint:
        return None
    with suppress(DamagedError):
        rows = IndexedRows(previous)
        places = pc.index_in(pa.array(sample.ids.tolist()), rows.table["id"]).fill_null(-1)
        theirs = np.array(places.to_pylist())
        if len(ours := np.flatnonzero(theirs >= 0)[:_COMPARED_ROWS]):
            leaves = rows.codec.leaves_for(["latent"])
            step = block_rows(previous.metadata.size / previous.metadata.rows)
            blocks = (
                rows.read(theirs[ours[n : n + step]], leaves) for n in range(0, len(ours), step)
            )
            before = np.concatenate(
                [summary_vectors([each[leaf.key].values for leaf in leaves]) for each in blocks]
            )
            return quality.compare(previous.metadata.version, sample.vectors[ours], before)
    return None


def illustrate(
    report: Report, sample: Sample | None, images: SetImages, training: dict[str, str]
) -> Pictures:
    fields: dict[str, Any] = {"loss_curve": training.get(LOSS_CURVE)}
    examples: list[Any] = []
    if sample and len(sample) > 2:
        fields["map"], fields["legend"] = draw_map(sample)
        # The first rows are a random draw. Take one for each class, where there are classes.
        firsts = np.sort(np.unique(sample.labels, return_index=True)[1]).tolist()
        rows = list(dict.fromkeys([*firsts, *range(min(len(sample), _EXAMPLES))]))[:_EXAMPLES]
        examples = [[row, *sample.neighbours[row, :5]] for row in rows]
        fields["neighbours"] = [sample.ids[each].tolist() for each in examples]
        fields["labels"] = {
            sample.ids[row]: sample.names[sample.labels[row]]
            for each in examples
            for row in each
            if sample.labels[row] >= 0
        }
    if report.settings.thumbnails:
        shown = [id_ for ids in fields.get("neighbours", ()) for id_ in ids]
        shown += [id_ for check in report.checks for id_ in check.ids[:FLAGS_SHOWN]]
        shown += [
            id_ for each in report.findings for flag in each.flags[:FLAGS_SHOWN] for id_ in flag.ids
        ]
        rejected = [note.id for note in report.rejected[:REJECTED_SHOWN]]
        fields["thumbnails"] = images.thumbnails(shown) | images.salvaged(rejected)
        fields["reconstructions"] = training.get(RECONSTRUCTIONS)
    return Pictures(**fields)
