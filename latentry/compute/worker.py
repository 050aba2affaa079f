"""The code that runs on a Dask worker. It needs this package and the store, but not Dagster."""

import os
import pickle
import socket
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import cache
from glob import glob
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from latentry.compute.local import C, Task
from latentry.errors import LatentryError
from latentry.store.documents import parse_table, table_bytes
from latentry.store.fs import locate
from latentry.support.digests import digest_bytes
from latentry.support.gpus import visible_gpus
from latentry.support.helpers import keeping_helpers
from latentry.support.progress import ignore
from latentry.support.threads import cores

_one_at_a_time = threading.Lock()  # tasks use their own threads; models may not be thread-safe


def run_call(version: str, payload: bytes, arguments: bytes) -> Any:
    """Call a pickled function with its context, and the pickled arguments.

    They come from the coordinator, and are unpickled only if both have the same version.
    """
    worker = f"The worker with process id {os.getpid()} on {socket.gethostname()}"
    if version != package_version():
        raise LatentryError(
            f"{worker} cannot be used: it has Latentry {package_version()}, but this run has "
            f"{version}. Install the same version everywhere."
        )

    with _one_at_a_time:
        _take_cores()
        take_gpu()
        _keep_helpers()
        function, context = pickle.loads(payload)
        try:
            return function(context, *pickle.loads(arguments))
        except LatentryError as error:
            raise LatentryError(f"{worker} failed. {error}") from None


def run_task(work: tuple[Task[C], C], rows_url: str, result_url: str) -> None:
    """Run a task on the rows at `rows_url`, and write its result to `result_url`."""
    task, context = work
    try:
        rows = parse_table("cache", locate(rows_url).read(), rows_url)
    except FileNotFoundError:
        raise LatentryError(f"It cannot find {rows_url}. Use a shared store.") from None
    locate(result_url).write(table_bytes("cache", task(context, rows, ignore)))


@cache
def package_version() -> str:
    """Return the version plus a digest of the source, because two checkouts can share a version."""
    package = Path(__file__).parent.parent
    names = sorted(glob("**/*.py", root_dir=package, recursive=True))  # unlike rglob, follows links
    source = b"".join((package / name).read_bytes() for name in names)
    return f"{metadata.version('latentry')}+{digest_bytes(source)[:8]}"


@cache
def _take_cores() -> None:
    """Give this worker's cores to the numerical libraries, which Dask limits to one thread."""
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = str(cores())
    threadpool_limits(cores())  # for those that are loaded already


@cache
def _keep_helpers() -> ExitStack:
    (for_life := ExitStack()).enter_context(keeping_helpers())
    return for_life


@cache
def take_gpu() -> FileLock | None:
    """Use only one GPU. The claim is cached, so that it is held until the process exits."""
    if len(gpus := visible_gpus()) <= 1:
        return None
    os.environ["CUDA_VISIBLE_DEVICES"], lock = claim_gpu(gpus)
    return lock


def claim_gpu(gpus: list[str]) -> tuple[str, FileLock]:
    """Lock the first free GPU. Once all are taken, they are shared equally."""
    for slot in count():
        turn, number = divmod(slot, len(gpus))
        name = f"latentry-gpu-{os.getuid()}-{digest_bytes(gpus[number].encode())[:8]}-{turn}"
        lock = FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
    return gpus[number], lock
