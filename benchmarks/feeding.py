"""How fast files become batches: `latentry encode` with an encoder that costs nothing."""

import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

import latentry
from benchmarks import inputs, runs

PHOTOS = 8000
ENCODE = "encode photos --name a --size 224 --batch-size 32 --encoder py:benchmarks.scaling:free"

_SAMPLES_PER_SECOND = 200
# A thread that waits for a core while it has the GIL would count too, so the helpers give way.
_WITH_IDLE_HELPERS = """
from latentry.cli import main
from latentry.support import helpers
helpers._START = "import os; os.nice(19); " + helpers._START
main()
"""


def against_a_loader(folder: Path, photos: Path, repeats: int) -> None:
    inputs.different_photos(folder, photos, PHOTOS)
    times = defaultdict(list)
    for _ in range(repeats):
        times["the script"] += [runs.timed(folder, "-m", "benchmarks.loader_script", "photos", "a")[0]]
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
    """Sample which stage holds the GIL. Needs py-spy."""
    inputs.different_photos(folder, photos, PHOTOS)
    spy = ["py-spy", "record", "--gil", "-f", "raw", "-o", "stacks", "-r", str(_SAMPLES_PER_SECOND)]
    stages = {"indexing": "stamps.py", "decoding and encoding": "", "validation": "validat"}
    held = defaultdict(list)
    for _ in range(repeats):
        shutil.rmtree(folder / ".latentry", ignore_errors=True)
        command = [*spy, "--", sys.executable, "-c", _WITH_IDLE_HELPERS, *ENCODE.split()]
        subprocess.run(command, cwd=folder, capture_output=True)
