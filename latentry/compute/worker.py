"""The code that runs on a Dask worker. It needs this package and the store, but not Dagster."""

import os
import pickle
import socket
import tempfile
import threading
from contextlib import suppress
from functools import cache
from glob import glob
from importlib import metadata
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from latentry.errors import LatentryError
from latentry.store.documents import parse_table, table_bytes
from latentry.store.fs import locate
from latentry.support.digests import digest_bytes
from latentry.support.gpus import visible_gpus
from latentry.support.progress import ignore
from latentry.support.threads import cores

_one_at_a_time = threading.Lock()  # tasks use their own threads; models may not be thread-safe


def run_task(version: str, payload: bytes, rows_url: str, result_url: str) -> None:
    """Run a pickled task on the rows at `rows_url`, and write its result to `result_url`.

    `payload` comes from the coordinator, and is unpickled only if both have the same version.
    """
    worker = f"The worker with process id {os.getpid()} on {socket.gethostname()}"
    if version != package_version():
        raise LatentryError(
            f"{worker} cannot be used: it has Latentry {package_version()}, but this run has "
            f"{version}. Install the same version everywhere."
        )

    with _one_at_a_time:
        take_cores()
        take_gpu()
        task, context = pickle.loads(payload)
        try:
            rows = parse_table("cache", locate(rows_url).read(), rows_url)
        except FileNotFoundError:
            raise LatentryError(f"{worker} cannot find {rows_url}. Use a shared store.") from None
        try:
            locate(result_url).write(table_bytes("cache", task(context, rows, ignore)))
        except LatentryError as error:
            raise LatentryError(f"{worker} failed. {error}") from None


@cache
def package_version() -> str:
    """Return the version plus a digest of the source, because two checkouts can share a version."""
    package = Path(__file__).parent.parent
    names = sorted(glob("**/*.py", root_dir=package, recursive=True))  # unlike rglob, follows links
    source = b"".join((package / name).read_bytes() for name in names)
    return f"{metadata.version('latentry')}+{digest_bytes(source)[:8]}"


@cache
def take_cores() -> None:
    """Give this worker's cores to the numerical libraries, which Dask limits to one thread."""
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = str(cores())
    threadpool_limits(cores())  # for those that are loaded already


@cache
def take_gpu() -> FileLock | None:
    """Claim the first free GPU, if there are several. Once all are taken, workers share them.

    The lock is cached so that it is held until the process exits.
    """
    gpus = visible_gpus()
    if len(gpus) <= 1:
        return None
    for slot in count():
        turn, number = divmod(slot, len(gpus))
        name = f"latentry-gpu-{os.getuid()}-{digest_bytes(gpus[number].encode())[:8]}-{turn}"
        lock = FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
        with suppress(Timeout):
            lock.acquire(blocking=False)
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[number]
            return lock
    return None
