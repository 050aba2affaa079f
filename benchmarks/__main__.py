"""python -m benchmarks --photos FOLDER [--torch-python PATH] [--repeats N] [NAME ...]"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from benchmarks import (
    cleaning,
    commands,
    comparing,
    diffusion,
    feeding,
    growth,
    identity,
    inputs,
    million,
    query,
    regions,
    remote,
    runs,
    shuffling,
)


class Race(NamedTuple):
    prepare: Callable[[Path, Path, int], None]
    small: int
    large: int
    tolerance: float  # on the relative distance between two sides' outputs
    sides: tuple[str, ...]  # ours first


def sides(module: str, *names: str) -> tuple[str, ...]:
    return tuple(name if ":" in name else f"{module}:{name}" for name in names)


DECODERS = sides("decoding", "latentry_fast", "latentry_exact", "pillow", "tf_data")
VAES = sides("diffusion", "whole_job", "diffusers_script")
READERS = sides("records", "batches", "to_tf", "batch_then_parse", "tfds_as_dataset")
LOADERS = sides(
    "shuffling",
    *(
        "to_torch",
        "to_torch_workers",
        "npy_files",
        "npy_files_workers",
        "litdata",
        "litdata_workers",
    ),
)
RACES = {
    "mae": Race(
        inputs.photos_and_mae,
        32,
        768,
        0.05,
        sides("encoding", "mae", "usual_script", "tuned_script", "forward"),
    ),
    "resnet": Race(inputs.photos, 16, 400, 1e-3, sides("encoding", "resnet", "pytorch:resnet")),
    "siglip": Race(inputs.photos, 16, 112, 1e-3, sides("encoding", "siglip", "pytorch:siglip")),
    "vae": Race(diffusion.published_vae, 16, 112, 1e-3, VAES),
    "small_vae": Race(diffusion.small_vae, 200, 1700, 1e-3, VAES),
    "decode_web": Race(inputs.photos, 32, 1000, 0.05, DECODERS),
    "decode_12mp": Race(inputs.large_photos, 4, 36, 0.05, DECODERS),
    "write_large": Race(
        inputs.large_rows, 64, 4000, 0, sides("records", "save", "tfds_write", "plain_file")
    ),
    "write_small": Race(
        inputs.small_rows, 1000, 100_000, 0, sides("records", "save", "tfds_write", "example_loop")
    ),
    "read_large": Race(inputs.large_release, 256, 8000, 0, READERS),
    "read_small": Race(inputs.small_release, 1000, 300_000, 0, READERS),
    "shuffle_large": Race(shuffling.prepare_large, 8000, 8000 * shuffling.EPOCHS, 0, LOADERS),
    "shuffle_small": Race(shuffling.prepare_small, 50_000, 50_000 * shuffling.EPOCHS, 0, LOADERS),
    "workers": Race(
        inputs.tiny_images, 64, 2400, 1e-6, sides("scaling", "two_workers", "one_worker")
    ),
}
TIMED_RUNS = {
    "commands": commands.whole_commands,
    "feeding": feeding.against_a_loader,
    "gil": feeding.gil,
    "memory": runs.memory,
    "vae_memory": diffusion.memory,
    "start_up": runs.start_up,
    "warm_encode": runs.warm_encode,
    "million": million.million,
    "append": growth.append,
    "append_s3": growth.append_on_s3,
    "overlap": growth.overlap,
    "ten_million": growth.ten_million,
    "search": million.search,
    "compare": comparing.two_sets,
    "cleaning": cleaning.cleaning,
    "regions": regions.against_a_script,
    "video_memory": regions.video_memory,
    "scan": runs.scan,
    "identity": identity.recognise,
    "query": query.one_query,
    "s3": remote.shuffled_epoch,
}


def run_side(side: str, folder: Path, race: Race, torch_python: str) -> dict[str, Any]:
    python = torch_python if side.startswith("pytorch") else sys.executable
    command = [python, "-m", "benchmarks.side", side, str(folder), str(race.small), str(race.large)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent.parent)
    if done.returncode:
        sys.exit(f"{side} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def run_race(race: Race, folder: Path, options: argparse.Namespace) -> None:
    race.prepare(folder, options.photos, race.large)
    entered = [side for side in race.sides if options.torch_python or "pytorch" not in side]
    results: dict[str, list[dict[str, Any]]] = {side: [] for side in entered}
    for _ in range(options.repeats):  # in turn, so that a slow minute of the machine hits all
        for side in entered:
            results[side].append(run_side(side, folder, race, options.torch_python))
    keys = ("rate", "whole", "start_up", "megabytes")
    medians = {
        side: [median(r[key] for r in runs) for key in keys] for side, runs in results.items()
    }
    ours = np.array(results[entered[0]][0]["output"])
    print(
        f"  {'':30}{'steady/s':>11}{'ours is':>9}{'whole/s':>11}{'start-up':>10}{'peak MB':>9}  "
        "apart"
    )
    for side, (rate, whole, start_up, megabytes) in medians.items():
        apart = np.linalg.norm(results[side][0]["output"] - ours) / np.linalg.norm(ours)
        ratio = medians[entered[0]][0] / rate
        print(
            f"  {side:30}{rate:11,.1f}{ratio:8.2f}x{whole:11,.1f}{start_up:9.1f}s{megabytes:9,.0f} "
            f" {apart:.0e}"
        )
        if not apart <= race.tolerance:
            sys.exit(f"{side} does not give the same output, so the comparison is invalid.")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join([*RACES, *TIMED_RUNS]))
    parser.add_argument("--photos", type=Path, required=True, help="a folder of web-size JPEGs")
    parser.add_argument("--torch-python", help="a Python that has torch, transformers and pillow")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", LITDATA_DISABLE_VERSION_CHECK="1")
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # Latentry turns it on, so the peers get it too
    for name in options.names or [*RACES, *TIMED_RUNS]:
        print(name, flush=True)
        with TemporaryDirectory() as folder:
            if name in RACES:
                run_race(RACES[name], Path(folder), options)
            else:
                TIMED_RUNS[name](Path(folder), options.photos, options.repeats)


main()
