import numpy as np
import pytest
from PIL import Image

from models import VIT, photos


@pytest.fixture
def paths(torch):
    """Photos that fit `save`'s models. The test runs with a fixed seed, and without gradients."""
    torch.manual_seed(0)
    with torch.no_grad():
        yield photos(sizes=[(32, 32)] * 3)


@pytest.fixture
def save(transformers):
    def save(class_name, folder="model", **config):
        """Save a random model with a processor for 32 pixels, and return the model."""
        class_ = getattr(transformers, class_name)
        (model := class_(class_.config_class(**config or VIT)).eval()).save_pretrained(folder)
        transformers.ViTImageProcessorPil(size=32).save_pretrained(folder)
        return model

    return save


@pytest.fixture
def images(paths):
    """The pixels of a test module's `paths`, as a function would get them."""
    return np.stack([Image.open(path) for path in paths], dtype="float32")


@pytest.fixture
def x(torch, images):
    """The same in -1..1, as a PyTorch model would get them."""
    return torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1
