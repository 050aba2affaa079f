"""Choose the neighbours that may be altered copies, and compare them, once for each pair."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from latentry.images.decode import Pixels
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.support.arrow_ops import positions_in, texts_at, to_numpy
from latentry.support.helpers import in_helper
from latentry.support.progress import bar
from latentry.support.threads import chunked, thread_map
from latentry.tfrecord.spans import Ints
from latentry.validation import altered_copies
from latentry.validation.altered_copies import READ_SIDE, Relation, sketch_likeness
from latentry.validation.copies import Mask
from latentry.validation.graph import components

T = TypeVar("T")

MAX_PAIRS = 100_000  # in one run, the likeliest first

# A pair's distance as a share of that to the tenth neighbour. Above the first, the sketches
# decide. Above the second, it is left out if there are more pairs than the limit.
_CLOSE, _FAR = 0.5, 0.95
# In a small set, even unrelated images are neighbours, and need more alike sketches.
_UNRELATED, _UNRELATED_LIKENESS = 1.5, 0.9
_MIN_LIKENESS = 0.8
_ALWAYS = 100  # this many of the closest pairs cost too little to be left out
_MANY, _PAIRS_EACH = 500, 2
_BLOCK = 256


def find_relations(
    nodes: NDArray[Any],
    chosen: Ints,
    table: pa.Table,
    images: SetImages,
    sketches: Callable[[Ints], Pixels],
    files: Ints | None,
) -> NDArray[np.uint8]:
    """Return the `Relation` of each chosen node to each of its neighbours.

    `table` has the `id` and the `image` of every node. Regions of one of the `files` are unrelated.
    """
    neighbours, reach = nodes["neighbours"][chosen], nodes["distances"][:, -1]
    ratios = nodes["distances"][chosen] / np.maximum(reach[chosen, None], reach[neighbours]).clip(
        1e-9
    )
    is_known = (neighbours[:, :, None] == nodes["copies"][chosen][:, None]).any(2)
    is_open = (neighbours >= 0) & ~is_known & ((ratios < _FAR) | (neighbours.size <= MAX_PAIRS))
    if files is not None:
        is_open &= files[neighbours] != files[chosen, None]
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
    likely = closest[is_likely]
    likely = np.sort(_first_of_each_node(likely, ends) if len(likely) > _MANY else likely)
    found[likely] = _compare(ends[:, likely], table, images)
    relations = np.zeros(neighbours.shape, np.uint8)
    relations[places, ranks] = found[pair_of]
    return relations


def confirm_copies(pairs: Ints, table: pa.Table, images: SetImages) -> Mask:
    """Return which pairs that look the same at 32 pixels also do so whole, and in detail."""
    found = _judged(pairs, table, images, altered_copies.detail, altered_copies.relation_in_detail)
    return np.asarray(found != Relation.NONE)


def _first_of_each_node(ranked: Ints, ends: Ints) -> Ints:
    """Keep each node's best few pairs. They are enough to connect a group of copies."""
    seen, kept = Counter[int](), []
    for pair, both in zip(ranked, ends[:, ranked].T.tolist(), strict=True):
        if min(seen[node] for node in both) < _PAIRS_EACH:
            kept.append(pair)
            seen.update(both)
    return np.array(kept, np.int64)


def _compare(pairs: Ints, table: pa.Table, images: SetImages) -> NDArray[np.uint8]:
    if not pairs.size:
        return np.zeros(0, np.uint8)
    digests = np.array(texts_at(table["image"], pairs.ravel())).reshape(pairs.shape)
    pairs = np.take_along_axis(pairs, order := np.argsort(digests, axis=0), 0)  # one verdict a pair
    keys = np.char.add(*np.take_along_axis(digests, order, 0))
    known = (cache := images.relations()).read()
    earlier = np.append(to_numpy(known["relation"]), np.uint8(Relation.UNKNOWN))
    found = earlier[positions_in(pa.array(keys.tolist()), known["image"])]
    missing = np.flatnonzero(found == Relation.UNKNOWN)
    found[missing] = _judged(
        pairs[:, missing], table, images, altered_copies.prepare, altered_copies.relation
    )
    compared = missing[found[missing] != Relation.UNKNOWN]
    cache.add(dict(zip(keys[compared].tolist(), found[compared].tolist(), strict=True)))
    return np.where(found == Relation.UNKNOWN, Relation.COPY, found).astype(np.uint8)


class _Groups:
    """Union-find. SciPy's takes longer to import than a small set takes to compare."""

    def __init__(self, count: int) -> None:
        self._of = [{number} for number in range(count)]

    def connected(self, one: int, other: int) -> bool:
        return self._of[one] is self._of[other]

    def merge(self, one: int, other: int) -> None:
        smaller, larger = sorted((self._of[one], self._of[other]), key=len)
        larger |= smaller
        for number in smaller:
            self._of[number] = larger


def _judged(
    pairs: Ints,
    table: pa.Table,
    images: SetImages,
    prepare: Callable[[Pixels], T],
    judge: Callable[[T | None, T | None], Relation],
) -> NDArray[np.uint8]:
    """Compare pairs of nodes. A pair that other copies already connect stays UNKNOWN."""
    found = np.full(pairs.shape[1], Relation.UNKNOWN, np.uint8)
    if not pairs.size:
        return found
    used, pairs = np.unique_inverse(pairs)
    is_long = len(found) > _BLOCK
    rows, copies = images.rows(texts_at(table["id"], used)), _Groups(len(used))

    def judge_pair(read: dict[int, T | None], number: int) -> tuple[int, Relation]:
        both = read[pairs[0, number]], read[pairs[1, number]]
        return number, in_helper(judge, *both) if is_long else judge(*both)

    # Pairs that share images are taken together, so that few are decoded twice.
    linked = components(pairs, len(used))[pairs[0]] if is_long else np.zeros(len(found))
    order = np.lexsort((pairs.min(0), linked))
    progress = bar("Comparing copies", len(order) if is_long else 0)
    # These matrices are too small for BLAS's threads, which would only spin beside ours.
    with progress as advance, threadpool_limits(1, "blas") if is_long else nullcontext():
        for block in chunked(order, _BLOCK):
            needed = np.unique(pairs[:, [n for n in block if not copies.connected(*pairs[:, n])]])
            read = dict(
                zip(needed, images.whole(rows.take(needed), READ_SIDE, prepare), strict=True)
            )
            # Lazily, so that a pair is left out if an earlier one has just connected it.
            apart = (n for n in block if not copies.connected(*pairs[:, n]))
            for number, verdict in thread_map(partial(judge_pair, read), apart):
                found[number] = verdict
                if verdict == Relation.COPY:
                    copies.merge(*pairs[:, number])
            advance(len(block))
    return found
