"""Plant altered copies and wrong labels in Imagenette."""

import csv
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

KINDS = (
    *("mirrored", "cropped", "grey", "brighter", "padded", "resized"),
    *("mirrored cropped", "cropped grey", "mirrored brighter", "mirrored cropped grey brighter"),
)


def altered(image: Image.Image, kind: str, random: np.random.Generator) -> Image.Image:
    if "cropped" in kind:  # each side to 70 to 95%
        size = (np.array(image.size) * random.uniform(0.7, 0.95)).astype(int)
        corner = random.integers(0, np.array(image.size) - size + 1)
        image = image.crop((*corner, *(corner + size)))
    if "mirrored" in kind:
        image = ImageOps.mirror(image)
    if "grey" in kind:
        image = image.convert("L")
    if "brighter" in kind:
        image = ImageEnhance.Brightness(image).enhance(random.uniform(1.2, 1.5))
    if "padded" in kind:
        image = ImageOps.expand(
            image, int(random.integers(10, 40)), random.choice(["black", "white"])
        )
    if "resized" in kind:
        image = image.resize((np.array(image.size) * random.uniform(0.5, 1.3)).astype(int).tolist())
    return image


def plant_copies(data: Path, root: Path, count: int = 200, seed: int = 0) -> set[tuple[str, str]]:
    """Copy Imagenette to `root`, with copies of train photos in val. Return the pairs of ids."""
    shutil.copytree(data / "imagenette", root)
    files, random, planted = sorted(root.glob("train/*/*")), np.random.default_rng(seed), set()
    for number, place in enumerate(random.permutation(len(files))[:count]):
        file, kind = files[place], KINDS[number % len(KINDS)]
        copy = root / "val" / file.parent.name / f"{kind} {number}.jpg"
        with Image.open(file) as image:
            altered(image.convert("RGB"), kind, random).save(copy, quality=(60, 75, 90)[number % 3])
        planted.add((str(file.relative_to(root)), str(copy.relative_to(root))))
    return planted


def wrong_labels(data: Path) -> set[str]:
    """Return the ids of the photos that fast.ai's `noisy_labels_5` gives another class."""
    with (data / "noisy_imagenette.csv").open() as table:
        rows = [
            row for row in csv.DictReader(table) if (data / "imagenette" / row["path"]).exists()
        ]
    return {row["path"] for row in rows if row["noisy_labels_5"] != row["noisy_labels_0"]}
