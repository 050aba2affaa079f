"""Name the device that a model runs on, and notice a GPU that its framework cannot see."""

import sys
from collections.abc import Callable, Collection
from importlib.util import find_spec
from typing import Any, NamedTuple

from latentry.support.gpus import has_gpu
from latentry.support.imports import import_tensorflow, import_torch, install_hint
from latentry.support.progress import log

CUDA_PROVIDER = "CUDAExecutionProvider"

_FIXES = {
    "TensorFlow": f"Install its CUDA libraries: {install_hint('gpu')}",
    "PyTorch": "Install a CUDA build of PyTorch that the GPU's driver supports",
    "ONNX Runtime": 'Replace the package onnxruntime with "onnxruntime-gpu[cuda,cudnn]"',
    "JAX": "Install its CUDA plugin",
}


class Device(NamedTuple):
    name: str = "CPU"
    warning: str | None = None
    runtime: str | None = None  # the library that runs the model, unless a function chooses it

    @property
    def is_cpu(self) -> bool:
        return self.name == "CPU"

    def announce(self, work: str) -> None:
        log.info(f"{work} on {self.name}.")
        if self.warning:
            log.warning(self.warning)


CPU = Device()


def tensorflow_device() -> Device:
    config = import_tensorflow().config
    if not (gpus := config.get_visible_devices("GPU")):
        return _cpu("TensorFlow")
    details = config.experimental.get_device_details(gpus[0])
    return _gpu(details.get("device_name", gpus[0].name), "TensorFlow")


def best_torch_device() -> str:
    """Return the device for a PyTorch model that Latentry loads: a GPU, if there is one."""
    torch = sys.modules["torch"]
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def torch_device(device: Any = None) -> Device:
    """Describe a `torch.device`, or else the one that PyTorch offers."""
    cuda = sys.modules["torch"].cuda
    if device is not None and device.type == "mps":
        return _gpu("Apple MPS", "PyTorch")
    if device is not None and device.type not in ("cpu", "cuda"):
        return Device(str(device), runtime="PyTorch")
    if not cuda.is_available():
        return _cpu("PyTorch")
    if device is not None and device.type == "cpu":
        warning = "PyTorch sees a GPU, but the module is on the CPU. Call its cuda()."
        return Device(warning=warning, runtime="PyTorch")
    return _gpu(cuda.get_device_name(device), "PyTorch")


def onnx_device(providers: Collection[str]) -> Device:
    return _gpu("CUDA", "ONNX Runtime") if CUDA_PROVIDER in providers else _cpu("ONNX Runtime")


def function_device(libraries: Collection[str]) -> Device:
    """Describe where the user's function can run. It may still choose the CPU over a GPU."""
    finders: dict[str, Callable[[], Device]] = {
        "torch": torch_device,
        "tensorflow": tensorflow_device,
        "jax": _jax_device,
        "onnxruntime": lambda: onnx_device(sys.modules["onnxruntime"].get_available_providers()),
    }
    aliases = {"jaxlib": "jax", "flax": "jax"}
    if "keras" in libraries:
        aliases["keras"] = sys.modules["keras"].backend.backend()
    used = {aliases.get(library, library) for library in libraries}
    devices = [find() for library, find in finders.items() if library in used]
    if gpus := [device for device in devices if not device.is_cpu]:
        return Device(f"the function's choice of CPU or {gpus[0].name}")
    return devices[0]._replace(runtime=None) if devices else CPU


def needs_pytorch() -> bool:
    """Return whether PyTorch is installed, and TensorFlow either is not or lacks its GPU."""
    if not (find_spec("torch") and find_spec("transformers")):
        return False
    if not find_spec("tensorflow"):
        return True
    return has_gpu() and import_torch("A GPU").cuda.is_available() and tensorflow_device().is_cpu


def _jax_device() -> Device:
    device = sys.modules["jax"].devices()[0]
    return _cpu("JAX") if device.platform == "cpu" else Device(device.device_kind)


def _gpu(name: str, framework: str) -> Device:
    return Device(f"GPU ({name})", runtime=framework)


def _cpu(framework: str) -> Device:
    if not has_gpu():
        return Device(runtime=framework)
    return Device(
        runtime=framework,
        warning=f"This machine has a GPU that {framework} cannot see, so the CPU is used. "
        f"{_FIXES[framework]}. To choose the CPU, set CUDA_VISIBLE_DEVICES to -1.",
    )
