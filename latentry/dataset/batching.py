"""Read one rank's batches of an epoch as numpy arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from latentry.dataset.order import Order
from latentry.dataset.view import View
from latentry.support.progress import log
from latentry.tfrecord.shred import plain


def check_order(view: View, order: Order, by_tf: bool = False) -> None:
    """Raise if `start` is beyond the epoch, and give the order's warnings on the first rank."""
    order.count(len(view))
    if not order.rank:
        for warning in order.warnings(len(view), by_tf):
            log.warning(warning)


def numpy_batches(view: View, order: Order) -> Iterator[Any]:
    check_order(view, order)
    return read_batches(view, order)


def read_batches(view: View, order: Order, worker: int = 0, workers: int = 1) -> Iterator[Any]:
    """Yield one worker's batches. Workers take turns, which is how a DataLoader collects them."""
    own = positions = order.positions(len(view))
    if workers > 1:
        own = positions[np.arange(len(positions)) // order.batch_size % workers == worker]
    for block in map(view.batch, view.blocks(own, order.batch_size, wanted=positions)):
        for start in range(0, len(block), order.batch_size):
            yield plain(block[start : start + order.batch_size])
