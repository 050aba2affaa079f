"""Build a candidate's neighbour graph, reusing the last one for unchanged images."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from latentry.dataset.vectors import Vectors
from latentry.images.decode import Pixels
from latentry.images.previews import SKETCH
from latentry.pipeline.validation_report.graph_cache import GraphCache
from latentry.pipeline.validation_report.relations import confirm_copies, find_relations
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.pipeline.validation_report.shard_results import ShardResults
from latentry.support.arrow_ops import filter_rows, first_positions, positions_in, take_rows
from latentry.support.progress import bar
from latentry.support.threads import cores, thread_map
from latentry.tfrecord.spans import Ints
from latentry.validation.altered_copies import Relation
from latentry.validation.copies import Mask, find_copies
from latentry.validation.graph import NODE, Graph, components, related, renumber
from latentry.validation.labels import predict_labels
from latentry.validation.neighbours import (
    NEIGHBOURS,
    NO_CELL,
    Cells,
    as_float16,
    is_exact_search,
    nearest_among,
    update_neighbours,
)
from latentry.validation.sample import Sample, label_numbers

_MAX_WIDTH = 512
_MERGE_ROUNDS = 3  # each can join ten times as many copies
_MAX_CENTRE_SHIFT = 0.05  # as a share of the latents' typical distance from their mean


def build_graph(shards: ShardResults, audited: Ints, sample: Sample, images: SetImages) -> Graph:
    """Find the neighbours, copies and likeliest labels of the `audited` rows, which ascend."""
    rows = shards.rows
    table = take_rows(rows.table.select(["id", "image"]), audited)
    first = first_positions(table["image"])
    is_first = first == np.arange(len(first))
    table, node_of = filter_rows(table, is_first), np.full(len(rows.table), -1)
    node_of[audited] = (np.cumsum(is_first) - 1)[first]

    cache = GraphCache(shards.store, rows.release.metadata, sample.vectors.shape[1])
    numbers = positions_in(table["image"], cache.images)
    centre = _choose_centre(sample.vectors, cache.centre)
    directions, lengths = _directions(shards, audited[is_first], centre)
    nodes, new = _known_nodes(cache, numbers, lengths)
    cells = Cells(
        cache.centroids if centre is cache.centre else directions[:0], nodes["cell"].copy()
    )
    queried = nodes["neighbours"].min(1) < 0  # new, or a neighbour is gone
    known = nodes["distances"][~queried], nodes["neighbours"][~queried].astype(np.int64)
    nodes["distances"], neighbours = update_neighbours(directions, queried, new, known, cells)
    changed = queried | (neighbours != nodes["neighbours"]).any(1)
    nodes["neighbours"] = neighbours
    del known, neighbours

    files = images.files(table["id"])  # two regions of one file are not copies, however alike
    copies_among = _CopyFinder(images, table, files)
    chosen = np.flatnonzero(queried)
    nodes["copies"][chosen] = copies_among(chosen, nodes["neighbours"][chosen])
    pairs = _pairs(np.arange(len(nodes)), nodes["copies"])
    copies = _merge_large_clusters(pairs, directions, cells, copies_among)
    moved = np.flatnonzero(changed)
    nodes["relations"][moved] = find_relations(
        nodes, moved, table, images, copies_among.sketches, files
    )
    copies = np.concatenate([copies, related(nodes, Relation.COPY)], axis=1)
    predictions = predict_labels(directions, label_numbers(rows.table)[audited[is_first]], nodes)
    del directions, copies_among
    if len(chosen):
        changed |= cells.of_row != nodes["cell"]
        nodes["cell"] = cells.of_row
        cache.save(table["image"], nodes, numbers, changed, centre, cells.centroids)
    return Graph(nodes, node_of, copies, len(chosen), predictions)


def _known_nodes(cache: GraphCache, numbers: Ints, lengths: Vectors) -> tuple[NDArray[Any], Mask]:
    """Take the nodes out of the cache, in their new order. Also return which ones are new."""
    nodes = np.zeros(len(numbers), NODE)
    nodes[numbers >= 0] = cache.nodes[numbers[numbers >= 0]]
    # Another length means another centre, or a latent that was encoded again after a fault.
    new = (numbers < 0) | (nodes["length"] != lengths)
    renumbered = np.full(len(cache.nodes), -1)
    renumbered[numbers[~new]] = np.flatnonzero(~new)
    cache.nodes = cache.nodes[:0].copy()  # to lower the peak memory
    nodes["length"] = lengths
    for field, unknown in (("neighbours", -1), ("copies", -1), ("cell", NO_CELL)):
        nodes[field][new] = unknown
    return renumber(nodes, renumbered), new


class _CopyFinder:
    """Finds which neighbours are copies, reading each node's sketch only when it is needed."""

    def __init__(self, images: SetImages, nodes: pa.Table, files: Ints | None) -> None:
        self._images, self._nodes, self._files = images, nodes, files
        self._sketches = np.zeros((len(nodes), SKETCH * SKETCH), np.uint8)
        self._is_read = np.zeros(len(nodes), bool)

    def __call__(self, chosen: Ints, neighbours: Ints) -> Ints:
        """Return the neighbours, with -1 in place of those that are not copies."""
        if self._files is not None:
            neighbours = np.where(
                self._files[neighbours] == self._files[chosen, None], -1, neighbours
            )
        self._read(chosen, neighbours)
        is_copy = find_copies(chosen, neighbours, self._sketches, self._squares)
        pairs = _pairs(chosen, np.where(is_copy, neighbours, -1))
        is_copy[np.nonzero(is_copy)] = confirm_copies(pairs, self._nodes, self._images)
        return np.where(is_copy, neighbours, -1)

    def sketches(self, chosen: Ints) -> Pixels:
        self._read(chosen)
        return self._sketches[chosen]

    def _read(self, *wanted: Ints) -> None:
        needed = np.zeros(len(self._nodes) + 1, bool)
        for numbers in wanted:
            needed[numbers] = True
        if (needed := needed[:-1] & ~self._is_read).any():
            self._sketches[needed] = self._images.sketches(filter_rows(self._nodes, needed))
            self._is_read |= needed

    def _squares(self, chosen: Ints) -> Pixels:
        return self._images.squares(take_rows(self._nodes, chosen), remember=False)


