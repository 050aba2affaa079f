"""Choose and make what only the report's page shows: the map's points and the thumbnails."""

from collections.abc import Iterable
from itertools import chain, islice, zip_longest

import numpy as np
import pyarrow as pa

from latentry.dataset.index import IndexedRows
from latentry.dataset.vectors import read_vectors
from latentry.pipeline.encoder_checkpoint.commit import LOSS_CURVE, RECONSTRUCTIONS
from latentry.pipeline.preprocessed_tensors.previews import MAPPED_ROWS
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.report import Flag, Pictures, Point, Report
from latentry.support.arrow_ops import having, positions_in, take_rows
from latentry.validation.neighbours import nearest_neighbours
from latentry.validation.report import latent_map
from latentry.validation.report.page import GROUP_SHOWN, THUMBNAIL_BYTES
from latentry.validation.sample import Sample, directions, shared_equally

_POINTS = MAPPED_ROWS
_FLAGGED_POINTS = 400
_FLAGGED_THUMBNAILS = 3000
_REJECTED_THUMBNAILS = 48


def report_pictures(
    report: Report,
    rows: IndexedRows,
    sample: Sample | None,
    images: SetImages,
    training: dict[str, str],
) -> Pictures:
    flagged = _flagged_ids(report, rows)
    points = _points(rows, sample, flagged[:_FLAGGED_POINTS]) if sample and len(sample) > 2 else []
    thumbnails = {}
    if report.settings.thumbnails:
        wanted = [*flagged[:_FLAGGED_POINTS], *(point.id for point in points), *flagged]
        rejected = [note.id for note in report.rejected[:_REJECTED_THUMBNAILS]]
        shown = having(rows.table.select(["id", "image"]), "id", wanted)
        made = images.rejected_thumbnails(rejected) | images.thumbnails(shown)
        room = THUMBNAIL_BYTES
        for id_ in dict.fromkeys([*rejected, *wanted]):
            if id_ in made and (room := room - len(ascii(id_)) - len(made[id_])) > 0:
                thumbnails[id_] = made[id_]
    key = rows.release.metadata.lineage.key
    pictured = set(key.checkpoint.training.pictured if key and key.checkpoint.training else ())
    present = having(rows.table.select(["image"]), "image", pictured)["image"].unique()
    may_show = report.settings.thumbnails and 0 < len(pictured) == len(present)
    return Pictures(
        thumbnails=thumbnails,
        points=points,
        map=latent_map.still(points) if points else None,
        loss_curve=training.get(LOSS_CURVE),
        reconstructions=training.get(RECONSTRUCTIONS) if may_show else None,
    )


def _flagged_ids(report: Report, rows: IndexedRows) -> list[str]:
    """Return the rows that the first pages of the lists show, taking from each list in turn."""

    def ids(flags: tuple[Flag, ...]) -> Iterable[str]:
        return (id_ for flag in flags for id_ in flag.ids[: GROUP_SHOWN if flag.drop else None])

    turns = zip_longest(
        *(islice(ids(flags), _FLAGGED_THUMBNAILS) for flags in report.lists.values())
    )
    listed = pa.array(dict.fromkeys(filter(None, chain(*turns))), pa.string())
    is_row = positions_in(listed, rows.table["id"]) >= 0
    return list(listed.filter(is_row)[:_FLAGGED_THUMBNAILS].to_pylist())


def _points(rows: IndexedRows, sample: Sample, flagged: list[str]) -> list[Point]:
    """Lay out a part of the sample, together with the flagged rows."""
    splits = [np.flatnonzero(sample.splits == split) for split in dict.fromkeys(sample.splits)]
    chosen = shared_equally(splits, _POINTS - (len(flagged) if len(sample) > _POINTS else 0))
    numbers, vectors = sample.rows[chosen], sample.vectors[chosen]
    others = np.setdiff1d(positions_in(pa.array(flagged, pa.string()), rows.table["id"]), numbers)
    blocks = read_vectors(rows, others)
    numbers, vectors = np.concatenate([numbers, others]), np.concatenate([vectors, *blocks])
    is_finite = np.isfinite(vectors).all(1)
    unit = directions(vectors[is_finite])
    fields = take_rows(rows.table.select(["id", "split", "label"]), numbers[is_finite]).to_pylist()
    places, neighbours = latent_map.layout(unit).round(4).tolist(), nearest_neighbours(unit)
    return [
        Point(**row, x=x, y=y, neighbours=nearest[nearest >= 0].tolist())
        for row, (x, y), nearest in zip(fields, places, neighbours, strict=True)
    ]
