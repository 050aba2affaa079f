"""The built-in source: scikit-learn's handwritten digits, from the UCI repository."""

import numpy as np
from PIL import Image

from latentry.images.pictures import image_bytes
from latentry.store.fs import Location
from latentry.store.layout import Store

_WHITE = 16
_TEST_EVERY = 5


def digits_folder(store: Store) -> Location:
    """Return the store's folder of digits, writing it as split/class/*.png on first use."""
    folder = store.root / "builtin" / "digits"
    if not folder.committed():
        from sklearn.datasets import load_digits

        digits = load_digits()
        files = {}
        for number, (values, label) in enumerate(zip(digits.images, digits.target, strict=True)):
            split = "train" if number % _TEST_EVERY else "test"
            image = Image.fromarray(np.round(values * 255 / _WHITE).astype(np.uint8))
            files[f"{split}/{label}/{number:04}.png"] = image_bytes(image, "png")
        folder.commit(files)
    return folder.committed() or folder
