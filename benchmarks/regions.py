"""Boxes, tiles and frames against a PyTorch script, as whole processes."""

import json
import os
import shutil
import sys
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

import latentry
from benchmarks import runs
from benchmarks.commands import forget_latents
from benchmarks.regions_script import RATE, REPOS, TILE

_FLAGS = {"boxes": "--boxes boxes.json", "tiles": f"--tiles {TILE}", "frames": f"--frames {RATE}"}


def against_a_script(folder: Path, photos: Path, repeats: int) -> None:
    _write_inputs(folder, photos)
    for name, repo in REPOS.items():  # to import and convert them
        runs.latentry(folder, f"encode boxes --name {name} --encoder hf:{repo} --limit 8")
    os.environ["HF_HUB_OFFLINE"] = "1"
    for (name, repo), (kind, flags) in product(REPOS.items(), _FLAGS.items()):
        commands = {
            f"benchmarks.regions_script {kind} {name}": list[float](),
            f"latentry encode {kind} --name {name} --encoder hf:{repo} {flags}": [],
        }
        for _, (command, seconds) in product(range(repeats), commands.items()):
            forget_latents(folder / ".latentry")
            seconds.append(runs.timed(folder, "-m", *command.split())[0])
        rows = latentry.load(name, store=folder / ".latentry")["train"].to_numpy()
        theirs = np.load(folder / f"{kind}.npz")
        ours = rows["latent"][np.argsort(rows["id"])]
        expected = theirs["latent"][np.argsort(theirs["id"])]
        if np.linalg.norm(ours - expected) > 0.01 * np.linalg.norm(expected):
            sys.exit(f"The script gives other {kind}, so the comparison is invalid.")
        script, own = map(median, commands.values())
        times = f"{own:5.1f} s, the script {script:5.1f} s, {script / own:.2f}x"
        print(f"  {name:9}{len(ours):,} {kind:7}{times}", flush=True)
    del os.environ["HF_HUB_OFFLINE"]


def video_memory(folder: Path, photos: Path, repeats: int) -> None:
    """Frames of a 720p video, with ResNet-18. Run once."""
    encoder = f"--name a --encoder hf:{REPOS['resnet18']}"
    for seconds, rates in {5: [1], 300: [1], 3000: [0.1, 1]}.items():
        _write_video(folder / f"{seconds}/a.mp4", _mosaic(_photos(photos), 8, 4), seconds, rate=5)
        for rate in rates:
            time, megabytes = runs.latentry(folder, f"encode {seconds} {encoder} --frames {rate}")
            forget_latents(folder / ".latentry")
            if seconds > 5:  # the first run converts the model
                rows = f"{seconds:6,} s of video, {seconds * rate:5,.0f} rows"
                print(f"  {rows}: {time:6.1f} s {megabytes:7,.0f} MB", flush=True)
        shutil.rmtree(folder / str(seconds))


def _photos(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


def _mosaic(paths: list[Path], across: int, down: int) -> Image.Image:
    image = Image.new("RGB", (across * TILE, down * TILE))
    for (x, y), path in zip(product(range(across), range(down)), cycle(paths)):
        image.paste(Image.open(path).convert("RGB").resize((TILE, TILE)), (x * TILE, y * TILE))
    return image


def _write_inputs(folder: Path, photos: Path) -> None:
    paths = list(islice(cycle(_photos(photos)), 1500))
    images, annotations = [], []
    for kind in _FLAGS:
        (folder / kind).mkdir()
    for n in range(250):
        _mosaic(paths[6 * n : 6 * n + 6], 3, 2).save(folder / f"boxes/{n}.jpg", quality=90)
        images.append({"id": n, "file_name": f"{n}.jpg"})
        corners = product(range(16, 3 * TILE, TILE), range(16, 2 * TILE, TILE))
        annotations += [{"image_id": n, "bbox": [x, y, 220, 200]} for x, y in corners]
    (folder / "boxes.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    for n in range(6):
        _mosaic(paths[250 * n :], 25, 10).save(folder / f"tiles/{n}.jpg", quality=90)
        _write_video(folder / f"frames/{n}.mp4", _mosaic(paths[250 * n :], 60, 4), 50, rate=25)


def _write_video(path: Path, scene: Image.Image, seconds: int, rate: int) -> None:
    """Pan across a scene, in H.264 at 720p."""
    import av

    path.parent.mkdir(exist_ok=True)
    pixels = np.asarray(scene)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", rate, {"preset": "ultrafast"}, width=1280, height=720
        )
        for number in range(seconds * rate):
            x = 10 * number % (scene.width - 1280)
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(pixels[:720, x : x + 1280].copy()))
            )
        container.mux(stream.encode())
