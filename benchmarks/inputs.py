"""What the benchmarks work on. Each function fills a folder for `count` items."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
from PIL import Image

import latentry


def _copies(folder: Path, originals: list[bytes], count: int) -> None:
    """Bytes after a JPEG's end make each copy new content without changing its picture."""
    (folder / "photos").mkdir()
    for number, data in enumerate(islice(cycle(originals), count)):
        (folder / f"photos/{number:06}.jpg").write_bytes(data + b"%d" % number)


def _plain_jpegs(source: Path) -> list[Path]:
    """Those that the peers read alike, since they ignore profiles and orientation."""
    files = sorted(file for file in source.iterdir() if file.suffix.lower() in (".jpg", ".jpeg"))
    return [file for file in files if not {"icc_profile", "exif"} & Image.open(file).info.keys()]


def photos(folder: Path, source: Path, count: int) -> None:
    _copies(folder, [file.read_bytes() for file in _plain_jpegs(source)], count)


def different_photos(folder: Path, source: Path, count: int) -> None:
    """Collages of four random crops, each saved at a photo's size, so that none is a copy."""
    (folder / "photos").mkdir()
    originals = [Image.open(file).convert("RGB") for file in _plain_jpegs(source)]

    def save(number: int) -> None:
        collage, random = originals[number % len(originals)].copy(), np.random.default_rng(number)
        width, height = (side // 2 + 1 for side in collage.size)
        for place in ((0, 0), (width, 0), (0, height), (width, height)):
            photo = originals[random.integers(len(originals))]
            sides = photo.size * random.uniform(0.4, 0.9, 2)
            corner = random.uniform(0, photo.size - sides)
            collage.paste(photo.resize((width, height), box=(*corner, *(corner + sides))), place)
        collage.save(folder / f"photos/{number:06}.jpg", quality=95, subsampling=0)

    with ThreadPoolExecutor() as pool:
        list(pool.map(save, range(count)))


def large_photos(folder: Path, source: Path, count: int) -> None:
    """Enlarged, with grain added so that they are as many bytes as a camera's."""
    originals = []
    for file in _plain_jpegs(source)[:4]:
        pixels = np.asarray(Image.open(file).convert("RGB").resize((4000, 3000)))
        grain = np.random.default_rng(0).integers(-6, 7, pixels.shape, np.int16)
        Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(
            data := io.BytesIO(), "jpeg", quality=92
        )
        originals.append(data.getvalue())
    _copies(folder, originals, count)


def photos_and_mae(folder: Path, source: Path, count: int) -> None:
    photos(folder, source, count)
    (folder / "few").mkdir()
    for file in sorted((folder / "photos").iterdir())[:2]:
        (folder / "few" / file.name).hardlink_to(file)
    flags = "--name a --encoder mae --size 128 --patch 8 --width 128 --depth 6 --steps 1"
    command = [sys.executable, "-m", "latentry", "encode", "few", *flags.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def large_rows(folder: Path, _: Path, count: int) -> None:
    values = np.random.default_rng(0).standard_normal((count, 256, 128), np.float32)
    np.save(folder / "rows.npy", values.astype(ml_dtypes.bfloat16).view(np.uint16))


def small_rows(folder: Path, _: Path, count: int) -> None:
    np.save(folder / "rows.npy", np.random.default_rng(0).standard_normal((count, 384), np.float32))


def load_rows(folder: Path) -> np.ndarray:
    rows = np.load(folder / "rows.npy")
    return rows.view(ml_dtypes.bfloat16) if rows.dtype == np.uint16 else rows


def _release(folder: Path) -> None:
    rows = load_rows(folder)
    latentry.save(
        {"latent": rows, "label": np.arange(len(rows)) % 1000}, name="rows", store=folder / "store"
    )


def large_release(folder: Path, source: Path, count: int) -> None:
    large_rows(folder, source, count)
    _release(folder)


def small_release(folder: Path, source: Path, count: int) -> None:
    small_rows(folder, source, count)
    _release(folder)


def tiny_images(folder: Path, _: Path, count: int, name: str = "images.h5", seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    with h5py.File(folder / name, "w") as file:
        file["images"] = random.integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
        file["labels"] = random.integers(1000, size=count)
