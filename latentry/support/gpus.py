"""Find the machine's NVIDIA GPUs without importing a framework."""

import os
import shutil
import subprocess


def has_gpu() -> bool:
    """Return whether the machine has a GPU that the user has not hidden from this process."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and bool(_installed_gpus())


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` would name them."""
    devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return _installed_gpus() if devices is None else devices.split(",")


def _installed_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if listing.returncode else listing.stdout.splitlines()
