"""A million 8x8 images in HDF5, to 384 values each by a numpy encoder: the job, audit and search.

The images are noise, so their latents have no clusters. That is the hardest case for an index.
"""

import json
import time
from pathlib import Path

import faiss
import h5py
import numpy as np

import latentry
from benchmarks import inputs, runs, scaling

COPIES = 2000
QUERIES = 200
ENCODE = "encode images.h5 --name a --size 8 --encoder py:benchmarks.scaling:sensitive"


def million(folder: Path, photos: Path, repeats: int) -> None:
    """Run once."""
    index = (
        "from latentry.pipeline.raw_images import *; import time; start = time.perf_counter(); "
        "index_images(Store.at('index'), 'a', ImagesSpec(path='images.h5')); "
        "print(time.perf_counter() - start)"
    )
    for count in (100_000, 1_000_000):
        (own := folder / str(count)).mkdir()
        inputs.tiny_images(own, photos, count)
        _add_noise(own, slice(COPIES), slice(-COPIES, None))
        megabytes = runs.timed(own, "-c", index)[1]
        indexing = float((own / "log").read_text().split()[-1])
        print(f"  {count:,} images: indexing {indexing:.1f} s, {megabytes:,.0f} MB")
        _encode(own, "whole job", count)
    _add_noise(own, slice(5000, 6000), slice(5000, 6000))
    _encode(own, "after 1,000 edits", count)


def _add_noise(folder: Path, source: slice, target: slice) -> None:
    with h5py.File(folder / "images.h5", "r+") as file:
        images = file["images"][source]
        noise = np.random.default_rng(1).normal(0, 6, images.shape)
        file["images"][target] = (images + noise).round().clip(0, 255).astype(np.uint8)


def _encode(folder: Path, label: str, count: int) -> None:
    seconds, megabytes, stages = runs.with_stage_times(folder, ENCODE)
    release = sorted(folder.glob(".latentry/releases/a/*"))[-1]
    report = json.loads((release / "report.json").read_text())
    flags = next(
        finding["flags"] for finding in report["findings"] if finding["name"] == "near_duplicates"
    )
    found = {tuple(sorted(int(id_.split("/")[-1]) for id_ in flag["ids"])) for flag in flags}
    planted = {(row, count - COPIES + row) for row in range(COPIES)}
    print(
        f"    {label}: {seconds:.1f} s, {megabytes:,.0f} MB; validation "
        f"{stages['validation_report']:.1f} s, {report['queried']:,} queried; "
        f"{len(found & planted):,} of {COPIES:,} copies found, and {len(found - planted)} others; "
        f"page {(release / 'report.html').stat().st_size / 1e6:.1f} MB",
        flush=True,
    )


def search(folder: Path, photos: Path, repeats: int) -> None:
    """Latents like those of `million`, saved directly. Run once."""
    random, ids = np.random.default_rng(2), np.arange(1_000_000).astype(str)
    blocks = (random.integers(256, size=(10_000, 8, 8, 3), dtype=np.uint8) for _ in range(100))
    batches = (
        {"id": names, "latent": scaling.sensitive(images.astype(np.float32))}
        for names, images in zip(np.split(ids, 100), blocks, strict=True)
    )
    latents = latentry.save(batches, name="a", batched=True, store=folder / ".latentry", quiet=True)
    for label in ("the first search, which builds the index", "a later one"):
        print(f"    {label}: {runs.latentry(folder, 'search a --id 0')[0]:.1f} s as a process")
    vectors = latents["train"].select("latent").to_numpy()["latent"]
    faiss.normalize_L2(vectors)
    queries = vectors[random.integers(len(ids), size=(2, QUERIES))].sum(0)  # not rows themselves
    latents.search(vector=queries[0])
    recalls, times = [], []
    for query in queries:
        marks = [time.perf_counter()]
        hits = latents.search(vector=query)
        marks.append(time.perf_counter())
        exact = np.argpartition(vectors @ -query, 10)[:10]
        times.append(np.diff([*marks, time.perf_counter()]) * 1000)
        recalls.append(len({hit.id for hit in hits} & set(ids[exact])) / 10)
    ours, peer = np.median(times, axis=0)
    print(
        f"    a query: {ours:.1f} ms, 95% within {np.quantile(times, 0.95, axis=0)[0]:.1f} ms, "
        f"recall@10 {np.mean(recalls):.3f}; numpy in memory {peer:.1f} ms, {peer / ours:.1f}x"
    )
    started = time.perf_counter()
    faiss.knn(vectors[:2000], vectors, 11)
    whole = (time.perf_counter() - started) * len(vectors) / 2000
    print(f"    exact neighbours by FAISS would take {whole:,.0f} s, going by 2,000 rows")
