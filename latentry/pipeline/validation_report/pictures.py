"""Choose and make what only the report's page shows: the map's points and the thumbnails."""

from collections.abc import Iterable
from itertools import chain, compress, islice, starmap, zip_longest

import numpy as np
import pyarrow as pa

from latentry.dataset.index import IndexedRows
from latentry.dataset.vectors import read_vectors
from latentry.images.previews import MAPPED_ROWS
from latentry.pipeline.encoder_checkpoint.commit import LOSS_CURVE, RECONSTRUCTIONS
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.release import Lineage
from latentry.schemas.report import GROUPED, Flag, Pictures, Point, Report, Shown
from latentry.support.arrow_ops import having, positions_in, take_rows, texts_at
from latentry.validation.graph import Graph
from latentry.validation.neighbours import nearest_neighbours
from latentry.validation.report import latent_map
from latentry.validation.report.page import GROUP_SHOWN, THUMBNAIL_BYTES
from latentry.validation.sample import Sample, directions, shared_equally

_POINTS = MAPPED_ROWS
_FLAGGED_POINTS = 400
_FLAGGED_THUMBNAILS = 3000
_WHOLE_PICTURES = 400
_WHOLE_SIDE = 256
_NEIGHBOURS = 6
_DESCRIBED = 15_000
_REJECTED_THUMBNAILS = 48


def report_pictures(
    report: Report,
    rows: IndexedRows,
    sample: Sample | None,
    graph: Graph | None,
    images: SetImages,
    training: dict[str, str],
) -> Pictures:
    listed = _listed_ids(report)
    is_row = positions_in(pa.array(listed, pa.string()), rows.table["id"]) >= 0
    flagged = list(compress(listed, is_row))[:_FLAGGED_THUMBNAILS]
    points = _points(rows, sample, flagged[:_FLAGGED_POINTS]) if sample and len(sample) > 2 else []
    neighbours = _neighbours(flagged[:_WHOLE_PICTURES], rows, graph) if graph else {}
    nearby = list(chain(*neighbours.values()))
    described = {row.pop("id"): row for row in images.described({*listed, *nearby})}
    thumbnails = {}
    if report.settings.thumbnails:
        wanted = [*neighbours, *(point.id for point in points), *flagged, *nearby]
        rejected = [note.id for note in report.rejected[:_REJECTED_THUMBNAILS]]
        made = images.pictures(list(neighbours), _WHOLE_SIDE, remember=True)
        shown = having(rows.table.select(["id", "image"]), "id", set(wanted) - made.keys())
        made |= images.rejected_thumbnails(rejected) | images.thumbnails(shown)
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
        images={
            id_: Shown(**described[id_], neighbours=neighbours.get(id_, ()))
            for id_ in (*listed, *nearby)
            if id_ in described
        },
        folder=_shareable(images.folder, rows.release.metadata.lineage),
        decisions=images.decisions,
        points=points,
        map=latent_map.still(points) if points else None,
        loss_curve=training.get(LOSS_CURVE),
        reconstructions=training.get(RECONSTRUCTIONS) if may_show else None,
    )


def _listed_ids(report: Report) -> list[str]:
    """Return the ids that the first pages of the lists show, taking from each list in turn."""

    def ids(name: str, flags: tuple[Flag, ...]) -> Iterable[str]:
        first = GROUP_SHOWN if name in GROUPED else None
        yield from (id_ for flag in flags for id_ in flag.ids[:first])
        yield from (id_ for flag in flags if first for id_ in flag.ids[first:])

    turns = chain.from_iterable(zip_longest(*starmap(ids, report.lists.items())))
    return list(dict.fromkeys(islice(filter(None, turns), _DESCRIBED)))


def _neighbours(ids: list[str], rows: IndexedRows, graph: Graph) -> dict[str, list[str]]:
    nodes = graph.node_of[positions_in(pa.array(ids, pa.string()), rows.table["id"])]
    nearest = np.where(nodes[:, None] < 0, -1, graph.nodes["neighbours"][nodes, :_NEIGHBOURS])
    names = iter(texts_at(rows.table["id"], np.append(graph.row_of, -1)[nearest].ravel()))
    return {id_: list(filter(None, islice(names, _NEIGHBOURS))) for id_ in ids}


def _shareable(folder: str, lineage: Lineage) -> str:
    """Keep only the source's own name, as the lineage does, since a report is shared."""
    name = f"{lineage.images.source.get('path')}/" if lineage.images else ""
    return name if folder.endswith(f"/{name}") else ""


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
