"""Threads, for work that releases the GIL: decoding, hashing, reading and running a model."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import islice, repeat, takewhile
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS_VARIABLE = "LATENTRY_THREADS"


def cores() -> int:
    """Return the number of threads to use: LATENTRY_THREADS, or else the available CPUs."""
    if limit := os.environ.get(THREADS_VARIABLE):
        return max(1, int(limit))
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cpus or 1, *cpu_quotas()])


@cache
def cpu_quotas(root: Path = Path("/")) -> list[int]:
    """Return the CPU quotas of this process's control group and its parents, in whole cores.

    A container sees all the machine's CPUs, but is throttled if it uses more than its quota.
    """
    mount, own, quotas = root / "sys/fs/cgroup", "", []
    with suppress(OSError):
        own = (root / "proc/self/cgroup").read_text().partition("0::/")[2].strip()
    files = [[mount / group / "cpu.max"] for group in (Path(own), *Path(own).parents)]
    files.append([mount / "cpu/cpu.cfs_quota_us", mount / "cpu/cpu.cfs_period_us"])  # version 1
    for paths in files:
        with suppress(OSError, ValueError):  # no quota is written as "max", or as -1
            quota, period = map(int, " ".join(path.read_text() for path in paths).split())
            quotas += [math.ceil(quota / period)] if quota > 0 else []
    return quotas


def thread_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int | None = None,
    ahead: int | None = None,
) -> Iterator[R]:
    """Apply `function` to the items in a thread pool, and yield the results in order.

    Unlike `Executor.map`, this works only `ahead` items ahead, so memory use stays constant.
    """
    threads = threads or cores()
    ahead = ahead or 2 * threads
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # Not `cancel_futures`, which fails if a half-read iterator is closed as Python exits.
        for future in pending:
            future.cancel()
        pool.shutdown()


def read_ahead(items: Iterable[T], count: int) -> Iterator[T]:
    """Yield the items, while another thread produces up to `count` of the next ones."""
    iterator, end = iter(items), object()
    produced: Iterator[Any] = thread_map(lambda _: next(iterator, end), repeat(None), 1, count)
    yield from takewhile(lambda item: item is not end, produced)


@cache
def shared_pool(purpose: str, threads: int) -> ThreadPoolExecutor:
    """Return the process's pool for one purpose, which bounds that work over all its callers."""
    return ThreadPoolExecutor(threads, f"latentry-{purpose}")


os.register_at_fork(after_in_child=shared_pool.cache_clear)  # a child inherits no threads


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
