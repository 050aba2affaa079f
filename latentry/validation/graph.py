"""The neighbour graph of a set's images, which the findings about single rows are read from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.tfrecord.spans import Ints
from latentry.validation.labels import Predictions
from latentry.validation.neighbours import NEIGHBOURS

# Latents are centred, because many encoders' fall in a narrow cone, and then compared by direction.
NODE = np.dtype(
    [
        ("length", "<f4"),  # of the centred latent
        ("neighbours", "<i4", NEIGHBOURS),  # nearest first, and -1 where there are too few
        ("distances", "<f4", NEIGHBOURS),  # squared, between unit vectors
        ("copies", "<i4", NEIGHBOURS),  # nodes with nearly the same pixels, or -1
        ("relations", "u1", NEIGHBOURS),  # a `Relation` to each neighbour, as an altered copy
        ("cell", "<u2"),  # see `Cells`
    ]
)


@dataclass(frozen=True)
class Graph:
    """One node for each distinct file, so that identical files do not crowd out neighbours."""

    nodes: NDArray[Any]
    node_of: Ints  # for each row of the set; -1 if it is not finite, or is outside the sample
    copies: Ints  # pairs of nodes with nearly the same pixels, in the shape (2, pairs)
    queried: int  # how many nodes this run had to find neighbours for
    predictions: Predictions | None = None  # of the labels, if there are enough

    def related(self, relation: int) -> Ints:
        return related(self.nodes, relation)

    @cached_property
    def rows(self) -> Ints:
        """The rows that have a node."""
        return np.flatnonzero(self.node_of >= 0)

    @cached_property
    def row_of(self) -> Ints:
        """The first row of each node."""
        return np.asarray(self.rows[np.unique(self.node_of[self.rows], return_index=True)[1]])


def related(nodes: NDArray[Any], relation: int) -> Ints:
    """Return the pairs of neighbours that have this relation, in the shape (2, pairs)."""
    places, ranks = np.nonzero(nodes["relations"] == relation)
    return np.stack([places, nodes["neighbours"][places, ranks]])


def renumber(nodes: NDArray[Any], numbers: Ints) -> NDArray[Any]:
    """Make the nodes refer to each node `n` as `numbers[n]`, in place."""
    numbers = np.append(numbers, -1).astype(np.int32)  # the last entry maps -1 to itself
    for field in ("neighbours", "copies"):
        nodes[field] = numbers[nodes[field]]
    return nodes


def components(pairs: Ints, count: int) -> Ints:
    """Number `count` items so that those which `pairs` connects have the same number."""
    if not pairs.size:
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph  # slow to import

    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1])
