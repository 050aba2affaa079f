"""Find the machine's GPUs, if possible without importing a framework."""

import importlib
import os
import shutil
import subprocess
from importlib.util import find_spec

# Device files of NVIDIA, Jetson, ROCm and WSL. The last two can exist without a usable GPU.
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/nvhost-gpu", "/dev/kfd", "/dev/dxg")


def has_gpu() -> bool:
    """Return whether the machine has a GPU that the user has not hidden from this process."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and bool(_installed_gpus())


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` would name them."""
    devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return _installed_gpus() if devices is None else devices.split(",")


def _installed_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        if not (any(map(os.path.exists, _DRIVER_FILES)) and find_spec("torch")):
            return []
        return list(map(str, range(importlib.import_module("torch").cuda.device_count())))
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if listing.returncode else listing.stdout.splitlines()
