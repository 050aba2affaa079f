"""How long one `embed` call takes once the model is loaded. The peer needs the torch extra."""

import time
from pathlib import Path

import numpy as np
from PIL import Image

import latentry
from benchmarks import inputs
from benchmarks.files import first_photos

REPO = "facebook/dinov2-small"


def one_query(folder: Path, photos: Path, repeats: int) -> None:
    import torch
    import transformers

    inputs.photos(folder, photos, 10)
    paths, store = first_photos(folder, 10), folder / "store"
    latents = latentry.encode(paths[:2], name="a", encoder=f"hf:{REPO}", store=store, quiet=True)
    model = transformers.AutoModel.from_pretrained(REPO)
    processor = transformers.AutoImageProcessor.from_pretrained(REPO, backend="pil")

    @torch.inference_mode()
    def by_hand(path: str) -> np.ndarray:
        return model(**processor(Image.open(path), return_tensors="pt")).pooler_output.numpy()

    if not np.allclose(latents.embed(paths[0]), by_hand(paths[0]), atol=1e-2):
        raise SystemExit("The two sides do not give the same output, so the comparison is invalid.")
    seconds: list[list[float]] = [[], []]
    for _ in range(repeats):
        for embed, times in zip((latents.embed, by_hand), seconds, strict=True):
            for path in paths:
                started = time.perf_counter()
                embed(path)
                times.append(time.perf_counter() - started)
    ours, peer = np.median(seconds, axis=1)
    print(f"  embed {ours:.3f} s, at most {max(seconds[0]):.3f} s")
    print(f"  transformers {peer:.3f} s; {peer / ours:.2f}x")
