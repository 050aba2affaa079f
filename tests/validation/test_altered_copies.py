"""Copies that were mirrored, cropped, recoloured or padded, and what only looks like one."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from latentry.pipeline.validation_report import relations
from latentry.validation import altered_copies
from latentry.validation.altered_copies import Relation, prepare
from support import encode, histogram, put, scene

EDITS = {
    "mirrored": ImageOps.mirror,
    "cropped": lambda image: image.crop((20, 8, 88, 76)),
    "stretched": lambda image: image.crop((4, 20, 92, 90)).resize((96, 96)),
    "grey": lambda image: image.convert("L"),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    "padded": lambda image: ImageOps.pad(image, (160, 96), color="white"),
    "mixed": lambda image: ImageOps.mirror(image).crop((0, 9, 80, 96)).convert("L"),
}


def relation(*images):
    return altered_copies.relation(*(prepare(np.asarray(each.convert("RGB"))) for each in images))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_a_copy(edit):
    assert {relation(scene(n), EDITS[edit](scene(n))) for n in range(4)} == {Relation.COPY}


def test_overlapping_views_and_a_local_mark_are_one_scene():
    wide, marked = scene(0, 128), scene(1)
    assert relation(wide.crop((0, 0, 100, 100)), wide.crop((24, 20, 124, 120))) == Relation.SCENE
    ImageDraw.Draw(marked).ellipse((40, 40, 47, 47), "red")
    assert relation(scene(1), marked) == Relation.SCENE


@pytest.mark.parametrize("is_tiled", [False, True])
def test_a_shared_watermark_is_nothing(is_tiled):
    images = [scene(0), scene(1)]
    for image in images:
        for y in range(4, 96, 22) if is_tiled else [40]:
            ImageDraw.Draw(image).text(
                (4, y), f"STOCK photo {y}", "white", stroke_fill="black", stroke_width=1
            )
    assert relation(*images) == Relation.NONE


@pytest.mark.parametrize(
    "pattern",
    [
        lambda x, y, p: (x // p + y // p) % 2,
        lambda x, y, p: x // p % 2,
        lambda x, y, p: np.hypot(x % (2 * p) - p, y % (2 * p) - p) < p / 2,
    ],
)
def test_regular_patterns_are_not_copies(pattern):
    x, y = np.mgrid[:96, :96]
    images = [Image.fromarray((pattern(x + p, y, p) * 20 * p).astype("u1")) for p in (6, 7, 8, 9)]
    assert Relation.COPY not in {relation(images[0], other) for other in images[1:]}


def leaky_set():
    Path("photos/val").mkdir(parents=True)
    Path("photos/train").mkdir()
    for n in range(24):
        scene(n).save(f"photos/train/{n}.png")
    for n, name in enumerate(("mirrored", "cropped", "padded")):
        EDITS[name](scene(n)).save(f"photos/val/{name}.jpg", quality=90)
    wide = scene(50, 128)
    wide.crop((0, 0, 100, 100)).save("photos/train/left.png")
    wide.crop((24, 20, 124, 120)).save("photos/val/right.png")


def test_altered_leaks_are_dropped_and_other_shots_are_listed(monkeypatch):
    leaky_set()
    report = encode(encoder=histogram, size=32)[0].report
    assert report.flagged() == [f"train/{n}.png" for n in range(3)]
    assert [set(flag.ids) for flag in report.lists["same_scene"]] == [
        {"train/left.png", "val/right.png"}
    ]
    monkeypatch.setattr(altered_copies, "relation", None)  # each pair's verdict is cached
    assert encode(encoder=histogram, size=32, name="again")[0].report.flagged() == report.flagged()


def test_the_original_stays_however_small_its_file():
    Path("photos").mkdir()
    for n, name in enumerate(("cropped", "grey", "padded")):
        scene(n).save(f"photos/original {n}.jpg", quality=95)
        EDITS[name](scene(n)).save(f"photos/{name}.bmp")
    report = encode(encoder=lambda x: histogram(x @ [[0.3], [0.59], [0.11]]), size=32)[0].report
    assert report.flagged() == ["cropped.bmp", "grey.bmp", "padded.bmp"]


def test_one_screen_with_other_text_is_not_a_copy():
    for n in range(20):
        put(f"photos/{n}.png", n)
    for name, text in (("a", "total 2688 paid"), ("b", "order 5176 sent")):
        ImageDraw.Draw(image := scene(0).resize((400, 400))).rectangle((90, 150, 310, 200), "white")
        ImageDraw.Draw(image).text((100, 170), text, "black")
        image.save(f"photos/{name}.png")
    image.resize((300, 300)).save("photos/b resized.jpg")
    assert encode(size=32)[0].report.flagged() == ["b resized.jpg"]


def test_pairs_beyond_the_limit_are_named_in_the_verdict(monkeypatch):
    leaky_set()
    monkeypatch.setattr(relations, "MAX_PAIRS", 2)
    assert "beyond the limit" in encode(encoder=histogram, size=32)[0].report.not_checked[-1]