def _merge_large_clusters(
    pairs: Ints, directions: Any, cells: Cells, copies_among: _CopyFinder
) -> Ints:
    """Merge duplicate clusters larger than k.

    One node of each such group searches again, among one node of every group.
    """
    for _ in range(_MERGE_ROUNDS):
        groups = components(pairs, len(directions))
        _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
        if not len(large := np.sort(firsts[sizes > NEIGHBOURS / 2])):
            break
        among = np.isin(np.arange(len(groups)), firsts)
        neighbours = nearest_among(directions, cells, large, among)
        if not (found := _pairs(large, copies_among(large, neighbours))).size:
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


def _directions(shards: ShardResults, chosen: Ints, centre: NDArray[Any]) -> tuple[Any, Vectors]:
    """Return the rows' centred latents as float16 unit vectors, and their lengths.

    In a large set, wide ones are projected at random, which changes distances by a few percent.
    """
    projection = None
    if len(centre) > _MAX_WIDTH and not is_exact_search(len(chosen), len(chosen)):
        gaussian = np.random.default_rng(0).standard_normal((len(centre), _MAX_WIDTH))
        projection = np.linalg.qr(gaussian)[0] * np.sqrt(len(centre) / _MAX_WIDTH)
    width = len(centre) if projection is None else _MAX_WIDTH
    directions, lengths = np.empty((len(chosen), width), np.float16), np.empty(len(chosen), "f4")

    def normalise(block: Vectors) -> tuple[Any, Any]:
        with np.errstate(all="ignore"):
            finite = block if np.isfinite(block).all() else np.nan_to_num(block)
            offsets = finite - centre  # float64, so squares are safe
            norms = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
            offsets *= 1 / norms.clip(1e-300)[:, None]
            unit = offsets if projection is None else offsets @ projection
        return as_float16(unit.astype(np.float32)), norms.clip(max=np.finfo(np.float32).max)

    done, blocks = 0, shards.vectors(chosen, len(centre))
    with bar("Auditing", len(chosen)) as advance:
        for unit, norms in thread_map(normalise, blocks, min(cores(), 4)):
            span = slice(done, done := done + len(unit))
            directions[span], lengths[span] = unit, norms
            advance(len(unit))
    return directions, lengths
