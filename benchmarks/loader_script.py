"""The peer of `feeding`: python -m benchmarks.loader_script FOLDER FILE

A DataLoader with a worker for each core and torchvision's transforms, in front of `scaling.free`.
Pixels stay uint8 until they are in a batch, which is the fastest way.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

TRANSFORM = transforms.Compose(
    [
        transforms.Resize(224, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(224),
        transforms.PILToTensor(),
    ]
)


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder: str) -> None:
        self.paths = sorted(Path(folder).iterdir())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> torch.Tensor:
        return TRANSFORM(Image.open(self.paths[number]).convert("RGB"))


if __name__ == "__main__":
    workers = len(os.sched_getaffinity(0))
    loader = torch.utils.data.DataLoader(Photos(sys.argv[1]), 32, num_workers=workers)
    torch.set_num_threads(1)
    batches = (batch.float().permute(0, 2, 3, 1).numpy() for batch in loader)
    latents = [batch[:, 14::28, 14::28].reshape(len(batch), -1).copy() for batch in batches]
    np.save(sys.argv[2], np.concatenate(latents))
