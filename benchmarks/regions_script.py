"""What a PyTorch user would write for boxes, tiles or frames. Each file is decoded once."""

import json
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

REPO, TILE, RATE = "timm/resnet18.a1_in1k", 256, 5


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


def main(kind: str) -> None:
    import timm
    import torch

    model = timm.create_model(f"hf-hub:{REPO}", pretrained=True, num_classes=0).eval()
    model = model.to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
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
            latents.append(model(images.to(memory_format=torch.channels_last)).numpy())
    np.savez(f"{kind}.npz", id=ids, latent=np.concatenate(latents))


if __name__ == "__main__":
    main(sys.argv[1])
