"""Turn TensorFloat-32 off or on while a model runs.

By default, all three frameworks let a GPU round float32 products to a 10-bit mantissa. The
switches belong to the whole process, which may be the user's training loop, so they are restored.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from latentry.support.process_state import SharedScope

_batches = SharedScope()


@contextmanager
def tf32_allowed(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 in every framework that is imported."""

    def set_up(undo: ExitStack) -> None:
        for name, switch in (("torch", _in_torch), ("tensorflow", _in_tensorflow)):
            if framework := sys.modules.get(name):
                switch(framework, allowed, undo)

    jax, precision = sys.modules.get("jax"), "tensorfloat32" if allowed else "float32"
    in_this_thread = jax.default_matmul_precision(precision) if jax else nullcontext()
    with _batches.entered(set_up), in_this_thread:
        yield


def _in_tensorflow(tf: Any, allowed: bool, undo: ExitStack) -> None:
    config = tf.config.experimental
    undo.callback(
        config.enable_tensor_float_32_execution, config.tensor_float_32_execution_enabled()
    )
    config.enable_tensor_float_32_execution(allowed)


def _in_torch(torch: Any, allowed: bool, undo: ExitStack) -> None:
    """Set both of PyTorch's sets of switches. Reading the older set fails if they disagree.

    The newer set also lets a CPU use bfloat16. cuDNN is left alone without a GPU, because only
    PyTorch 2.16 can give it back its initial state: TF32, unless a switch above it is set.
    """
    backends, cudnn, has_gpu = torch.backends, torch.backends.cudnn, torch.cuda.is_available()
    if hasattr(backends, "_get_fp32_precision_state"):
        undo.callback(backends._set_fp32_precision_state, backends._get_fp32_precision_state())
    newer = []
    if hasattr(backends, "fp32_precision"):  # since PyTorch 2.9
        mkldnn = backends.mkldnn
        newer = [backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
        newer += [cudnn.conv, cudnn.rnn] if has_gpu else []
        with ExitStack() as parents:  # a switch that is not set reads as its parent
            for parent in (backends, cudnn):
                parents.callback(setattr, parent, "fp32_precision", parent.fp32_precision)
                parent.fp32_precision = "none"
            for switch in newer:
                undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
    matmul, in_cudnn = "highest", True
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    undo.callback(torch.set_float32_matmul_precision, matmul)
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    if has_gpu:
        with suppress(RuntimeError):
            in_cudnn = cudnn.allow_tf32
        undo.callback(setattr, cudnn, "allow_tf32", in_cudnn)
        cudnn.allow_tf32 = allowed
    for switch in newer:
        switch.fp32_precision = "tf32" if allowed else "ieee"
