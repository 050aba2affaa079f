"""Leaks planted in Imagenette, against cleanvision and imagededup. Needs LATENTRY_TEST_DATA."""

import os
import shutil
import time
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image

import latentry
from benchmarks import runs

LEAKS = 160


def leaks(folder: Path, photos: Path, repeats: int) -> None:
    """Run once. Latentry's time is a whole process, and the peers' leave out their imports."""
    from cleanvision import Imagelab
    from imagededup.methods import PHash

    planted = _plant(root := folder / "photos")

    def show(tool: str, seconds: float, groups: Iterable[Iterable[str]]) -> None:
        names = (sorted(Path(path).name for path in group) for group in groups)
        pairs = {pair for group in names for pair in combinations(group, 2)}
        found = f"{len(pairs & planted)} of {LEAKS} found, and {len(pairs - planted)} other pairs"
        print(f"  {tool:32}{seconds:7.1f} s  {found}", flush=True)

    command = "encode photos --name a --encoder hf:facebook/dinov2-small"
    seconds, _, stages = runs.with_stage_times(folder, command)
    groups = [
        flag.ids
        for flag in latentry.load("a", store=folder / ".latentry").report.lists["split_leaks"]
    ]
    show("Latentry, with encoding", seconds, groups)
    show("Latentry's validation alone", stages["validation_report"], groups)

    started = time.perf_counter()
    lab = Imagelab(str(root), verbose=False)
    lab.find_issues({"near_duplicates": {}}, verbose=False)
    show("cleanvision", time.perf_counter() - started, lab.info["near_duplicates"]["sets"])

    started = time.perf_counter()
    matches = PHash(verbose=False).find_duplicates(root, recursive=True)
    pairs = [(path, other) for path, others in matches.items() for other in others]
    show("imagededup, PHash", time.perf_counter() - started, pairs)


def _plant(root: Path) -> set[tuple[str, str]]:
    """Copy train photos into val, at four scales and three JPEG qualities."""
    shutil.copytree(Path(os.environ["LATENTRY_TEST_DATA"], "imagenette"), root)
    files, planted = sorted(root.glob("train/*/*")), set()
    for number, place in enumerate(np.random.default_rng(0).permutation(len(files))[:LEAKS]):
        file, scale = files[place], (0.5, 0.7, 0.85, 1.3)[number % 4]
        copy = root / "val" / file.parent.name / f"{file.name}.jpg"
        with Image.open(file) as image:
            resized = image.resize([round(side * scale) for side in image.size])
        resized.save(copy, quality=(30, 60, 90)[number % 3])
        planted.add((file.name, copy.name))
    return planted
