"""Read a view as a PyTorch `IterableDataset` of batches."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from latentry.dataset.batching import check_order, read_batches
from latentry.dataset.order import Order, whole_number
from latentry.dataset.padding import MASK, is_dense, needs_padding, padded, stacked
from latentry.dataset.passes import Accelerate, Passes, calling_accelerate, lightning_epoch, shared
from latentry.dataset.view import View
from latentry.errors import SpecError
from latentry.schemas.features import DictOf, Feature, ListOf, Nullable, TupleOf, children

torch: Any = importlib.import_module("torch")

_UNSET = -1


class _Surroundings(NamedTuple):
    group: tuple[int, int] | None = None  # the rank and the world size
    accelerate: Accelerate | None = None
    lightning_epoch: int | None = None


class TorchBatches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """One rank's batches. Each shuffled pass is the next epoch. `Split.to_torch` returns it."""

    def __init__(self, view: View, order: Order, pad: bool) -> None:
        self._view, self._order, self._pad = view, order, pad
        self._features = view.read_schema.features
        self._inherited = _Surroundings()
        # In shared memory, because each worker of a DataLoader has a copy of this object.
        self._passes = Passes()
        epoch = _UNSET if order.epoch is None else order.epoch
        self._chosen = shared([epoch, 0])  # the last epoch that was set, and its pass
        self._resumed = shared(epoch)  # the epoch of `start`
        self._trainer = shared([0, 0])  # Lightning's last epoch, and its pass
        if pad:
            _check_mask_names(self._features)
        check_order(view, self._order_of(0))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass."""
        # Accelerate calls this with its own count, which ignores passes that are cut short.
        if not ((caller := calling_accelerate()) and caller.is_starting_a_pass):
            self._chosen[0], self._chosen[1] = whole_number("epoch", epoch, 0), len(self._passes)
            if self._resumed == _UNSET and not len(self._passes):
                self._resumed.fill_(epoch)

    def __len__(self) -> int:
        """Return the number of batches in the next pass."""
        return self._order_of(len(self._passes)).count(self._view.groups)

    def __iter__(self) -> Iterator[Any]:
        # A worker joins the pass at once, since it may never be asked for a batch.
        if worker := torch.utils.data.get_worker_info():
            return self._batches(self._begin_pass(worker), worker.id, worker.num_workers)
        return self._batches(None, 0, 1)

    def __getstate__(self) -> dict[str, Any]:
        # A worker that is spawned, not forked, has neither the process group nor the stack.
        return vars(self) | {"_inherited": self._surroundings()}

    def _batches(self, order: Order | None, worker: int, workers: int) -> Iterator[Any]:
        for batch in read_batches(self._view, order or self._begin_pass(None), worker, workers):
            yield _batch(self._features, batch, self._pad)

    def _begin_pass(self, worker: Any) -> Order:
        number, epoch = self._passes.begin(), self._surroundings().lightning_epoch
        if epoch is not None and self._passes.own <= 1:  # a persistent worker's stack is old
            self._trainer[0], self._trainer[1] = epoch, number
        order = self._order_of(number)
        if order.seed is None and not order.is_coordinated and order.shuffle:
            # Any order will do, but all workers need the same. Their seeds count up from one base.
            base = worker.seed - worker.id if worker else int(torch.randint(1 << 62, ()))
            return replace(order, seed=base % (1 << 64), epoch=number)
        return order

    def _surroundings(self) -> _Surroundings:
        group, accelerate, epoch = self._inherited
        return _Surroundings(
            _process_group() or group,
            calling_accelerate() or accelerate,
            lightning_epoch() if epoch is None else epoch,
        )

    def _order_of(self, number: int) -> Order:
        """Return the order of a pass."""
        order, (chosen, since) = self._order, self._chosen.tolist()
        if order.start and (number > since or chosen not in (_UNSET, max(int(self._resumed), 0))):
            order = replace(order, start=0)
        first, since = self._trainer.tolist() if chosen == _UNSET else (chosen, since)
        epoch = first + (max(number - since, 0) if order.shuffle else 0)
        order = self._for_this_rank(order)
        is_random = order.seed is None and not order.is_coordinated and chosen == _UNSET
        return order if is_random or (chosen, epoch) == (_UNSET, 0) else replace(order, epoch=epoch)

    def _for_this_rank(self, order: Order) -> Order:
        group, caller, _ = self._surroundings()
        has_own_rows = order.world_size is not None or order.smallest_share is not None
        if group and group[1] > 1 and caller and caller.reads_for_all_ranks:
            # It joins a batch for each rank into one, and cuts that up again.
            tensors = _has_only_tensors(self._features)
            if order.ranks > 1 or order.smallest_share is not None or not tensors:
                raise SpecError(
                    "Accelerate reads a prepared loader on one rank, and sends only tensors of one "
                    "shape. Leave the loader out of prepare, since to_torch divides the rows "
                    "itself. Or select columns of fixed shapes, and pass no rank."
                )
            start = order.start and order.start * (1 if caller.splits_batches else group[1])
            return replace(order, rank=0, world_size=1, start=start)
        return (
            replace(order, rank=group[0], world_size=group[1])
            if group and not has_own_rows
            else order
        )


def _process_group() -> tuple[int, int] | None:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _has_only_tensors(feature: Feature) -> bool:
    members = children(feature).values()
    return all(map(_has_only_tensors, members)) if members else is_dense(feature)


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
