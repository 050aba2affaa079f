"""A generator over an HDF5 file, saved in one pass."""

from collections.abc import Iterator

import h5py
import numpy as np

import latentry

with h5py.File("scans.h5", "w") as file:
    file["images"] = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype="uint8")


def rows() -> Iterator[dict[str, np.ndarray]]:
    with h5py.File("scans.h5") as file:
        for image in file["images"]:
            yield {"image": image}


saved = latentry.save(rows(), name="scans")
print(saved, saved.schema)
