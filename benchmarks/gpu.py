"""python -m benchmarks.gpu [--images N] [--depth N] [--precision NAME] [--repeats N]

Times the whole of `latentry encode`, from JPEG files to a release, beside a tuned PyTorch script
and the bare forward pass. The JPEGs are generated, and the ViT-B/16 has random weights, so no
network is needed. docs/reference/devices.md says what to install.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
from PIL import Image

import latentry
from benchmarks import gpu_script
from latentry.support.threads import cores

# On PyTorch, as the script is, even if TensorFlow is installed.
_ENCODE = "import sys; sys.modules['tensorflow'] = None; from latentry.cli import main; main()"
_PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": {"height": 224, "width": 224}}
_TIMED_BATCHES = 50


def write_photo(folder: Path, number: int) -> None:
    """Coarse shapes and fine grain, with a web photo's size in pixels and in bytes."""
    random = np.random.default_rng(number)
    coarse = Image.fromarray(random.integers(12, 244, (18, 24, 3), np.uint8)).resize((500, 375))
    pixels = (
        np.asarray(coarse).clip(12, 243) - 12 + random.integers(25, size=(375, 500, 1), dtype="u1")
    )
    Image.fromarray(pixels).save(folder / f"{number:07}.jpg", quality=95)


def forward_seconds(folder: Path, options: argparse.Namespace) -> float:
    """Return how long all the images would take, in batches that are on the device already."""
    encode = gpu_script.load(str(folder / "model"), options.precision, compiled=False)
    size = min(gpu_script.BATCH, options.images)
    batch = torch.zeros(size, 224, 224, 3, dtype=torch.uint8, device=gpu_script.DEVICE)
    count = min(_TIMED_BATCHES, options.images // size)
    encode(batch).cpu()
    started = time.perf_counter()
    torch.cat([encode(batch) for _ in range(count)]).cpu()  # which waits for the device
    return (time.perf_counter() - started) * options.images / (count * size)


def seconds_of(*arguments: object) -> float:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return time.perf_counter() - started


def race(folder: Path, options: argparse.Namespace) -> dict[str, float]:
    photos, model, store, array = (folder / n for n in ("photos", "model", "store", "script.npy"))
    flags = "--name", "a", "--store", store, "--precision", options.precision, "--runtime", "native"
    script = "-m", "benchmarks.gpu_script", photos, model, options.precision, array
    sides = {
        "latentry encode": partial(
            seconds_of, "-c", _ENCODE, "encode", photos, "--encoder", model, *flags
        ),
        "the script": partial(seconds_of, *script),
        "the forward pass": partial(forward_seconds, folder, options),
    }
    if gpu_script.DEVICE == "cuda":
        sides["the script, compiled"] = partial(seconds_of, *script, "compile")
    runs = []
    for _ in range(options.repeats):
        shutil.rmtree(store, ignore_errors=True)
        runs.append({name: side() for name, side in sides.items()})
    latents = latentry.load("a", store=store)
    rows, theirs = latents["train"].to_numpy(), np.load(array)
    errors = np.linalg.norm(rows["latent"][np.argsort(rows["id"])] - theirs, axis=1)
    if (
        not (errors / np.linalg.norm(theirs, axis=1)).max()
        < gpu_script.TOLERANCES[options.precision]
    ):
        sys.exit("The two sides do not give the same output, so the comparison is invalid.")
    print(f"{latents.lineage.devices[0]}, {cores()} cores, PyTorch {torch.__version__}")
    return {name: median(run[name] for run in runs) for name in sides}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--depth", type=int, default=12)
    parser.add_argument("--precision", choices=gpu_script.TOLERANCES, default="mixed_bfloat16")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as name, ThreadPoolExecutor(cores()) as pool:
        (photos := Path(name, "photos")).mkdir()
        list(pool.map(partial(write_photo, photos), range(options.images)))
        torch.manual_seed(0)
        config = transformers.ViTConfig(num_hidden_layers=options.depth)
        transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(Path(name, "model"))
        Path(name, "model/preprocessor_config.json").write_text(json.dumps(_PROCESSOR))
        seconds = race(Path(name), options)
    print(f"{'':22}{'seconds':>9}{'images/s':>10}{'ours is':>9}")
    for side, taken in seconds.items():
        ratio = taken / seconds["latentry encode"]
        print(f"{side:22}{taken:9.1f}{options.images / taken:10,.1f}{ratio:8.2f}x")


if __name__ == "__main__":
    main()
