"""The PyTorch peer, which runs in an environment of its own.

As a script, it saves the DINOv2 vectors of a folder: python -m benchmarks.pytorch FOLDER FILE
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from torch.utils.mkldnn import MkldnnLinear

from benchmarks.files import REPOS, first_photos
from benchmarks.side import Work

CLASSES = {  # the Auto classes take longer to import
    "dinov2": ("Dinov2Model", "BitImageProcessorPil"),
    "resnet": ("ResNetModel", "ConvNextImageProcessorPil"),
    "siglip": ("SiglipVisionModel", "SiglipImageProcessorPil"),
}


def _encoder(name: str) -> Callable[[list[str]], torch.Tensor]:
    model, processor = (
        getattr(transformers, c).from_pretrained(REPOS[name]) for c in CLASSES[name]
    )
    layout = torch.channels_last if name == "resnet" else torch.contiguous_format
    model.to(memory_format=layout)
    for parent in list(model.modules()):  # on an AMD processor, oneDNN is far ahead of MKL
        for attribute, layer in parent.named_children():
            if type(layer) is torch.nn.Linear:
                setattr(parent, attribute, MkldnnLinear(layer, torch.float32))

    def load(paths: list[str]) -> torch.Tensor:
        images = [Image.open(path).convert("RGB") for path in paths]
        return processor(images, return_tensors="pt").pixel_values.to(memory_format=layout)

    @torch.no_grad()
    def encode(paths: list[str]) -> torch.Tensor:
        workers = max(os.cpu_count() // 2, 1) if len(paths) > 8 else 0
        loader = torch.utils.data.DataLoader(paths, 4, collate_fn=load, num_workers=workers)
        return torch.cat([model(batch).pooler_output.flatten(1).clone() for batch in loader])

    return encode


def _side(name: str, folder: Path) -> Work:
    encode = _encoder(name)
    return lambda count: partial(encode(first_photos(folder, count)).select, 0, 0)


resnet, siglip = (partial(_side, name) for name in ("resnet", "siglip"))

if __name__ == "__main__":
    np.save(sys.argv[2], _encoder("dinov2")(sorted(map(str, Path(sys.argv[1]).iterdir()))))
