"""How fast files become batches: `latentry encode` with an encoder that costs nothing."""

import shutil
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

import latentry
from benchmarks import inputs, runs

PHOTOS = 8000
ENCODE = "encode photos --name a --size 224 --batch-size 32 --encoder py:benchmarks.scaling:free"


def against_a_loader(folder: Path, photos: Path, repeats: int) -> None:
    inputs.different_photos(folder, photos, PHOTOS)
    times = defaultdict(list)
    for _ in range(repeats):
        times["the script"] += [
            runs.timed(folder, "-m", "benchmarks.loader_script", "photos", "a")[0]
        ]
        for side, flag in (("fast", "--fast"), ("exact", "")):
            shutil.rmtree(folder / ".latentry", ignore_errors=True)
            seconds, _, stages = runs.with_stage_times(folder, f"{ENCODE} {flag}")
            times[side] += [seconds]
            times[f"{side}, without validation"] += [seconds - stages["validation_report"]]
    rows = latentry.load("a", store=folder / ".latentry")["train"].to_numpy()
    ours, theirs = rows["latent"][np.argsort(rows["id"])], np.load(folder / "a.npy")
    # torchvision rounds the resized size and the crop's offset in its own way.
    if not np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < 0.15:
        sys.exit("The two sides do not give the same output, so the comparison is invalid.")
    for side, seconds in times.items():
        ratio = median(times["the script"]) / median(seconds)
        print(f"  {side:28}{median(seconds):6.1f} s{ratio:6.2f}x", flush=True)


def gil(folder: Path, photos: Path, repeats: int) -> None:
    inputs.different_photos(folder, photos, PHOTOS)
    held = []
    for _ in range(repeats):
        shutil.rmtree(folder / ".latentry", ignore_errors=True)
        runs.timed(folder, "-m", "benchmarks.gil_time", *ENCODE.split())
        held.append(float((folder / "gil.txt").read_text()))
    print(f"  {median(held) / PHOTOS * 1000:.2f} ms an image, to index, decode, encode and write")
