"""What a change to a large set costs, how well the stages overlap, and ten million images.

Each is run once, as whole commands.
"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import s3fs

from benchmarks import inputs, remote, runs

MILLION = 1_000_000
PHOTOS = 10_000

_DECODE = """
import time
from latentry.pipeline.preprocessed_tensors.pixel_cache import *
from latentry.pipeline.raw_images import index_images, read_index
store, source = Store.at("index"), ImagesSpec(path="photos")
rows = read_index(store, index_images(store, "a", source))
started = time.perf_counter()
pixels = PixelSource(store, source, Recipe(size=224))
assert all(image.pixels is not None for image in pixels.decode(rows))
print(time.perf_counter() - started)
"""
# In a process of its own, because a child's peak memory starts at its parent's.
_MAKE = "from benchmarks.inputs import *; tiny_images(Path(), Path(), {count})"
_GET = """
import latentry
assert latentry.load("a")["train"].get("images.h5/images/765432")["latent"].shape == (32,)
"""


def append(folder: Path, photos: Path, repeats: int) -> None:
    def disk_use() -> int:
        files = (path.stat() for path in (folder / ".latentry").rglob("*") if path.is_file())
        return sum({file.st_ino: file.st_size for file in files}.values())

    _grow(folder, photos, "", "on the disk", disk_use)


def append_on_s3(folder: Path, photos: Path, repeats: int) -> None:
    if not (server := remote.new_bucket()):
        return
    (port, store), sizes = server, []

    async def count(data: bytes) -> None:
        sizes.append(len(data))

    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{remote.proxy(port, count)}"
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    _grow(folder, photos, f"--store {store}", "sent", lambda: sum(sizes))
    s3fs.S3FileSystem().rm(store, recursive=True)


def _grow(folder: Path, photos: Path, flags: str, what: str, total: Callable[[], int]) -> None:
    """Encode a million images to 384 values and audit them all. Then add 1%, twice."""
    (folder / "images").mkdir()
    flags += " --name a --size 8 --encoder py:benchmarks.scaling:sensitive --shards append"
    first = None
    for number, count in enumerate((MILLION, MILLION // 100, MILLION // 100)):
        inputs.tiny_images(folder / "images", photos, count, f"part_{number}.h5", number)
        before = total()
        seconds, megabytes = runs.latentry(folder, f"encode images {flags}")
        first = first or (seconds, total())
        print(
            f"  {count:9,} new images: {seconds:6.1f} s ({seconds / first[0]:6.1%}), "
            f"{(total() - before) / 1e6:7,.1f} MB {what} ({(total() - before) / first[1]:6.1%}), "
            f"a peak of {megabytes:,.0f} MB",
            flush=True,
        )


def overlap(folder: Path, photos: Path, repeats: int) -> None:
    """An encoder that sleeps for as long as decoding takes, against decoding alone."""
    inputs.different_photos(folder, photos, PHOTOS)
    runs.timed(folder, "-c", _DECODE)
    alone = float((folder / "log").read_text().split()[-1])
    os.environ["SECONDS_PER_IMAGE"] = str(alone / PHOTOS)
    flags = "--name a --size 224 --batch-size 32 --encoder py:benchmarks.scaling:accelerator"
    whole, megabytes, stages = runs.with_stage_times(folder, f"encode photos {flags}")
    print(f"  decoding {PHOTOS:,} photos alone {alone:5.1f} s")
    for label, seconds in (
        ("decoding, encoding and writing", stages["latent_tfrecords"]),
        ("validation", stages["validation_report"]),
        (f"the whole command, at {megabytes:,.0f} MB", whole),
    ):
        print(f"  {label:32} {seconds:5.1f} s {seconds / alone:5.2f}x")


def ten_million(folder: Path, photos: Path, repeats: int) -> None:
    """Latents of 32 values, with the neighbour findings on a sample."""
    (folder / "latentry.yaml").write_text(
        "images: {pics: {path: images.h5}}\n"
        "encoders:\n"
        "  enc: {kind: py, function: 'benchmarks.scaling:narrow', preprocess: {size: 8}}\n"
        "latents: {a: {images: pics, encoder: enc, batch_size: 1024, validation: {sample: 5000}}}\n"
    )
    first = None
    for count in (MILLION, 10 * MILLION):
        shutil.rmtree(folder / ".latentry", ignore_errors=True)
        runs.timed(folder, "-c", _MAKE.format(count=count))
        seconds, megabytes = runs.latentry(folder, "run")
        first = first or seconds
        print(
            f"  {count:10,} images: {seconds:6.1f} s ({seconds / first:4.1f}x), {megabytes:,.0f} MB"
        )
        seconds, megabytes = runs.timed(folder, "-c", _GET)
        print(
            f"    to open it and get one row by id: {seconds:.2f} s, {megabytes:,.0f} MB",
            flush=True,
        )
