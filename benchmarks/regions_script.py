"""What a PyTorch user would write for boxes, tiles or frames. Each file is decoded once."""

import json
import sys
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

REPOS = {"dinov2": "facebook/dinov2-small", "resnet18": "timm/resnet18.a1_in1k"}
TILE, RATE = 256, 5


def regions(kind: str, path: Path, boxes: list[list[int]]) -> Iterator[tuple[str, Image.Image]]:
    if kind == "frames":
        import av

        with av.open(str(path)) as container:
            container.streams.video[0].thread_type, taken = "AUTO", 0
            for frame in container.decode(video=0):
                if frame.time + 1e-4 >= taken / RATE:
                    taken += 1
                    yield f"{path.name}#t={frame.time:.3f}", frame.to_image()
        return
    image = Image.open(path).convert("RGB")
    if kind == "tiles":
        corners = product(range(0, image.width, TILE), range(0, image.height, TILE))
        boxes = [[x, y, TILE, TILE] for x, y in corners]
    for x, y, w, h in boxes:
        yield f"{path.name}#xywh={x},{y},{w},{h}", image.crop((x, y, x + w, y + h))


def load(name: str) -> tuple[Callable[[Any], Any], Callable[[Image.Image], Any]]:
    """Return a model, and its transform."""
    import torch

    if name == "dinov2":
        from transformers import AutoImageProcessor, AutoModel

        dino = AutoModel.from_pretrained(REPOS[name])
        processor = AutoImageProcessor.from_pretrained(REPOS[name], backend="pil")
        return lambda x: dino(x).pooler_output, lambda image: processor(image).pixel_values[0]
    import timm

    model = timm.create_model(f"hf-hub:{REPOS[name]}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model.to(memory_format=torch.channels_last), transform


def main(kind: str, name: str) -> None:
    import torch

    model, transform = load(name)
    boxes: dict[str, list[list[int]]] = {}
    for each in json.loads(Path("boxes.json").read_text())["annotations"] * (kind == "boxes"):
        boxes.setdefault(f"{each['image_id']}.jpg", []).append(each["bbox"])

    class Regions(torch.utils.data.IterableDataset):
        def __iter__(self) -> Iterator[tuple[str, object]]:
            worker = torch.utils.data.get_worker_info()
            for path in sorted(Path(kind).iterdir())[worker.id :: worker.num_workers]:
                for id_, image in regions(kind, path, boxes.get(path.name, [])):
                    yield id_, transform(image)

    ids, latents = [], []
    with torch.inference_mode():
        for names, images in torch.utils.data.DataLoader(Regions(), 16, num_workers=2):
            ids += names
            latents.append(model(images).numpy())
    np.savez(f"{kind}.npz", id=ids, latent=np.concatenate(latents))


if __name__ == "__main__":
    main(*sys.argv[1:])
