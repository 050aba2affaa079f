"""JPEG files to 224-pixel centre crops."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from benchmarks.files import first_photos
from benchmarks.side import Work
from latentry.images.decode import decode
from latentry.schemas import Recipe
from latentry.schemas.recipe import Preprocess
from latentry.support.threads import cores, thread_map

SIZE = 224


def _work(folder: Path, decode_all: Callable[[list[str]], Any]) -> Work:
    def work(count: int) -> Any:
        images = list(decode_all(first_photos(folder, count)))
        return lambda: (
            np.asarray(images[0], np.float32).reshape(28, 8, 28, 8, 3).mean((1, 3)).ravel()
        )

    return work


def _latentry(folder: Path, fast: bool) -> Work:
    recipe = Recipe(size=SIZE).with_choices(Preprocess(fast=fast))
    return _work(
        folder, partial(thread_map, lambda path: decode(Path(path).read_bytes(), recipe).pixels)
    )


latentry_fast = partial(_latentry, fast=True)
latentry_exact = partial(_latentry, fast=False)


def pillow(folder: Path) -> Work:
    def load(path: str) -> np.ndarray:
        with Image.open(path) as image:
            rgb = image if image.mode == "RGB" else image.convert("RGB")
            return np.asarray(ImageOps.fit(rgb, (SIZE, SIZE), Image.Resampling.BICUBIC))

    return _work(folder, partial(ThreadPoolExecutor(cores()).map, load))


def tf_decoder(paths: list[str], size: int) -> Any:
    import tensorflow as tf

    def load(path: Any) -> Any:
        image = tf.io.decode_jpeg(tf.io.read_file(path), 3, dct_method="INTEGER_ACCURATE")
        side = tf.reduce_min(tf.shape(image)[:2])
        square = tf.image.resize_with_crop_or_pad(image, side, side)
        return tf.image.resize(square, (size, size), "bicubic", antialias=True)

    return tf.data.Dataset.from_tensor_slices(paths).map(load, num_parallel_calls=cores())


def tf_data(folder: Path) -> Work:
    return _work(folder, lambda paths: tf_decoder(paths, SIZE).prefetch(16).as_numpy_iterator())
