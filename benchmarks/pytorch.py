"""The PyTorch peer, which runs in an environment of its own."""

import os
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from benchmarks.files import first_photos
from benchmarks.side import Work

REPO = "facebook/dinov2-small"


def dinov2(folder: Path) -> Work:
    model = transformers.AutoModel.from_pretrained(REPO).eval()
    processor = transformers.BitImageProcessorPil.from_pretrained(REPO)

    def load(paths: list[str]) -> torch.Tensor:
        images = [Image.open(path).convert("RGB") for path in paths]
        return processor(images, return_tensors="pt").pixel_values

    @torch.inference_mode()
    def work(count: int) -> Any:
        options = {"batch_size": 8, "collate_fn": load, "num_workers": max(os.cpu_count() // 2, 1)}
        loader = torch.utils.data.DataLoader(first_photos(folder, count), **options)
        vectors = torch.cat([model(batch).pooler_output for batch in loader])
        return lambda: vectors[0]

    return work
