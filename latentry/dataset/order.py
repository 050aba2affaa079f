"""Decide which rows each rank gets in each batch of an epoch. This reads nothing."""

import operator
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from latentry.errors import SpecError
from latentry.support.messages import counted
from latentry.tfrecord.spans import Ints

Groups = Mapping[str, range | Ints]  # positions by bucket, or all of them under ""


class Batches(NamedTuple):
    """The positions of the rows in each of one rank's batches."""

    full: Ints  # a row for each batch
    short: list[Ints]

    @property
    def runs(self) -> list[Ints]:
        return [self.full.reshape(-1), *self.short]

    def of_worker(self, worker: int, workers: int) -> "Batches":
        """Return one worker's batches. Workers take turns, as a DataLoader collects them."""
        first_short = (worker - len(self.full)) % workers
        return Batches(self.full[worker::workers], self.short[first_short::workers])


@dataclass(frozen=True)
class Order:
    """The arguments that all readers share. None means that the caller did not pass one.

    An epoch is one permutation of the rows, cut into global batches of `batch_size * world_size`.
    Each rank takes a contiguous part of every global batch, so the global batches do not depend
    on the number of ranks. With buckets, each is cut on its own, the full batches of all are mixed,
    and the short ones come last. If fewer rows are left than there are ranks, they share two
    short batches with the rows of the last full one.
    """

    batch_size: int
    shuffle: bool = False
    seed: int | None = None
    drop_remainder: bool = False
    epoch: int | None = None
    rank: int | None = None
    world_size: int | None = None
    start: int | None = None
    # For each group, its rows in the smallest view from the same `Split.shard`.
    smallest_share: Mapping[str, int] | None = None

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

    @property
    def sampling_epoch(self) -> int:
        """The epoch that seeds `Split.sampled`. It changes whenever the order does."""
        if self.shuffle and self.seed is None and not self.is_coordinated:
            return secrets.randbits(63)
        return (self.epoch or 0) + (int(self.seed or 0) << 64 if self.shuffle else 0)

    def count(self, groups: Groups) -> int:
        """Return the number of batches that are left from `start` on. All ranks have the same."""
        total = sum(steps + len(short) for steps, short in self._divide(groups))
        if (start := self.start or 0) > total:
            raise SpecError(
                f"start is {start:,}, but an epoch has {counted(total, 'batch', 'batches')}. "
                "start counts the batches that one rank has done in this epoch."
            )
        return total - start

    def batches(self, groups: Groups) -> Batches:
        """Return this rank's batches from `start` on."""
        random = np.random.default_rng(self._entropy())
        rank, start = self.rank or 0, self.start or 0
        full, short = [np.empty((0, self.batch_size), np.int64)], []
        for rows, (steps, sizes) in zip(groups.values(), self._divide(groups), strict=True):
            order = np.arange(len(rows)) if isinstance(rows, range) else rows.copy()
            if self.shuffle:
                random.shuffle(order)
            end = steps * self.ranks * self.batch_size
            full.append(order[:end].reshape(steps, self.ranks, self.batch_size)[:, rank])
            short += np.split(order[end:], np.cumsum(sizes, dtype=int))[: len(sizes)]
        batches = np.concatenate(full)
        if self.shuffle and len(groups) > 1:
            batches = batches[random.permutation(len(batches))]
        # The longest first: more ranks then drop only the last, and `start` keeps its meaning.
        short = sorted(short, key=len, reverse=True)[max(start - len(batches), 0) :]
        return Batches(batches[start:], [np.array_split(rows, self.ranks)[rank] for rows in short])

    def warnings(self, groups: Groups) -> Iterator[str]:
        sizes = zip(groups.values(), self._divide(groups), strict=True)
        never = sum(len(rows) for rows, (steps, _) in sizes if not steps)
        if self.drop_remainder and "" not in groups and never:
            yield (
                f"With drop_remainder, no epoch has the {counted(never, 'row')} in buckets that "
                f"cannot fill a batch of {self.batch_size * self.ranks:,}."
            )

    def check_resumable(self, by_tf: bool) -> None:
        """Raise if the run that is resumed may have had another order."""
        is_known = replace(self, start=None).is_coordinated or not (by_tf or self.seed is None)
        if self.shuffle and self.start and not is_known:
            raise SpecError(
                "start cannot resume a shuffled epoch without epoch, since the order would differ. "
                "Pass epoch in every run."
            )

    def _divide(self, groups: Groups) -> list[tuple[int, list[int]]]:
        """Return each group's number of full global batches, and the sizes of its short ones."""
        size, shares = self.batch_size * self.ranks, self.smallest_share or {}
        if self.drop_remainder:
            return [(shares.get(name, len(rows)) // size, []) for name, rows in groups.items()]
        return [self._with_remainder(*divmod(len(rows), size)) for rows in groups.values()]

    def _with_remainder(self, steps: int, left: int) -> tuple[int, list[int]]:
        if not 0 < left < self.ranks:
            return steps, [left] if left else []
        if not steps or self.batch_size == 1:
            raise SpecError(
                f"{counted(left, 'row')} would be left over, too few to give each of {self.ranks} "
                "ranks a batch. To leave them out, pass drop_remainder=True. To read every row, "
                "use shard(rank, world_size)."
            )
        return steps - 1, [(self.batch_size - 1) * self.ranks + left, self.ranks]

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
