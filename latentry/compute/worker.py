"""What runs on a Dask worker. It needs the package and the store, and nothing of Dagster."""

import os
import pickle
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from functools import cache
from glob import glob
from importlib import metadata
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from latentry.errors import LatentryError
from latentry.store.documents import parse_table, table_bytes
from latentry.store.fs import locate
from latentry.support.digests import digest_bytes
from latentry.support.progress import ignore

_one_at_a_time = threading.Lock()  # a task has threads of its own, and users' models expect none


def run_task(version: str, payload: bytes, rows_url: str, result_url: str) -> None:
    """`payload` comes from the coordinator, and is opened only once the versions agree."""
    worker = f"The worker with process id {os.getpid()} on {socket.gethostname()}"
    if version != package_version():
        raise LatentryError(
            f"{worker} is refused: it has Latentry {package_version()}, and this run has "
            f"{version}. Install the same version everywhere."
        )

    with _one_at_a_time:
        take_gpu()
        task, context = pickle.loads(payload)
        try:
            rows = parse_table("cache", locate(rows_url).read(), rows_url)
        except FileNotFoundError:
            raise LatentryError(
                f"{worker} cannot see {rows_url}. Use a store that all share."
            ) from None
        try:
            locate(result_url).write(table_bytes("cache", task(context, rows, ignore)))
        except LatentryError as error:
            raise LatentryError(f"{worker} failed. {error}") from None


@cache
def package_version() -> str:
    """Return the version with a digest of the source, since two checkouts can share a number."""
    package = Path(__file__).parent.parent
    names = sorted(glob("**/*.py", root_dir=package, recursive=True))  # unlike rglob, follows links
    source = b"".join((package / name).read_bytes() for name in names)
    return f"{metadata.version('latentry')}+{digest_bytes(source)[:8]}"


@cache
def take_gpu() -> FileLock | None:
    """Claim the first free GPU. Caching the lock holds it until the process ends."""
    gpus = _visible_gpus()
    for slot in count() if len(gpus) > 1 else ():
        turn, number = divmod(slot, len(gpus))
        name = f"latentry-gpu-{os.getuid()}-{digest_bytes(gpus[number].encode())[:8]}-{turn}"
        lock = FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
        with suppress(Timeout):
            lock.acquire(blocking=False)
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[number]
            return lock
    return None


def _visible_gpus() -> list[str]:
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return named.split(",")
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return [line for line in listing.split() if line.startswith("GPU-")]
