import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def images(paths):
    """The pixels of a test module's `paths`, as a function would get them."""
    return np.stack([Image.open(path) for path in paths], dtype="float32")
