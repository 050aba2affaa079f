import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def images(paths):
    """The pixels of a test module's `paths`, as a function would get them."""
    return np.stack([Image.open(path) for path in paths], dtype="float32")


@pytest.fixture
def x(torch, images):
    """The same in -1..1, as a PyTorch model would get them."""
    return torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1
