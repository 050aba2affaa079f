"""Build a candidate's neighbour graph, reusing the last one for unchanged images."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from latentry.dataset.index import IndexedRows
from latentry.dataset.vectors import Vectors, read_vectors
from latentry.errors import DamagedError
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.store.documents import parse_table, table_bytes
from latentry.store.fs import Location
from latentry.store.layout import Store
from latentry.support.arrow_ops import positions_in
from latentry.support.progress import bar
from latentry.tfrecord.spans import Ints
from latentry.validation.copies import find_copies, sketches
from latentry.validation.graph import NODE, Graph, components
from latentry.validation.neighbours import (
    NEIGHBOURS,
    is_exact_search,
    nearest_among,
    update_neighbours,
)
from latentry.validation.sample import Sample

_MAX_WIDTH = 512
_CROWD_ROUNDS = 3  # each can join ten times as many copies
_MAX_CENTRE_SHIFT = 0.05  # as a share of the latents' typical distance from their mean


class _Cached(NamedTuple):
    images: pa.ChunkedArray
    nodes: NDArray[Any]
    centre: NDArray[Any]


def build_graph(
    store: Store, rows: IndexedRows, audited: Ints, sample: Sample, images: SetImages
) -> Graph:
    """Find the neighbours and copies of the `audited` rows, whose latents must be finite."""
    metadata = rows.release.metadata
    file = store.cache / "neighbours" / f"{metadata.name}-{metadata.fingerprint.key}.parquet"
    all_digests = rows.table["image"].take(audited)
    digests = pc.unique(all_digests)
    row_of = audited[positions_in(digests, all_digests)]
    node_of = np.full(len(rows.table), -1)
    node_of[audited] = positions_in(all_digests, digests)

    cached = _load(file, sample.vectors.shape[1])
    old_node = positions_in(digests, cached.images)
    centre = _choose_centre(sample.vectors, cached.centre)
    nodes = np.zeros(len(digests), NODE)
    nodes[old_node >= 0] = cached.nodes[old_node[old_node >= 0]]
    renumbered = np.full(len(cached.nodes) + 1, -1, np.int32)  # the last entry maps -1 to itself
    del all_digests, cached

    def read_pixels(chosen: Ints) -> Any:
        return images.small(rows.table["id"].take(row_of[chosen]))

    if len(unseen := np.flatnonzero(old_node < 0)):
        for places, pixels in images.small_blocks(rows.table["id"].take(row_of[unseen])):
            nodes["sketch"][unseen[places]] = sketches(pixels)

    pa.default_memory_pool().release_unused()  # or the tables above would add to the peak
    directions, lengths = _directions(rows, row_of, centre)
    # Another length means another centre, or a latent that was encoded again after a fault.
    new = (old_node < 0) | (nodes["length"] != lengths)
    nodes["length"] = lengths
    renumbered[old_node[~new]] = np.flatnonzero(~new)
    for field in ("neighbours", "copies"):
        nodes[field] = renumbered[np.where(new[:, None], -1, nodes[field])]
    queried = nodes["neighbours"].min(1) < 0  # new, or a neighbour is gone
    known = nodes["distances"][~queried], nodes["neighbours"][~queried].astype(np.int64)
    nodes["distances"], nodes["neighbours"] = update_neighbours(directions, queried, new, known)
    del known

    def copies_among(chosen: Ints, neighbours: Ints) -> Ints:
        return np.where(
            find_copies(chosen, neighbours, nodes["sketch"], read_pixels), neighbours, -1
        )

    chosen = np.flatnonzero(queried)
    nodes["copies"][chosen] = copies_among(chosen, nodes["neighbours"][chosen])
    copies = _past_crowds(_pairs(np.arange(len(nodes)), nodes["copies"]), directions, copies_among)
    del directions
    if len(chosen):
        _save(file, digests, nodes, centre)
    return Graph(nodes, node_of, copies, len(chosen))


def _past_crowds(pairs: Ints, directions: Any, copies_among: Callable[[Ints, Ints], Ints]) -> Ints:
    """Add the copies that a large group hides, by being all of its own members' neighbours.

    One node of each such group searches again, among one node of every group.
    """
    for _ in range(_CROWD_ROUNDS):
        groups = components(pairs, len(directions))
        _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
        if not len(crowds := np.sort(firsts[sizes > NEIGHBOURS / 2])):
            break
        neighbours = nearest_among(directions, crowds, np.isin(np.arange(len(groups)), firsts))
        if not (found := _pairs(crowds, copies_among(crowds, neighbours))).size:
            break
        pairs = np.concatenate([pairs, found], axis=1)
    return pairs


def _pairs(nodes: Ints, copies: Ints) -> Ints:
    places, ranks = np.nonzero(copies >= 0)
    return np.stack([nodes[places], copies[places, ranks]])


def _choose_centre(sample: Vectors, cached: NDArray[Any]) -> NDArray[Any]:
    """Return the sample's mean, or the cached one if it is close enough to keep its graph."""
    mean = sample.mean(0, np.float64)
    spread = np.linalg.norm(sample - mean, axis=1).mean()
    return cached if np.linalg.norm(cached - mean) <= _MAX_CENTRE_SHIFT * spread else mean


def _directions(rows: IndexedRows, chosen: Ints, centre: NDArray[Any]) -> tuple[Any, Vectors]:
    """Return the rows' centred latents as float16 unit vectors, and their lengths.

    In a large set, wide ones are projected at random, which changes distances by a few percent.
    """
    projection = None
    if len(centre) > _MAX_WIDTH and not is_exact_search(len(chosen), len(chosen)):
        gaussian = np.random.default_rng(0).standard_normal((len(centre), _MAX_WIDTH))
        projection = np.linalg.qr(gaussian)[0] * np.sqrt(len(centre) / _MAX_WIDTH)
    width = len(centre) if projection is None else _MAX_WIDTH
    directions, lengths = np.empty((len(chosen), width), np.float16), np.empty(len(chosen), "f4")
    done = 0
    with bar("Auditing", len(chosen)) as advance, np.errstate(all="ignore"):
        for block in read_vectors(rows, chosen):
            offsets = np.nan_to_num(block, copy=False) - centre  # float64, so squares are safe
            norms = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
            offsets /= norms.clip(1e-300)[:, None]
            span = slice(done, done := done + len(block))
            directions[span] = offsets if projection is None else offsets @ projection
            lengths[span] = norms.clip(max=np.finfo(np.float32).max)
            advance(len(block))
    return directions, lengths


def _load(file: Location, width: int) -> _Cached:
    with suppress(FileNotFoundError, DamagedError):
        table = parse_table("cache", file.read(), file)
        centre = np.array(json.loads(table.schema.metadata[b"centre"]))
        records = table["node"].combine_chunks()
        if len(centre) == width and records.type.byte_width == NODE.itemsize:
            return _Cached(table["image"], np.frombuffer(records.buffers()[1], NODE), centre)
    return _Cached(pa.chunked_array([], pa.string()), np.zeros(0, NODE), np.full(width, np.inf))


def _save(file: Location, digests: pa.Array, nodes: NDArray[Any], centre: NDArray[Any]) -> None:
    buffers = [None, pa.py_buffer(nodes.view(np.uint8))]
    records = pa.Array.from_buffers(pa.binary(NODE.itemsize), len(nodes), buffers)
    table = pa.table({"image": digests, "node": records})
    file.write(table_bytes("cache", table, centre=json.dumps(centre.tolist())))
