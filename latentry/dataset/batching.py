"""Read one rank's batches of an epoch as numpy arrays."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from latentry.dataset.order import Order
from latentry.dataset.padding import MASK, padded
from latentry.dataset.view import View
from latentry.support.progress import log
from latentry.tfrecord.shred import plain


def check_order(view: View, order: Order, by_tf: bool = False) -> None:
    """Raise if the epoch cannot be divided or resumed, and log its warnings on the first rank."""
    order.count(view.groups)
    order.check_resumable(by_tf)
    if not order.rank:
        for warning in order.warnings(view.groups):
            log.warning(warning)


def read_batches(view: View, order: Order, worker: int = 0, workers: int = 1) -> Iterator[Any]:
    """Yield one worker's batches."""
    is_collated = view.bucketed_columns or view.text_columns
    for batch in map(plain, stored_batches(view, order, worker, workers)):
        yield batch | collated(view, batch) if is_collated else batch


def stored_batches(view: View, order: Order, worker: int = 0, workers: int = 1) -> Iterator[Any]:
    """Yield one worker's batches as `Columns`, before any stacking or padding."""
    view = replace(view, epoch=order.sampling_epoch) if view.samplers else view
    batches, size = order.batches(view.groups), order.batch_size
    own = batches.of_worker(worker, workers).runs
    blocks = view.prefetch(view.read, *own, multiple=size, wanted=np.concatenate(batches.runs))
    for block in map(view.batch, blocks):
        yield from (block[start : start + size] for start in range(0, len(block), size))


def collated(view: View, batch: dict[str, Any]) -> dict[str, Any]:
    """Stack the latents of a batch, which are of one bucket, and pad its text, with a mask."""
    columns = {name: _stacked(batch[name]) for name in view.bucketed_columns}
    for name in view.text_columns:
        columns[name], columns[name + MASK] = padded(view.schema.columns[name], batch[name])
    return columns


def _stacked(rows: Any) -> Any:
    if isinstance(rows, dict):
        return {name: _stacked(values) for name, values in rows.items()}
    return np.stack(list(rows))
