"""Import slow, noisy or optional libraries only when they are needed."""

import importlib
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from latentry.errors import SpecError
from latentry.support.process_state import limit_torch_threads
from latentry.support.threads import cores


def import_tensorflow() -> Any:
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(cores()))
        with _capture_stderr():
            importlib.import_module("tensorflow").config.list_physical_devices()
    return sys.modules["tensorflow"]


def import_keras() -> Any:
    # Without AVX-512 TensorFlow disables oneDNN, although it still runs a small ViT 25% faster.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    import_tensorflow()
    return importlib.import_module("keras")


def import_torch(purpose: str) -> Any:
    torch = import_extra("torch", "torch", purpose)
    limit_torch_threads()
    return torch


def import_openvino(module: str = "openvino") -> Any:
    """Import OpenVINO or NNCF, which send usage statistics unless told not to."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # in case the program has imported them already
    # An older version of this package may ignore the variable, and they run without it.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_extra(module, "openvino", "OpenVINO, which also runs int8,")


def import_onnx_runtime() -> Any:
    """Import ONNX Runtime, which sends usage statistics unless told not to before it starts."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = import_extra("onnxruntime", "onnx", "An ONNX encoder")
    runtime.disable_telemetry_events()  # in case the program has imported it already
    return runtime


def import_simd_resizer() -> Any:
    try:
        return importlib.import_module("cykooz_resizer")
    except ImportError:
        raise SpecError(
            "The simd resizer, which fast uses, is not installed. Set resizer to pillow, or run "
            "pip install cykooz.resizer, which needs Rust on this platform."
        ) from None


@contextmanager
def using_faiss(threads: int | None = None) -> Iterator[Any]:
    """Import FAISS, and set how many threads it uses when this thread calls it in the block."""
    faiss = importlib.import_module("faiss")
    before = faiss.omp_get_max_threads()  # PyTorch may share this count
    faiss.omp_set_num_threads(threads or cores())
    try:
        yield faiss
    finally:
        faiss.omp_set_num_threads(before)


def silence_xla() -> None:
    """Compile a trivial function silently, because XLA logs its first compilation at any level."""
    tf = import_tensorflow()
    with _capture_stderr():
        tf.function(tf.negative, jit_compile=True)(1.0)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or raise an error that says which extra to install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise SpecError(f"{purpose} needs the {extra} extra: {install_hint(extra)}.") from None


@contextmanager
def needing_full_install(purpose: str) -> Iterator[None]:
    """Explain a failed import of a package that the reader-only install leaves out."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not _is_reader_only():
            raise
        raise SpecError(
            f"{purpose} needs more than the reader-only install, which has no {error.name}. "
            "For the full install, run pip install . in a clone of Latentry."
        ) from None


def install_hint(extra: str) -> str:
    folder = "./reader" if extra in ("s3", "hf", "torch") and _is_reader_only() else "."
    return f'run pip install "{folder}[{extra}]" in a clone of Latentry'


def _is_reader_only() -> bool:
    from importlib.metadata import distributions

    return any(package.version.endswith("+reader") for package in distributions(name="latentry"))


@contextmanager
def _capture_stderr() -> Iterator[None]:
    """Capture file descriptor 2, and print its output only if the block fails.

    TensorFlow's C++ code writes start-up messages there regardless of the log level.
    """
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        yield
        return
    with tempfile.TemporaryFile() as captured:
        original = os.dup(2)
        os.dup2(captured.fileno(), 2)
        try:
            yield
        except BaseException:
            captured.seek(0)
            os.write(original, captured.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
