"""Read a view as a PyTorch `IterableDataset` of batches."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from latentry.dataset.batching import check_order, read_batches
from latentry.dataset.order import Order, whole_number
from latentry.dataset.padding import MASK, is_dense, needs_padding, padded, stacked
from latentry.dataset.view import View
from latentry.errors import SpecError
from latentry.schemas.features import DictOf, Feature, ListOf, Nullable, TupleOf, children
from latentry.support.progress import log

torch: Any = importlib.import_module("torch")

_UNSET = -1


class TorchBatches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """One rank's batches of one epoch. `Split.to_torch` returns it."""

    def __init__(self, view: View, order: Order, pad: bool) -> None:
        self._view, self._order, self._pad = view, order, pad
        self._features = view.read_schema.features
        self._group: tuple[int, int] | None = None
        self._own_passes = 0
        # In shared memory, because a DataLoader's persistent workers keep a copy of this object.
        epoch = _UNSET if order.epoch is None else order.epoch
        self._epoch = torch.tensor(epoch).share_memory_()
        self._first_epoch = torch.tensor(epoch).share_memory_()  # which `start` applies to
        self._passes = torch.tensor(0).share_memory_()
        if pad:
            _check_mask_names(self._features)
        check_order(view, self._current_order())

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. `start` applies only to the first epoch."""
        self._epoch.fill_(whole_number("epoch", epoch, 0))
        self._note_first_epoch()

    def __len__(self) -> int:
        return self._current_order().count(self._view.groups)

    def __iter__(self) -> Iterator[Any]:
        self._note_first_epoch()
        order, worker = self._current_order(), torch.utils.data.get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        if order.seed is None and not order.is_coordinated:
            # Any order will do, but all workers need the same. Their seeds count up from one base.
            base = worker.seed - worker.id if worker else int(torch.randint(1 << 62, ()))
            seed = base % (1 << 64)
            draws = seed + self._own_passes if order.shuffle else 0
            order = replace(order, seed=seed, epoch=self._own_passes, draws=draws)
            self._own_passes += 1
        batches = read_batches(self._view, order, number, workers)
        yield from (_batch(self._features, batch, self._pad) for batch in batches)
        if order.shuffle and order.epoch is None and not number and not order.rank:
            self._passes += 1
            if self._passes == 2:
                log.warning(
                    "Two passes over to_torch's batches had the same order. Call set_epoch before "
                    "each, or pass epoch."
                )

    def __getstate__(self) -> dict[str, Any]:
        # A worker that is spawned, not forked, is outside the process group.
        return vars(self) | {"_group": _process_group() or self._group}

    def _note_first_epoch(self) -> None:
        if self._first_epoch == _UNSET:
            self._first_epoch.fill_(max(int(self._epoch), 0))

    def _current_order(self) -> Order:
        order = self._order
        if (epoch := int(self._epoch)) != _UNSET:
            start = order.start if epoch == self._first_epoch else None
            order = replace(order, epoch=epoch, start=start)
        has_own_rows = order.world_size is not None or order.smallest_share is not None
        if not has_own_rows and (group := _process_group() or self._group):
            order = replace(order, rank=group[0], world_size=group[1])
        return order


def _process_group() -> tuple[int, int] | None:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _check_mask_names(feature: Feature) -> None:
    for name, child in (members := children(feature)).items():
        if needs_padding(child) and name + MASK in members:
            raise SpecError(
                f"pad would replace the column {name + MASK!r} with the mask of {name!r}. Leave "
                "one of them out with select."
            )
        _check_mask_names(child)


def _batch(feature: Feature, batch: Any, pad: bool) -> Any:
    """Convert a numpy batch. A mask goes beside its values: in their dict, or else in a pair."""
    if isinstance(feature, TupleOf):
        return tuple(_batch(*pair, pad) for pair in zip(feature.items, batch, strict=True))
    if isinstance(feature, DictOf):
        tensors = {}
        for name, child in feature.fields.items():
            tensors[name] = _batch(child, batch[name], pad)
            if pad and needs_padding(child) and batch[name].dtype == object:
                tensors[name], tensors[name + MASK] = tensors[name]
        return tensors | {name: _tensor(batch[name]) for name in batch if name not in tensors}
    if batch.dtype != object:
        return _tensor(batch)
    if pad and needs_padding(feature):
        return tuple(map(_tensor, padded(feature, batch)))
    return [_row(feature, value) for value in batch]


def _row(feature: Feature, value: Any) -> Any:
    if value is None or isinstance(value, str | bytes):
        return value
    match feature:
        case Nullable():
            return _row(feature.item, value)
        case ListOf() if is_dense(feature.item):
            return _tensor(stacked(feature.item, value))
        case ListOf():
            return [_row(feature.item, item) for item in value]
        case DictOf():
            return {name: _row(child, value[name]) for name, child in feature.fields.items()}
        case TupleOf():
            return tuple(map(_row, feature.items, value))
    return _tensor(np.asarray(value))


def _tensor(array: Any) -> Any:
    if array.dtype.name == "bfloat16":  # PyTorch does not know numpy's extension type
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
