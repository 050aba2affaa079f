"""Call a function in a helper process, which has a GIL of its own and may crash harmlessly.

These are plain subprocesses. Those of `multiprocessing` would either fork a process that has
threads, or run the user's script again. A helper ends when its socket closes, so it cannot
outlive its parent.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from latentry.errors import LatentryError
from latentry.support.process_state import SharedScope

R = TypeVar("R")

# A copy of sys.path, taken before the folder of a user's encoder is added to it.
_PATH = list(map(os.path.abspath, sys.path))
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; import latentry.images.views; "  # most calls need it
    f"from {__name__} import serve; serve()"
)
_WAITING = "waiting"
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc returns each image's memory to the system, and the next one faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(8 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


class CrashError(LatentryError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"A helper process crashed ({cause}). Run again.")
        self.cause = cause


class _Helper:
    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(None)  # whatever default the program has set
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *_PATH],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | _ENVIRONMENT,
                process_group=0,  # so that Ctrl-C reaches only the parent
            )
        self._is_ready = False

    def call(self, request: object) -> Any:
        try:
            self._is_ready = self._is_ready or _receive(self.socket)
            _send(self.socket, request)
            with ExitStack() as held:
                while (answer := _receive(self.socket)) == _WAITING:
                    _send(self.socket, held.enter_context(_exclusive))
                return answer
        except (EOFError, ConnectionError):
            status = self.process.wait()
        cause = str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"
        if self._is_ready:
            raise CrashError(cause)
        raise LatentryError(f"A process to decode images could not start ({cause}). Run again.")

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.socket.close()


_idle: list[_Helper] = []
_scope = SharedScope()
_exclusive = threading.RLock()
_parent: socket.socket | None = None  # set only in a helper


@contextmanager
def keeping_helpers() -> Iterator[None]:
    """Reuse helpers until the outermost such block ends. One takes half a second to start."""

    def end_all() -> None:
        while _idle:
            _idle.pop().end()

    with _scope.entered(lambda undo: undo.callback(end_all)):
        yield


def start_helper() -> None:
    """Start a helper ahead of its first call. This does nothing outside `keeping_helpers`."""
    if _scope.users and not _idle:
        _idle.append(_Helper())


@keeping_helpers()
def in_helper(function: Callable[..., R], *arguments: Any) -> R:
    """Return `function(*arguments)`, or raise `CrashError`. Each calling thread gets a helper."""
    helper = _take()
    with ExitStack() as failed:
        failed.callback(helper.end)
        result: R
        result, error = helper.call((function, arguments))
        failed.pop_all()
    _idle.append(helper)
    if error:
        raise error
    return result


def _take() -> _Helper:
    with suppress(IndexError):  # none is idle
        while (helper := _idle.pop()).process.poll() is not None:
            helper.end()  # it died while idle, so do not blame the next image
        return helper
    return _Helper()


@contextmanager
def exclusively() -> Iterator[None]:
    """Wait until no other thread or helper is in such a block."""
    if _parent:  # in a helper: the parent takes the lock, and holds it until this call returns
        _send(_parent, _WAITING)
        _receive(_parent)
    with _exclusive:
        yield


def serve() -> None:
    """Answer the parent's calls."""
    global _parent
    _parent = socket.socket(fileno=sys.stdin.fileno())
    with suppress(EOFError, ConnectionError):
        _send(_parent, True)
        while True:
            _send(_parent, _answer(*_receive(_parent)))


def _answer(function: Callable[..., R], arguments: Any) -> tuple[R | None, Exception | None]:
    try:
        return function(*arguments), None
    except Exception as error:
        error.add_note(traceback.format_exc())
        return None, error


def _send(connection: socket.socket, value: object) -> None:
    """Send arrays beside the pickle, so that neither side copies them while it has the GIL."""
    arrays: list[pickle.PickleBuffer] = []
    parts: list[Any] = [
        pickle.dumps(value, 5, buffer_callback=arrays.append),
        *(a.raw() for a in arrays),
    ]
    sizes = np.array([len(parts), *map(len, parts)], np.int64)
    for part in (sizes.tobytes(), *parts):
        connection.sendall(part)


def _receive(connection: socket.socket) -> Any:
    count = _read(connection, 8).view(np.int64)[0]
    ends = _read(connection, 8 * count).view(np.int64).cumsum()
    pickled, *arrays = np.split(_read(connection, ends[-1]), ends[:-1])
    return pickle.loads(pickled.data, buffers=arrays)


def _read(connection: socket.socket, size: int) -> Any:
    rest = (data := np.empty(size, np.uint8)).data
    while rest:
        if not (count := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return data


def _leave_to_parent() -> None:
    while _idle:
        _idle.pop().socket.close()


os.register_at_fork(after_in_child=_leave_to_parent)
