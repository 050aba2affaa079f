"""Keeps clean-ups and runs apart. Each first announces itself, then looks for the other.

A lease is an empty file whose name says it all, so that `gc` can take one on a full disk.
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

from latentry.store.layout import Store
from latentry.support.digests import digest_values
from latentry.support.progress import log

Kind = Literal["run", "gc"]

_RENEW_SECONDS = 60
_EXPIRES_SECONDS = 600  # for leases of other machines; generous, since clocks differ


@contextmanager
def running(store: Store, lingers: bool = False) -> Iterator[None]:
    """`lingers` is for a run whose next step starts in another process."""
    store.prepare()
    with lease(store, "run", lingers):
        if holders(store, "gc"):
            log.info("Waiting for latentry gc to finish.")
            while holders(store, "gc"):
                time.sleep(0.5)
        yield


@contextmanager
def lease(store: Store, kind: Kind, lingers: bool = False) -> Iterator[None]:
    owner = "anywhere_0_0" if lingers else f"{_machine()}_{os.getpid()}_{_started(os.getpid())}"

    def take() -> str:
        (store.leases / (name := f"{kind}_{owner}_{int(time.time())}_{uuid4().hex}")).write(b"")
        return name

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(OSError):  # the next try comes long before it expires
                held.append(take())
                (store.leases / held.pop(0)).remove()

    held, done = [take()], threading.Event()
    (renewer := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        for name in held if not lingers else ():
            (store.leases / name).remove()


def holders(store: Store, kind: Kind) -> list[str]:
    return [name for name in store.leases.names() if name.startswith(kind) and is_live(name)]


def is_live(name: str) -> bool:
    match name.split("_"):
        case [_, machine, pid, started, _, _] if machine == _machine():
            return _started(int(pid)) == started
        case [_, _, _, _, renewed, _]:
            return time.time() - int(renewed) < _EXPIRES_SECONDS
    return False


def _started(pid: int) -> str | None:
    """Tells a process from a later one with its id. Since boot, which no clock change moves."""
    try:
        process = psutil.Process(pid)
        ended = process.status() == psutil.STATUS_ZOMBIE
        return None if ended else f"{process.create_time() - psutil.boot_time():.1f}"
    except psutil.Error:
        return None


@cache
def _machine() -> str:
    """Containers can share a host name without sharing process ids."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return digest_values(socket.gethostname(), namespace)[:12]
