"""`latentry encode` with DINOv2 against scripts, as whole processes whose models are cached."""

import os
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

import latentry
from benchmarks import inputs, runs
from benchmarks.files import REPOS, first_photos

PHOTOS, FEW = 1500, 8

_FLAGS = {"native": "--runtime native", "int8": "--precision int8", "float32": ""}
_MODELS = ("checkpoints", "quantized", "pins", "models", "descriptions", "latentry-store.json")


def whole_commands(folder: Path, photos: Path, repeats: int) -> None:
    inputs.different_photos(folder, photos, PHOTOS + FEW)
    paths = list(map(Path, first_photos(folder, PHOTOS + FEW)))
    (folder / "few").mkdir()
    (folder / "first").mkdir()
    for path in paths[PHOTOS:]:
        path.rename(folder / "few" / path.name)
    for path in paths[:64]:
        (folder / "first" / path.name).hardlink_to(path)
    for label, side in (("import and convert", "float32"), ("calibrate", "int8")):
        seconds, megabytes = _encode(folder, "first", side)
        print(f"  once, to {label:19} {seconds:6.1f} s {megabytes:6,.0f} MB", flush=True)
    runs.timed(folder, "-m", "benchmarks.openvino_script")
    os.environ["HF_HUB_OFFLINE"] = "1"  # so that no script waits for the hub

    results: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    cosines = {}
    for source in ("few", "few", "few", "photos") * repeats:
        for script in ("pytorch", "openvino_script"):
            results[source, script] += [
                runs.timed(folder, "-m", f"benchmarks.{script}", source, script)
            ]
        vectors = {
            script: np.load(folder / f"{script}.npy") for script in ("pytorch", "openvino_script")
        }
        for side in _FLAGS:
            forget_latents(folder / ".latentry")
            results[source, side] += [_encode(folder, source, side)]
            rows = latentry.load("a", store=folder / ".latentry")["train"].to_numpy()
            vectors[side] = rows["latent"][np.argsort(rows["id"])]
        cosines |= {(source, side): _cosines(x, vectors["pytorch"]) for side, x in vectors.items()}
    results["few", "unchanged"] = [_encode(folder, "photos", "float32") for _ in range(3 * repeats)]
    del os.environ["HF_HUB_OFFLINE"]

    print(f"  {'':24}{'seconds':>8}{'PyTorch is':>12}{'peak MB':>9}  cosine: mean, lowest")
    for (source, side), timings in results.items():
        seconds, megabytes = map(median, zip(*timings, strict=True))
        ratio = median(run[0] for run in results[source, "pytorch"]) / seconds
        cosine = cosines.get((source, side), np.ones(1))
        label = f"{PHOTOS if source == 'photos' or side == 'unchanged' else FEW:5,} {side}"
        agreement = f"{cosine.mean():.6f}, {cosine.min():.6f}"
        print(f"  {label:24}{seconds:8.2f}{ratio:11.2f}x{megabytes:9,.0f}  {agreement}")
        if cosine.min() < (0.9 if side == "int8" else 0.9999):
            sys.exit(f"{side} does not give the same output, so the comparison is invalid.")


def _encode(folder: Path, source: str, side: str) -> tuple[float, float]:
    flags = f"--name a --encoder hf:{REPOS['dinov2']} {_FLAGS[side]}"
    return runs.latentry(folder, f"encode {source} {flags}")


def forget_latents(store: Path) -> None:
    """Empty the store of all but its models."""
    for path in store.iterdir():
        if path.name == "cache":
            forget_latents(path)
        elif not path.name.startswith(_MODELS):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(1) / lengths
