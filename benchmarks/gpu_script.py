"""The GPU benchmark's peer: python -m benchmarks.gpu_script PHOTOS MODEL PRECISION FILE [compile]

It has a worker for each core, pinned uint8 batches, 16-bit weights, and no wait until the end.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import ViTModel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 256 if DEVICE == "cuda" else 8
TOLERANCES = {"float32": 1e-3, "mixed_float16": 2e-2, "mixed_bfloat16": 1e-1}


def load(folder: str, precision: str, compiled: bool) -> Callable[[torch.Tensor], torch.Tensor]:
    dtype = getattr(torch, precision.removeprefix("mixed_"))
    model = ViTModel.from_pretrained(folder, add_pooling_layer=False, dtype=dtype).to(DEVICE)

    def encode(pixels: torch.Tensor) -> torch.Tensor:
        images = (pixels.permute(0, 3, 1, 2) / 127.5 - 1).to(dtype)
        return model(images).last_hidden_state[:, 0].to(torch.float32, copy=True)

    return torch.no_grad()(torch.compile(encode) if compiled else encode)


def read(paths: list[Path]) -> torch.Tensor:
    images = (Image.open(path).convert("RGB") for path in paths)
    return torch.from_numpy(np.stack([i.resize((224, 224), Image.BILINEAR) for i in images]))


def main(photos: str, model: str, precision: str, file: str, mode: str = "") -> None:
    loader = torch.utils.data.DataLoader(
        sorted(Path(photos).iterdir()),
        BATCH,
        collate_fn=read,
        num_workers=len(os.sched_getaffinity(0)),
        pin_memory=DEVICE == "cuda",
    )
    batches = iter(loader)  # the workers decode while the model loads
    encode = load(model, precision, mode == "compile")
    vectors = [encode(batch.to(DEVICE, non_blocking=True)) for batch in batches]
    np.save(file, torch.cat(vectors).cpu())


if __name__ == "__main__":
    main(*sys.argv[1:])
