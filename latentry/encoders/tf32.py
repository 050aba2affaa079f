"""Turn TensorFloat-32 off or on while a model runs.

By default, all three frameworks let a GPU round float32 products to a 10-bit mantissa. The
switches belong to the whole process, which may be the user's training loop, so they are restored.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

_lock = threading.Lock()
_switches = ExitStack()
_running = 0  # batches that are running now, on any thread


@contextmanager
def tf32_allowed(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 in every framework that is imported."""
    global _running
    with _lock:
        if not _running:
            for name, switch in (("torch", _in_torch), ("tensorflow", _in_tensorflow)):
                if framework := sys.modules.get(name):
                    _switches.enter_context(switch(framework, allowed))
        _running += 1
    jax, precision = sys.modules.get("jax"), "tensorfloat32" if allowed else "float32"
    try:
        with jax.default_matmul_precision(precision) if jax else nullcontext():  # per thread
            yield
    finally:
        with _lock:
            _running -= 1
            if not _running:
                _switches.close()


@contextmanager
def _in_tensorflow(tf: Any, allowed: bool) -> Iterator[None]:
    config = tf.config.experimental
    before = config.tensor_float_32_execution_enabled()
    config.enable_tensor_float_32_execution(allowed)
    try:
        yield
    finally:
        config.enable_tensor_float_32_execution(before)


@contextmanager
def _in_torch(torch: Any, allowed: bool) -> Iterator[None]:
    """Set both of PyTorch's sets of switches. Reading the older set fails if they disagree."""
    backends, cudnn = torch.backends, torch.backends.cudnn
    newer = []
    if hasattr(backends, "fp32_precision"):  # since PyTorch 2.9
        newer = [backends.cuda.matmul, backends.mkldnn.matmul, cudnn.conv, cudnn.rnn]

    def set_switches(matmul: str, in_cudnn: bool, precisions: list[str]) -> None:
        torch.set_float32_matmul_precision(matmul)
        cudnn.allow_tf32 = in_cudnn
        for switch, precision in zip(newer, precisions, strict=True):
            switch.fp32_precision = precision

    matmul, in_cudnn, precisions = "highest", True, [switch.fp32_precision for switch in newer]
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        in_cudnn = cudnn.allow_tf32
    wanted = ["tf32" if allowed else "ieee"] * len(newer)
    set_switches("high" if allowed else "highest", allowed, wanted)
    try:
        yield
    finally:
        set_switches(matmul, in_cudnn, precisions)
