"""Decide which rows each rank gets in each batch of an epoch. This reads nothing."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latentry.errors import SpecError
from latentry.support.messages import counted
from latentry.tfrecord.spans import Ints


@dataclass(frozen=True)
class Order:
    """The arguments that all readers share. None means that the caller did not pass one.

    An epoch is one permutation of the rows, cut into global batches of `batch_size * world_size`.
    Each rank takes a contiguous part of every global batch, so the global batches do not depend
    on the number of ranks.
    """

    batch_size: int
    shuffle: bool = False
    seed: int | None = None
    drop_remainder: bool = False
    epoch: int | None = None
    rank: int | None = None
    world_size: int | None = None
    start: int | None = None
    smallest_share: int | None = None  # the rows of the smallest view from the same `Split.shard`

    def __post_init__(self) -> None:
        for name, minimum in {"batch_size": 1, "epoch": 0, "world_size": 1, "start": 0}.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, minimum))
        if (self.rank is None) != (self.world_size is None) and self.world_size != 1:
            raise SpecError("Pass both rank and world_size, or neither.")
        if self.rank is not None:
            check_rank(self.rank, self.ranks)

    @property
    def ranks(self) -> int:
        return self.world_size or 1

    @property
    def is_coordinated(self) -> bool:
        """Whether another process, or a later run, has to arrive at the same order."""
        return (self.epoch, self.world_size, self.start) != (None, None, None)

    def count(self, rows: int) -> int:
        """Return the number of batches that are left from `start` on. All ranks have the same."""
        steps, remainder = self._divide(rows)
        total = steps + (remainder >= self.ranks)
        if (start := self.start or 0) > total:
            raise SpecError(
                f"start is {start:,}, but an epoch has {counted(total, 'batch', 'batches')}. "
                "start counts the batches that one rank has done in this epoch."
            )
        return total - start

    def positions(self, rows: int) -> Ints:
        """Return this rank's rows from `start` on. All batches are full, except maybe the last."""
        if not self.count(rows):
            return np.empty(0, np.int64)
        order, rank = np.arange(rows), self.rank or 0
        if self.shuffle:
            np.random.default_rng(self._entropy()).shuffle(order)
        steps, remainder = self._divide(rows)
        end = steps * self.ranks * self.batch_size
        full = order[:end].reshape(steps, self.ranks, self.batch_size)[self.start :, rank]
        if remainder < self.ranks:
            return full.reshape(-1)
        last = np.array_split(order[end : end + remainder], self.ranks)[rank]
        return np.concatenate([full.reshape(-1), last])

    def warnings(self, rows: int, by_tf: bool = False) -> Iterator[str]:
        """Describe the ways in which this epoch may not give every row once, unasked."""
        if 0 < (remainder := self._divide(rows)[1]) < self.ranks:
            yield (
                f"This epoch leaves out its last {counted(remainder, 'row')}, too few to give each "
                f"of {self.ranks} ranks a batch. To evaluate on every row, use "
                "shard(rank, world_size)."
            )
        start_sets_order = not replace(self, start=None).is_coordinated and (
            by_tf or self.seed is None
        )
        if self.shuffle and self.start and start_sets_order:
            yield (
                "If the run that is resumed did not pass start too, it had another order, so some "
                "rows will come twice and some not at all. Pass epoch in every run."
            )

    def _divide(self, rows: int) -> tuple[int, int]:
        """Return the number of full global batches, and the rows that are kept after them."""
        if not self.drop_remainder:
            return divmod(rows, self.batch_size * self.ranks)
        usable = rows if self.smallest_share is None else self.smallest_share
        return usable // (self.batch_size * self.ranks), 0

    def _entropy(self) -> Any:
        seed = 0 if self.seed is None and self.is_coordinated else self.seed
        # Epoch 0 is the order of a call without `epoch`. Unlike seed + epoch, a spawn key keeps
        # the epochs of different seeds apart.
        return np.random.SeedSequence(seed, spawn_key=(self.epoch,)) if self.epoch else seed


def whole_number(name: str, value: Any, minimum: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise SpecError(f"{name} must be an integer, not {value!r}.") from None
    if number < minimum:
        raise SpecError(f"{name} must be at least {minimum}, not {number}.")
    return number


def check_rank(rank: int, world_size: int) -> None:
    if rank not in range(whole_number("world_size", world_size, 1)):
        raise SpecError(f"rank must be from 0 to world_size - 1, not {rank!r} of {world_size}.")
