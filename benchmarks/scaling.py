"""One worker against two, and the numpy encoders of the runs at scale."""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import latentry
from benchmarks.files import new_folder
from benchmarks.side import Work

PROJECTION = np.random.default_rng(0).standard_normal((192, 384), np.float32) / 3000
OFFSETS = np.random.default_rng(1).standard_normal((4096, 384), np.float32) * 0.067


def light(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) @ PROJECTION


def sensitive(images: np.ndarray) -> np.ndarray:
    """Like a real encoder, it moves a copy's latent further than its pixels: to cosine 0.96."""
    return light(images - 127.5) + OFFSETS[images.sum((1, 2, 3), np.int64) % len(OFFSETS)]


def narrow(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) @ PROJECTION[:, :32]


def free(images: np.ndarray) -> np.ndarray:
    return images[:, 14::28, 14::28].reshape(len(images), -1)  # no BLAS, whose threads spin


def accelerator(images: np.ndarray) -> np.ndarray:
    """It takes a set time for each image, and leaves the processor free."""
    time.sleep(len(images) * float(os.environ["SECONDS_PER_IMAGE"]))
    return free(images)


def heavy(images: np.ndarray) -> np.ndarray:
    """Some milliseconds of one core for each image."""
    values = np.repeat(light(images)[..., None], 64, -1).astype(np.float64)
    for _ in range(24):
        values = np.sin(values)
    return values[..., 0]


def _workers(folder: Path, workers: int) -> Work:
    os.environ["LATENTRY_THREADS"] = "1"
    with h5py.File(folder / "images.h5") as file:
        images = file["images"][:]

    def work(count: int) -> Any:
        options = {
            "encoder": "py:benchmarks.scaling:heavy",
            "size": 8,
            "workers": workers,
            "validation": {"sample": 16},
        }
        latents = latentry.encode(images[:count], name="a", store=new_folder(folder), **options)
        return lambda: latents["train"][0]["latent"]

    return work


one_worker = partial(_workers, workers=1)
two_workers = partial(_workers, workers=2)
