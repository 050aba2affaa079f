"""Imports that are slow, noisy or optional, made only when they are needed."""

import importlib
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from latentry.errors import SpecError


def import_tensorflow() -> Any:
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        with _held_stderr():
            importlib.import_module("tensorflow").config.list_physical_devices()
    return sys.modules["tensorflow"]


def import_keras() -> Any:
    # TensorFlow leaves oneDNN off without AVX-512, where it runs a small ViT a quarter faster.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    import_tensorflow()
    return importlib.import_module("keras")


def silence_xla() -> None:
    """XLA announces its first compilation whatever the log level, so give it one unheard."""
    tf = import_tensorflow()
    with _held_stderr():
        tf.function(tf.negative, jit_compile=True)(1.0)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise SpecError(f"{purpose} needs the {extra} extra: {install_hint(extra)}.") from None


def install_hint(extra: str) -> str:
    return f'run pip install ".[{extra}]" in a clone of Latentry'


@contextmanager
def _held_stderr() -> Iterator[None]:
    """TensorFlow's C++ greets on descriptor 2 whatever the log level. Shown only on failure."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3":
        yield
        return
    with tempfile.TemporaryFile() as held:
        original = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
