"""Leave the user's process as a call found it."""

import logging
import multiprocessing
import os
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from latentry.support.threads import cores

# Without the variables that the libraries set, a second OpenMP runtime aborts a process on macOS.
_KEPT_PREFIXES = ("KMP_",) if sys.platform == "darwin" else ()


class SharedScope:
    """Process-wide settings that the first thread to enter makes, and the last to leave undoes."""

    def __init__(self) -> None:
        self.undo, self.users, self._lock = ExitStack(), 0, threading.Lock()

    @contextmanager
    def entered(self, set_up: Callable[[ExitStack], object]) -> Iterator[None]:
        with self._lock:
            if not self.users:
                set_up(self.undo)
            self.users += 1
        try:
            yield
        finally:
            with self._lock:
                self.users -= 1
                if not self.users:
                    self.undo.close()


_calls = SharedScope()


@contextmanager
def restoring_settings() -> Iterator[None]:
    """Restore what libraries change as they are imported and run, and what we set for them."""

    def remember(undo: ExitStack) -> None:
        undo.callback(_restore_environment, dict(os.environ))
        undo.enter_context(warnings.catch_warnings())
        undo.callback(logging.setLoggerClass, logging.getLoggerClass())
        # Using multiprocessing fixes the method, and the program could then no longer choose one.
        if not multiprocessing.get_start_method(allow_none=True):
            undo.callback(multiprocessing.set_start_method, None, force=True)

    with _calls.entered(remember):
        limit_torch_threads()
        yield


@contextmanager
def restoring_random_state() -> Iterator[None]:
    """Rewind the global generators afterwards. Importing and building a model draw from them.

    Never read the user's iterables in this block: their next draws would repeat the last ones.
    For the same reason it does nothing off the main thread, which may be drawing meanwhile.
    """
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            undo.callback(random.setstate, random.getstate())
            if numpy_random := sys.modules.get("numpy.random"):
                undo.callback(numpy_random.set_state, numpy_random.get_state(legacy=False))
            if torch := sys.modules.get("torch"):
                gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
                undo.enter_context(torch.random.fork_rng(range(gpus)))
        yield


@contextmanager
def setting_variable(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        os.environ.pop(name) if before is None else os.environ.update({name: before})


def limit_torch_threads() -> None:
    """Keep PyTorch to our cores until the call ends. It ignores a container's CPU quota."""
    if (torch := sys.modules.get("torch")) and (count := torch.get_num_threads()) > cores():
        torch.set_num_threads(cores())
        if _calls.users:
            _calls.undo.callback(torch.set_num_threads, count)


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        if not name.startswith(_KEPT_PREFIXES):
            del os.environ[name]
    os.environ.update(before.items() - os.environ.items())
