"""`latentry compare` on two large sets, beside torchmetrics on the same vectors."""

import json
from pathlib import Path
from statistics import median

import numpy as np

import latentry
from benchmarks import runs

ROWS, WIDTH, COPIES = 50_000, 768, 100

# As much of our work as it has: the Fréchet distance, and the kernel distance with its defaults.
PEER = """
import numpy, torch
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

features = torch.nn.Identity()
features.num_features = 768
metrics = FrechetInceptionDistance(features), KernelInceptionDistance(features)
for name in ("real", "generated"):
    for block in torch.from_numpy(numpy.load(f"{name}.npy")).split(1000):
        for metric in metrics:
            metric.update(block.double(), real=name == "real")
print(metrics[0].compute().item(), metrics[1].compute()[0].item())
"""
PREPARE = "import benchmarks.comparing as c; c.prepare()"


def prepare() -> None:
    """Save two sets of correlated vectors around 100 centres. The second has a few near copies."""
    random = np.random.default_rng(0)
    mixing = random.normal(size=(WIDTH, WIDTH)) * np.arange(1, WIDTH + 1)[:, None] ** -0.5 / 3
    centres, sets = random.normal(size=(100, WIDTH)), {}
    for name, spread in (("real", 1), ("generated", 0.95)):
        noise = random.normal(0, spread, (ROWS, WIDTH)) @ mixing
        sets[name] = np.float32(centres[random.integers(100, size=ROWS)] + noise)
    sets["generated"][:COPIES] = sets["real"][:COPIES] + random.normal(0, 0.1, (COPIES, WIDTH))
    for name, vectors in sets.items():
        np.save(name, vectors)
        checkpoint = {"name": "model", "weights": {"mixing": mixing}}
        latentry.save([{"latent": vectors}], name=name, batched=True, checkpoint=checkpoint)


def two_sets(folder: Path, photos: Path, repeats: int) -> None:
    runs.timed(folder, "-c", PREPARE)  # elsewhere, or its memory would count as theirs
    ours, peer = [], []
    for _ in range(repeats):
        ours.append(runs.latentry(folder, "compare real generated --json"))
        [found] = json.loads((folder / "log").read_text().splitlines()[-1])["distances"]
        peer.append(runs.timed(folder, "-c", PEER))
        frechet, kernel = map(float, (folder / "log").read_text().split()[-2:])
    for name, results in (("latentry compare", ours), ("torchmetrics", peer)):
        seconds, megabytes = map(median, zip(*results, strict=True))
        print(f"  {name:18}{seconds:6.1f} s {megabytes:7,.0f} MB")
    print(f"  Fréchet distance {found['frechet_distance']:.6f}, and theirs {frechet:.6f}")
    print(f"  kernel distance {found['kernel_distance']:.5f}, and theirs {kernel:.5f}")
    print(f"  {len(found['likely_copies'])} likely copies, of {COPIES} planted")
