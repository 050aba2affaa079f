"""python -m benchmarks.gpu [--batch-size N] [--batches N] [--depth N] [--repeats N]

Times Latentry's PyTorch runner, from uint8 pixels in host memory to vectors in host memory, against
the bare forward pass on a batch that is already normalised and on the device. The model is a
ViT-B/16 with random weights, so no network is needed. It runs from a clone that is not installed,
with: pip install torch numpy pillow pydantic rich blake3 ml-dtypes
"""

import argparse
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice
from statistics import median
from typing import Any, get_args

import numpy as np
import torch

from latentry.encoders.batching import Encoder, model_input
from latentry.encoders.tf32 import tf32_allowed
from latentry.encoders.torch_model import inference, torch_model
from latentry.schemas.project import Precision
from latentry.schemas.recipe import NORMALIZATIONS, Recipe

TARGET = 0.9
CONFIG = {"patch": 16, "width": 768, "heads": 12}
RECIPE = Recipe(size=224, normalize=NORMALIZATIONS["imagenet"])


class Vit(torch.nn.Module):
    def __init__(self, patch: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.embed = torch.nn.Conv2d(3, width, patch, patch)
        self.positions = torch.nn.Parameter(torch.randn((RECIPE.size[0] // patch) ** 2, width))
        options = {"activation": "gelu", "batch_first": True, "norm_first": True}
        block = torch.nn.TransformerEncoderLayer(width, heads, 4 * width, **options)
        self.blocks = torch.nn.TransformerEncoder(block, depth, enable_nested_tensor=False)

    def forward(self, images: Any) -> Any:
        return self.blocks(self.embed(images).flatten(2).mT + self.positions).mean(1)


def race(model: Vit, precision: str, options: argparse.Namespace) -> tuple[float, float]:
    """Return the images a second of the runner and of the bare forward pass."""
    encoder = Encoder(torch_model(model), RECIPE, options.batch_size, precision=precision)
    pixels = np.random.default_rng(0).integers(256, size=(encoder.batch_size, *RECIPE.size, 3))
    pixels, count = pixels.astype(np.uint8), encoder.batch_size * options.batches
    ready = torch.from_numpy(model_input(pixels, RECIPE)).permute(0, 3, 1, 2).contiguous()
    ready = ready.to(model.positions.device)

    def ours() -> Any:
        return list(encoder.stream(islice(cycle(pixels), count)))[-1]["latent"]

    def bare() -> Any:
        with tf32_allowed(precision == "tf32"), inference(model, precision):
            for _ in range(options.batches):
                vectors = model(ready)
            return vectors.float().cpu().numpy()  # which waits for the device

    if not np.allclose(ours(), bare(), rtol=1e-2, atol=1e-2):  # and both are warm afterwards
        sys.exit("The two sides do not give the same output, so the comparison is invalid.")
    seconds = [(_seconds(ours), _seconds(bare)) for _ in range(options.repeats)]
    our_seconds, bare_seconds = map(median, zip(*seconds, strict=True))
    return count / our_seconds, count / bare_seconds


def _seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--batch-size", type=int, help="Latentry's own by default")
    parser.add_argument("--batches", type=int, default=50)
    parser.add_argument("--depth", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.manual_seed(0)
    model = Vit(**CONFIG, depth=options.depth).eval()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    print(f"{torch_model(model).device.name}, PyTorch {torch.__version__}")
    print(f"{'':16}{'ours/s':>10}{'bare/s':>10}{'ours is':>9}")
    for precision in get_args(Precision):
        ours, bare = race(model, precision, options)
        verdict = "" if ours >= TARGET * bare else f"  below the target of {TARGET:.0%}"
        print(f"{precision:16}{ours:10,.1f}{bare:10,.1f}{ours / bare:9.0%}{verdict}", flush=True)


if __name__ == "__main__":
    main()
