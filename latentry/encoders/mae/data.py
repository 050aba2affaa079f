"""The MAE's training batches. Each depends only on the seed and step, so resuming is exact."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from latentry.images.decode import Pixels
from latentry.images.resize import resize_by_axis
from latentry.schemas.checkpoint import TrainingSettings
from latentry.schemas.recipe import Normalization

_SAMPLE_BYTES = 32 << 20


@dataclass(frozen=True)
class TrainingImages:
    """Images that are read on demand, by row number."""

    count: int
    read: Callable[[NDArray[np.int64]], Pixels]

    def sample(self, limit: int, size: tuple[int, int]) -> Pixels:
        return self.read(self.sample_rows(limit, size))

    def sample_rows(self, limit: int, size: tuple[int, int]) -> NDArray[np.int64]:
        """Choose up to `limit` evenly spaced images, or fewer if they are large."""
        count = min(self.count, limit, max(_SAMPLE_BYTES // (3 * size[0] * size[1]), 16))
        return np.linspace(0, self.count - 1, count).astype(np.int64)


def measure_normalization(pixels: Pixels) -> Normalization:
    """Measure each channel's mean and standard deviation.

    On unnormalised pixels, a small MAE barely beats predicting the mean image.
    """
    channels = [pixels[..., channel] for channel in range(3)]
    mean = [round(float(values.mean()), 2) for values in channels]
    std = [round(max(float(values.std(dtype=np.float32)), 1), 2) for values in channels]
    return Normalization(mean=mean, std=std)


def patch_orders(random: np.random.Generator, images: int, patches: int) -> NDArray[np.int32]:
    """Return a random permutation of the patches for each image."""
    return random.permuted(np.tile(np.arange(patches, dtype=np.int32), (images, 1)), axis=1)


def training_batch(
    images: TrainingImages, settings: TrainingSettings, patches: int, step: int
) -> tuple[Pixels, NDArray[np.int32]]:
    epoch, batch = divmod(step, images.count // settings.batch_size)
    order = _epoch_order(settings.seed, epoch, images.count)
    pixels = images.read(order[batch * settings.batch_size :][: settings.batch_size])
    random = np.random.default_rng([settings.seed, 1, step])
    if settings.augment:
        pixels = np.stack([_augment(image, random) for image in pixels])
    pixels = np.resize(pixels, (settings.batch_size, *pixels.shape[1:]))  # if some did not decode
    return pixels, patch_orders(random, settings.batch_size, patches)


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def _augment(pixels: Pixels, random: np.random.Generator) -> NDArray[Any]:
    """Take a random resized crop of 20% to 100% of the area, and flip it half of the time."""
    height, width = pixels.shape[:2]
    area, aspect = random.uniform(0.2, 1), (4 / 3) ** random.uniform(-1, 1)
    across, down = min((area * aspect) ** 0.5, 1), min((area / aspect) ** 0.5, 1)
    left, top = random.uniform(0, 1 - across), random.uniform(0, 1 - down)
    box = left * width, top * height, min(left + across, 1) * width, min(top + down, 1) * height
    crop = resize_by_axis(Image.fromarray(pixels), (width, height), Image.Resampling.BICUBIC, box)
    return np.asarray(crop)[:, ::-1] if random.random() < 0.5 else np.asarray(crop)
