"""The pixels of released latents, which no version of Pillow may change."""

from hashlib import sha256
from typing import get_args

import numpy as np
import pytest

from latentry.images.decode import decode
from latentry.schemas.recipe import Filter, Fit, Recipe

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


def digest(fit, fast, filter_):
    hashed = sha256()
    for height, width in SHAPES:
        noise = np.arange(height * width * 3, dtype=np.uint64) ** 3 % 65_521
        pixels = noise.astype(np.uint8).reshape(height, width, 3)
        for size in SIZES:
            recipe = Recipe(size=size, fit=fit, filter=filter_, fast=fast)
            hashed.update(decode(pixels, recipe).pixels.tobytes())
    return hashed.hexdigest()[:8]


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("fit", get_args(Fit))
def test_every_fit_filter_and_shape(fit, fast):
    assert " ".join(digest(fit, fast, name) for name in get_args(Filter)) == RELEASED[fit, fast]
