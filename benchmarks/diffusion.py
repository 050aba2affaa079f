"""From JPEG files to a VAE's latents in aspect buckets. It needs the torch extra."""

import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import inputs
from benchmarks.files import first_photos, new_folder
from benchmarks.runs import latentry
from benchmarks.side import Work
from latentry.schemas.framing import BucketsSpec

BUCKETS = BucketsSpec(size=128, step=32)


def published_vae(folder: Path, source: Path, count: int) -> None:
    from diffusers import AutoencoderKL

    inputs.photos(folder, source, count)
    AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").save_pretrained(folder / "vae")


def small_vae(folder: Path, source: Path, count: int) -> None:
    """One that takes about as long as decoding does, as a real one on a GPU would."""
    from diffusers import AutoencoderKL

    inputs.photos(folder, source, count)
    AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[16] * 4,
        norm_num_groups=4,
    ).save_pretrained(folder / "vae")


def whole_job(folder: Path) -> Work:
    from benchmarks import encoding

    options = {"encoder": folder / "vae", "buckets": BUCKETS.model_dump()}
    return encoding.whole_job(folder, lambda latent: latent["mean"], **options)


def diffusers_script(folder: Path) -> Work:
    """Sizes from the headers, batches of one bucket from a DataLoader, and a file for each."""
    import torch
    from diffusers import AutoencoderKL

    vae = AutoencoderKL.from_pretrained(folder / "vae").eval()

    def load(items: list[tuple[str, tuple[int, int]]]) -> tuple[list[str], Any]:
        arrays = []
        for path, (height, width) in items:
            image = Image.open(path).convert("RGB")
            scale = max(width / image.width, height / image.height)
            image = image.resize([round(side * scale) for side in image.size], Image.LANCZOS)
            left, top = (image.width - width) // 2, (image.height - height) // 2
            arrays.append(np.asarray(image.crop((left, top, left + width, top + height))))
        pixels = torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2) / 127.5 - 1
        return [path for path, _ in items], pixels

    @torch.inference_mode()
    def work(count: int) -> Any:
        items = [
            (p, BUCKETS.size_for(*Image.open(p).size[::-1])) for p in first_photos(folder, count)
        ]
        rows, output = defaultdict(list), new_folder(folder)
        for row, (_, bucket) in enumerate(items):
            rows[bucket].append(row)
        batches = [bucket[n : n + 4] for bucket in rows.values() for n in range(0, len(bucket), 4)]
        options = {"batch_sampler": batches, "collate_fn": load, "num_workers": 1}
        for paths, pixels in torch.utils.data.DataLoader(items, **options):
            posterior = vae.encode(pixels).latent_dist
            for path, mean, std in zip(paths, posterior.mean, posterior.std, strict=True):
                np.savez(output / Path(path).stem, mean=mean, std=std)
        return lambda: np.load(output / "000000.npz")["mean"].ravel()

    return work


def memory(folder: Path, photos: Path, repeats: int) -> None:
    """Buckets, flips and distinct captions through T5, on ten times the images. Run once."""
    small_vae(folder, photos, 10_000)
    for source, count in (("tenth", 1000), ("all", 10_000)):
        (folder / source).mkdir()
        for file in map(Path, first_photos(folder, count)):
            (folder / source / file.name).hardlink_to(file)
            (folder / source / f"{file.stem}.txt").write_text(f"The photo {file.stem} of a set.")
        shutil.rmtree(folder / ".latentry", ignore_errors=True)
        flags = "--buckets 128 --bucket-step 32 --flip --text-encoder hf:google-t5/t5-small"
        seconds, megabytes = latentry(folder, f"encode {source} --name a --encoder vae {flags}")
        print(f"  {count:6,} images {seconds:6.1f} s {megabytes:7,.0f} MB")
