"""Compile a PyTorch model during a job, if the rest of the job is long enough to repay that."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from latentry.encoders.batching import by_name
from latentry.encoders.probe import TOLERANCES, relative_errors
from latentry.support.messages import first_line
from latentry.support.progress import log

_LONG_JOB_SECONDS = 600  # compiling takes about a minute, and gains about a tenth
TIMED_BATCHES = 10


class CompilingLater:
    """Runs a function eagerly, times some batches, and compiles it if the job is long.

    Only batches of the timed shape use the compiled function, so nothing is compiled twice.
    """

    def __init__(self, run: Callable[[Any], Any]) -> None:
        self._run = run
        self._compiled: Callable[[Any], Any] | None = None
        self._shape: object = None
        self._starts: list[float] = []
        self._expected, self._has_tried = 0, False

    def expect(self, images: int) -> None:
        self._expected, self._starts = images, []

    def __call__(self, images: Any) -> Any:
        if self._compiled and images.shape == self._shape:
            return self._compiled(images)
        result = self._run(images)
        if self._expected and not self._has_tried and self._is_long_job(images):
            self._has_tried, self._compiled = True, self._compile(images, result)
        return result

    def _is_long_job(self, images: Any) -> bool:
        if images.shape != self._shape:
            self._shape, self._starts = images.shape, []
        self._starts = [*self._starts[-TIMED_BATCHES:], time.monotonic()]
        if len(self._starts) <= TIMED_BATCHES:
            return False
        seconds = np.median(np.diff(self._starts)) * self._expected / len(images)
        self._expected = 0
        return bool(seconds >= _LONG_JOB_SECONDS)

    def _compile(self, images: Any, expected: Any) -> Callable[[Any], Any] | None:
        """Return the compiled function, unless that fails or gives other outputs."""
        log.info("Compiling the encoder, because the job is long.")
        torch = sys.modules["torch"]
        try:
            compiled: Callable[[Any], Any] = torch.compile(self._run, dynamic=False)
            pairs = zip(by_name(compiled(images)).values(), by_name(expected).values(), strict=True)
            worst = np.max([relative_errors(*(x.float().cpu().numpy() for x in p)) for p in pairs])
            # Well within validation's tolerance, since a set mixes rows from both.
            if not worst <= _tolerance(images.device.type) / 4:
                raise ValueError("its outputs differ")
        except Exception as error:  # it needs a C compiler, and raises nearly every type
            log.info(f"The encoder runs as it is, since compiling failed: {first_line(error)}.")
            return None
        return compiled


def _tolerance(device_type: str) -> float:
    torch = sys.modules["torch"]
    if not torch.is_autocast_enabled(device_type):
        return TOLERANCES["float32"]
    is_half = torch.get_autocast_dtype(device_type) == torch.float16
    return TOLERANCES["mixed_float16" if is_half else "mixed_bfloat16"]
