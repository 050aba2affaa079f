"""Whole commands, timed from outside, where the peer is Latentry itself."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from benchmarks import inputs
from benchmarks.files import first_photos


def timed(folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    started = time.perf_counter()
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=variables, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def latentry(folder: Path, command: str) -> tuple[float, float]:
    return timed(folder, "-m", "latentry", *command.split())


def memory(folder: Path, photos: Path, repeats: int) -> None:
    """The MAE job of the first race, on ten times the images. Run once."""
    inputs.photos_and_mae(folder, photos, 10_000)
    (folder / "tenth").mkdir()
    for file in map(Path, first_photos(folder, 1000)):
        (folder / "tenth" / file.name).hardlink_to(file)
    for source, count in (("tenth", 1000), ("photos", 10_000)):
        shutil.rmtree(folder / ".latentry/cache")
        flags = "--encoder checkpoint:a_encoder@1.0.0 --output tokens --dtype bfloat16"
        seconds, megabytes = latentry(folder, f"encode {source} --name {source} {flags}")
        print(f"  {count:6,} images {seconds:6.1f} s {megabytes:7,.0f} MB")


def start_up(folder: Path, photos: Path, repeats: int) -> None:
    timed(folder, "-c", "import latentry; latentry.save([1], name='a')")
    for command in ("--help", "ls"):
        print(
            f"  latentry {command:8} "
            f"{median(latentry(folder, command)[0] for _ in range(repeats)):5.2f} s"
        )


def scan(folder: Path, photos: Path, repeats: int) -> None:
    """100,000 files in two splits of 100 classes, against listing them with `os.walk`."""
    inputs.photos(folder, photos, 100)
    originals = list(map(Path, first_photos(folder, 100)))
    paths = [
        folder / f"tree/{'val' if n % 11 == 0 else 'train'}/{n % 100}/{n}.jpg"
        for n in range(100_000)
    ]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.hardlink_to(originals[number % 100])
    walk = "import os; [os.stat(f'{top}/{n}') for top, _, names in os.walk('tree') for n in names]"

    def measure(label: str) -> None:
        runs = [
            (latentry(folder, "scan tree")[0], timed(folder, "-c", walk)[0]) for _ in range(repeats)
        ]
        seconds, walking = map(median, zip(*runs, strict=True))
        print(f"  {label:24} {seconds:5.1f} s, {seconds / walking:4.1f} times os.walk with stat")

    measure("100,000 images")
    for split, listed in (("train", paths[::2]), ("dev", paths[1::2])):
        lines = (
            f"{path.relative_to(folder / 'tree')}\n" for path in listed if "train" in path.parts
        )
        (folder / f"tree/{split}.txt").write_text("".join(lines))
    measure("with split lists")
    for split in ("train", "dev"):
        (folder / f"tree/{split}.txt").unlink()
    for path in paths:
        path.with_suffix(".txt").write_text(f"A photo, number {path.stem}.")
    measure("with a caption for each")


def warm_encode(folder: Path, photos: Path, repeats: int) -> None:
    """A new set of 12 tiny images, in a process that has made one, against the Dagster job."""
    from latentry import encode
    from latentry.api.job import run_job
    from latentry.project.loading import load_project

    (folder / "images").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(12, 16, 16, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"images/{number}.png")
    encoder = {"kind": "py", "function": "benchmarks.scaling:light", "path": os.getcwd()}
    project = {
        "images": {"a": {"path": "images"}},
        "latents": {"a": {"images": "a", "encoder": "e"}},
    }
    project["encoders"] = {"e": encoder | {"preprocess": {"size": 8}}}
    (folder / "latentry.yaml").write_text(json.dumps(project))
    sides = {
        "latentry.encode": lambda store: encode(
            folder / "images", name="b", encoder=encoder, size=8, store=store, quiet=True
        ),
        "the Dagster job": lambda store: run_job(
            load_project(folder / "latentry.yaml", store), "a"
        ),
    }
    for number, (side, run) in enumerate(sides.items()):
        seconds = []
        for store in (folder / f"store-{number}-{n}" for n in range(3 * repeats + 1)):
            started = time.process_time()
            run(store)
            seconds.append(time.process_time() - started)
        history = sum(file.stat().st_size for file in store.glob("dagster/**/*"))
        print(f"  {side:18}{median(seconds[1:]):5.2f} CPU s, {history:9,} bytes of history")


def with_stage_times(folder: Path, command: str) -> tuple[float, float, dict[str, float]]:
    """Like `latentry`, for `encode`. Also return the seconds of each stage."""
    seconds, megabytes = timed(folder, "-m", "benchmarks.stage_times", *command.split())
    return seconds, megabytes, json.loads((folder / "stages.json").read_text())
