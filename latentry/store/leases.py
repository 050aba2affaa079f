"""Stop `gc` and runs from overlapping. Each takes a lease first, then checks for the other's.

A lease is an empty file with all its data in its name, so that `gc` can take one on a full disk.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Literal
from uuid import uuid4

import psutil

from latentry.errors import LatentryError
from latentry.store.layout import Store
from latentry.support.digests import digest_values
from latentry.support.progress import log

Kind = Literal["run", "gc"]

_RENEW_SECONDS = 60
_EXPIRES_SECONDS = 600  # for leases of other machines; generous, since clocks differ


@contextmanager
def running(store: Store, outlives_process: bool = False) -> Iterator[None]:
    """Hold a run lease, and wait for any `gc` in progress to finish.

    Set `outlives_process` if the run's next step starts in another process.
    """
    store.prepare()
    with lease(store, "run", outlives_process):
        if holders(store, "gc"):
            log.info("Waiting for latentry gc to finish.")
            while holders(store, "gc"):
                time.sleep(0.5)
        yield


@contextmanager
def lease(store: Store, kind: Kind, outlives_process: bool = False) -> Iterator[None]:
    """Hold a lease, renewing it in the background.

    With `outlives_process`, the lease is left to expire instead of being released.
    """
    pid = os.getpid()
    owner = "anywhere_0_0" if outlives_process else f"{_machine_id()}_{pid}_{_start_time(pid)}"

    def take() -> str:
        (store.leases / (name := f"{kind}_{owner}_{int(time.time())}_{uuid4().hex}")).write(b"")
        return name

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(OSError, LatentryError):  # the next attempt comes long before it expires
                held.append(take())
                (store.leases / held.pop(0)).remove()

    held, done = [take()], threading.Event()
    (renewer := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        if not outlives_process:
            for name in held:
                (store.leases / name).remove()


def holders(store: Store, kind: Kind) -> list[str]:
    """Return the names of the live leases of this kind."""
    return [name for name in store.leases.names() if name.startswith(kind) and is_live(name)]


def is_live(name: str) -> bool:
    """Return whether a lease's process is running or, for other owners, it has not expired."""
    match name.split("_"):
        case [_, machine, pid, started, _, _] if machine == _machine_id():
            return _start_time(int(pid)) == started
        case [_, _, _, _, renewed, _]:
            return time.time() - int(renewed) < _EXPIRES_SECONDS
    return False


def _start_time(pid: int) -> str | None:
    """Return a process's start time, or None if it has exited.

    This distinguishes it from a later process with the same id. The time is measured from boot,
    so changes to the clock do not affect it.
    """
    try:
        process = psutil.Process(pid)
        ended = process.status() == psutil.STATUS_ZOMBIE
        return None if ended else f"{process.create_time() - psutil.boot_time():.1f}"
    except psutil.Error:
        return None


@cache
def _machine_id() -> str:
    """Identify the host and PID namespace, since containers can share a host name but not PIDs."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return digest_values(socket.gethostname(), namespace)[:12]
