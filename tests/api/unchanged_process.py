"""Calls Latentry as a seeded program would, and fails if a call changes the process.

python unchanged_process.py ENCODER [workers] [torch]
"""

import logging
import multiprocessing
import os
import random
import sys
import warnings

import numpy as np
from PIL import Image, PngImagePlugin
from threadpoolctl import threadpool_info

import latentry


def state():
    found = {
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "Pillow's limits": (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK),
        "random": random.getstate(),
        "numpy's random": repr(np.random.get_state()[1:3]),
        "threads": {
            pool["filepath"]: pool["num_threads"]
            for pool in threadpool_info()
            if pool["filepath"] in pools
        },
        "start method": multiprocessing.get_start_method(allow_none=True),
        "logger class": logging.getLoggerClass(),
        "log levels": [logging.getLogger(name).level for name in ("", "latentry")],
    }
    if "torch" in sys.argv:
        mkldnn, cudnn = torch.backends.mkldnn, torch.backends.cudnn
        switches = [torch.backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, cudnn.conv]
        found |= {
            "PyTorch's threads": torch.get_num_threads(),
            "PyTorch's random": torch.get_rng_state().tolist(),
            "TF32": [switch.fp32_precision for switch in switches],
        }
    return found


def check(name, call):
    before = state()
    result = call()
    changed = {key: (before[key], now) for key, now in state().items() if now != before[key]}
    assert not changed, f"{name} changed {list(changed)}: {changed}"[:2500]
    if tf := sys.modules.get("tensorflow"):
        assert tf.config.experimental.tensor_float_32_execution_enabled()
    return result


def encode(name, **options):
    return latentry.encode("photos", name=name, encoder=sys.argv[1], quiet=True, **options)


if __name__ == "__main__":
    if "torch" in sys.argv:
        import torch

        torch.set_num_threads(int(os.environ["TORCH_THREADS"]))
        torch.backends.fp32_precision = "tf32"
    random.seed(0)
    np.random.seed(0)
    pools = {pool["filepath"] for pool in threadpool_info()}

    check("save", lambda: latentry.save({"x": np.arange(3)}, name="rows", quiet=True))
    if "workers" in sys.argv:
        check("encode with workers", lambda: encode("shared", workers=2, store="other"))
    latents = check("encode", lambda: encode("alone"))
    check("embed", lambda: latents.embed("photos/0.png"))
    check("search", lambda: latents.search(image="photos/0.png"))
    check("export", lambda: latents.export("exported"))
    if "torch" in sys.argv:  # the slower tests, which can wait for TensorFlow
        check("to_tf", lambda: latents["train"].to_tf(2))
