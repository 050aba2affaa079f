"""Choose the neighbours that may be altered copies, and compare them, once for each pair."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from latentry.images.decode import Pixels
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.support.arrow_ops import positions_in, take_rows, texts_at, to_numpy
from latentry.support.progress import bar
from latentry.support.threads import chunked, thread_map
from latentry.tfrecord.spans import Ints
from latentry.validation import altered_copies
from latentry.validation.altered_copies import (
    MIN_SIDE,
    READ_SIDE,
    Prepared,
    Relation,
    sketch_likeness,
)
from latentry.validation.copies import Mask
from latentry.validation.graph import components

MAX_PAIRS = 100_000  # in one run, the likeliest first

# A pair's distance as a share of that to the tenth neighbour. Above the first, the sketches
# decide. Above the second, it is left out if there are more pairs than the limit.
_CLOSE, _FAR = 0.5, 0.95
# In a small set, even unrelated images are neighbours, and need more alike sketches.
_UNRELATED, _UNRELATED_LIKENESS = 1.5, 0.9
_MIN_LIKENESS = 0.8
_ALWAYS = 100  # this many of the closest pairs cost too little to be left out
_BLOCK = 256


def find_relations(
    nodes: NDArray[Any],
    chosen: Ints,
    table: pa.Table,
    images: SetImages,
    sketches: Callable[[Ints], Pixels],
) -> NDArray[np.uint8]:
    """Return the `Relation` of each chosen node to each of its neighbours.

    `table` has the `id` and the `image` of every node.
    """
    neighbours, reach = nodes["neighbours"][chosen], nodes["distances"][:, -1]
    ratios = nodes["distances"][chosen] / np.maximum(reach[chosen, None], reach[neighbours]).clip(
        1e-9
    )
    is_known = (neighbours[:, :, None] == nodes["copies"][chosen][:, None]).any(2)
    is_open = (neighbours >= 0) & ~is_known & ((ratios < _FAR) | (neighbours.size <= MAX_PAIRS))
    places, ranks = np.nonzero(is_open)
    ends = np.sort([chosen[places], neighbours[places, ranks]], axis=0).astype(np.int64)
    _, first, pair_of = np.unique(ends[0] * len(nodes) + ends[1], True, True)
    ends, ratios = ends[:, first], ratios[is_open][first]

    closest = np.argsort(ratios, kind="stable")[:MAX_PAIRS]
    found = np.full(len(first), Relation.UNKNOWN, np.uint8)
    found[closest] = Relation.NONE
    is_far = nodes["distances"][chosen][is_open][first][closest] > _UNRELATED
    is_likely = ((ratios[closest] < _CLOSE) | (np.arange(len(closest)) < _ALWAYS)) & ~is_far
    if len(doubtful := closest[~is_likely]):
        pairs = sketches(ends[:, doubtful].ravel()).reshape(2, len(doubtful), -1)
        blocks = np.array_split(pairs, len(doubtful) // 1024 + 1, axis=1)
        likeness = np.concatenate(list(thread_map(lambda block: sketch_likeness(*block), blocks)))
        is_likely[~is_likely] = likeness > np.where(
            is_far[~is_likely], _UNRELATED_LIKENESS, _MIN_LIKENESS
        )
    likely = np.sort(closest[is_likely])
    found[likely] = _compare(ends[:, likely], table, images)
    relations = np.zeros(neighbours.shape, np.uint8)
    relations[places, ranks] = found[pair_of]
    return relations


def confirm_copies(pairs: Ints, table: pa.Table, images: SetImages) -> Mask:
    """Return which pairs that look the same at 32 pixels also do so whole, and in detail."""

    def grey(pixels: Pixels) -> Image.Image | None:
        return Image.fromarray(pixels).convert("L") if max(pixels.shape) > MIN_SIDE else None

    def is_same(both: list[Image.Image | None]) -> bool:
        return altered_copies.has_same_detail(both[0], both[1]) if both[0] and both[1] else True

    if not pairs.size:
        return np.zeros(0, bool)
    used, pairs = np.unique_inverse(pairs)
    rows = images.rows(texts_at(table["id"], used))
    distinct, pair_of = np.unique(np.sort(pairs, axis=0), axis=1, return_inverse=True)
    confirmed: list[bool] = []
    for block in map(np.array, chunked(distinct.T, _BLOCK)):
        needed = np.unique(block)
        read = images.whole(rows.take(needed), READ_SIDE, grey)
        by_node = dict(zip(needed, read, strict=True))
        confirmed += thread_map(is_same, ([by_node[end] for end in pair] for pair in block))
    return np.array(confirmed, bool)[pair_of.ravel()]


def _compare(pairs: Ints, table: pa.Table, images: SetImages) -> NDArray[np.uint8]:
    if not pairs.size:
        return np.zeros(0, np.uint8)
    used, pairs = np.unique_inverse(pairs)
    table, cache = take_rows(table, used), images.relations(altered_copies.REVISION)
    digests = np.array(table["image"].to_pylist())
    is_swapped = digests[pairs[0]] > digests[pairs[1]]  # so that a pair has one verdict
    pairs = np.where(is_swapped, pairs[::-1], pairs)
    keys, known = np.char.add(*digests[pairs]), cache.read()
    earlier = np.append(to_numpy(known["relation"]), np.uint8(Relation.UNKNOWN))
    found = earlier[positions_in(pa.array(keys.tolist()), known["image"])]
    missing = np.flatnonzero(found == Relation.UNKNOWN)
    # Pairs that share images are taken together, so that few are decoded twice.
    missing = missing[np.argsort(components(pairs, len(used))[pairs[0, missing]], kind="stable")]
    if not len(missing):
        return np.asarray(found)
    rows, compared = images.rows(table["id"]), list[int]()
    with bar("Comparing copies", len(missing) if len(missing) > _BLOCK else 0) as advance:
        for block in map(np.array, chunked(missing, _BLOCK)):
            groups = components(pairs[:, found == Relation.COPY], len(used))
            found[block] = Relation.NONE
            apart = block[groups[pairs[0, block]] != groups[pairs[1, block]]]
            needed = np.unique(pairs[:, apart])
            whole = images.whole(rows.take(needed), READ_SIDE, _prepare)
            prepared = dict(zip(needed, whole, strict=True))
            both = ([prepared[end] for end in pair] for pair in pairs[:, apart].T)
            found[apart] = list(thread_map(_relation, both))
            compared += apart.tolist()
            advance(len(block))
    cache.add(dict(zip(keys[compared].tolist(), found[compared].tolist(), strict=True)))
    return np.asarray(found)


def _prepare(pixels: Pixels) -> Prepared | None:
    return altered_copies.prepare(pixels) if min(pixels.shape[:2]) >= MIN_SIDE else None


def _relation(pair: list[Prepared | None]) -> Relation:
    return altered_copies.relation(pair[0], pair[1]) if pair[0] and pair[1] else Relation.NONE
