"""The pixels of released latents, which no version of Pillow may change."""

from hashlib import sha256
from typing import get_args

import numpy as np
import pytest
from PIL import Image

from latentry.images import resize
from latentry.images.decode import decode
from latentry.schemas.recipe import Filter, Fit, Preprocess, Recipe
from latentry.support.digests import digest_values
from support import scene

# Height and width: wide, tall, small, and either side of a hundred times as tall as wide.
SHAPES = [(375, 500), (500, 333), (900, 60), (60, 900), (13, 19), (700, 7), (707, 7), (5, 800)]
SIZES = [(32, 32), (24, 56), (224, 224)]

# From the first release with each fit, and Pillow 12.3, for the filters in their order.
RELEASED = {
    ("crop", False): "3d62131d 5a373499 c594085b 9d952c6f 7a753981 4bf4aaa0",
    ("crop", True): "0cfb246f 188d8f72 141a34fe 52f094e3 e05b5613 b705669c",
    ("pad", False): "e22e916b 23d17240 d4f796d7 bf07a473 fd1a8a7f a055c707",
    ("pad", True): "e22e916b 23d17240 d4f796d7 bf07a473 fd1a8a7f a055c707",
    ("stretch", False): "60392073 aab9588c 396ef612 e405e8ba fea140f3 dd275aad",
    ("stretch", True): "60392073 aab9588c 396ef612 e405e8ba fea140f3 dd275aad",
    ("adm", False): "d42fb6cc ed985952 0f596f5e 8756ef02 99e382ce 22292660",
    ("adm", True): "e8fb4f37 2c47f867 d6145647 04aca8bf f374be64 80481cda",
}
SIMD = {"crop": "2b1d1f63", "pad": "10ba4286", "stretch": "ad8d2aa1", "adm": "b0cbb792"}


def digest(fit, fast, filter_, resizer="pillow"):
    hashed = sha256()
    for height, width in SHAPES:
        noise = np.arange(height * width * 3, dtype=np.uint64) ** 3 % 65_521
        pixels = noise.astype(np.uint8).reshape(height, width, 3)
        for size in SIZES:
            recipe = Recipe(size=size, fit=fit, filter=filter_, fast=fast, resizer=resizer)
            hashed.update(decode(pixels, recipe).pixels.tobytes())
    return hashed.hexdigest()[:8]


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("fit", get_args(Fit))
def test_every_fit_filter_and_shape(fit, fast):
    assert " ".join(digest(fit, fast, name) for name in get_args(Filter)) == RELEASED[fit, fast]


@pytest.mark.parametrize("filter_", get_args(Filter))
def test_resizing_only_what_is_cropped_changes_no_pixel(filter_):
    random = np.random.default_rng(0)
    for _ in range(40):
        image = Image.fromarray(
            random.integers(256, size=(*random.integers(9, 200, 2), 3), dtype="u1")
        )
        recipe = Recipe(size=16, resize=int(random.integers(16, 26)), filter=filter_)
        place, resized = tuple(random.random(2)), resize.resized_extent(image.size, recipe)
        left, top = resize.crop_corner(image.size, recipe, place)
        whole = resize.resize_by_axis(image, resized, Image.Resampling[filter_.upper()])
        expected = whole.crop((left, top, left + 16, top + 16))
        assert resize.fit(image, recipe, Image.Image.copy, place) == expected


@pytest.mark.parametrize("fit", get_args(Fit))
def test_fast_resizes_with_simd_under_a_key_of_its_own(fit):
    pytest.importorskip("cykooz_resizer", reason="has no wheel for this platform")
    released = Recipe(size=(24, 56), fit=fit, fast=True)
    recipe = Recipe(size=(24, 56), fit=fit).with_choices(Preprocess(fast=True))
    assert digest_values(recipe) != digest_values(released)
    assert released.with_choices(Preprocess(fast=True, resizer="pillow")) == released
    pixels = np.asarray(scene(0, 300))[:200]
    assert (
        np.abs(decode(pixels, recipe).pixels - decode(pixels, released).pixels.astype(int)).max()
        <= 2
    )
    assert digest(fit, True, "bicubic", resizer="simd") == SIMD[fit]
