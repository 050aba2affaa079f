"""Count the passes over a PyTorch dataset, although each DataLoader worker has its own copy."""

import importlib
import inspect
import traceback
from types import FrameType
from typing import Any, NamedTuple

torch: Any = importlib.import_module("torch")

_MAX_WORKERS = 1024


class Passes:
    """A counter in shared memory. It needs no lock, since a pass's workers write equal values."""

    def __init__(self) -> None:
        self._count = shared(0)
        self._tokens = shared([0, 0])  # of the last two passes
        self._joined = shared([0] * _MAX_WORKERS)  # the count when each worker last began
        self.own = 0  # the passes of this worker, which are several if it is persistent

    def __len__(self) -> int:
        return int(self._count)

    def begin(self) -> int:
        """Return the number, from 0, of the pass that this process is starting its part of."""
        worker, count = torch.utils.data.get_worker_info(), len(self)
        self.own = self.own + 1 if worker else 0
        # A DataLoader's workers have seeds that count up from one base.
        token = hash((worker.seed - worker.id, worker.num_workers, self.own)) if worker else 0
        slot = worker.id % _MAX_WORKERS if worker else 0
        if not worker or token != self._tokens[count % 2] or self._joined[slot] == count:
            count += 1
            self._tokens[count % 2] = token
            self._count.fill_(count)
        self._joined[slot] = count
        return count - 1


def shared(value: int | list[int]) -> Any:
    return torch.tensor(value, dtype=torch.int64, device="cpu").share_memory_()


class Accelerate(NamedTuple):
    """A loader of Accelerate's that is calling the dataset."""

    is_starting_a_pass: bool
    reads_for_all_ranks: bool
    splits_batches: bool


def calling_accelerate() -> Accelerate | None:
    if not (frames := _calling_frames("accelerate.data_loader")):
        return None
    loader = frames[-1].f_locals.get("self")
    return Accelerate(
        is_starting_a_pass=frames[-1].f_code.co_name == "__iter__",
        reads_for_all_ranks=hasattr(loader, "slice_fn"),
        splits_batches=bool(getattr(loader, "split_batches", False)),
    )


def lightning_epoch() -> int | None:
    """Return the epoch that Lightning is fetching for. It may begin an epoch's pass twice."""
    loops = _calling_frames(".loops.fit_loop") if _calling_frames(".loops.fetchers") else []
    return int(loops[0].f_locals["self"].trainer.current_epoch) if loops else None


def _calling_frames(module: str) -> list[FrameType]:
    """Return a module's frames on the call stack, which a forked worker inherits.

    Trainers pass nothing to a dataset, so this is the only way to see their state.
    """
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return [frame for frame in frames if frame.f_globals.get("__name__", "").endswith(module)]
