"""Shuffled epochs of tensors, as a PyTorch training loop reads them. These need LitData."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import latentry
from benchmarks import inputs
from benchmarks.records import BATCH
from benchmarks.side import Work

EPOCHS = 4  # in a large run; a small one is one epoch
WORKERS = {"num_workers": 2, "persistent_workers": True}


def _row(folder: Path, number: int) -> dict[str, Any]:
    import torch

    return {
        "latent": torch.from_numpy(np.load(folder / f"npy/{number}.npy")),
        "label": number % 1000,
    }


def _last_values(latents: Any) -> Any:
    """Neither peer can store bfloat16, so they get its bits as integers."""
    import torch

    last = latents.flatten(1)[:, -1].clone()
    return last.view(torch.bfloat16) if last.dtype == torch.int16 else last


def _prepare(release: Callable[[Path, Path, int], None], folder: Path, _: Path, count: int) -> None:
    import litdata

    release(folder, folder, count // EPOCHS)
    (folder / "npy").mkdir()
    for number, row in enumerate(np.load(folder / "rows.npy")):
        np.save(folder / f"npy/{number}.npy", row.view(np.int16) if row.itemsize == 2 else row)
    numbers, target = list(range(count // EPOCHS)), str(folder / "litdata")
    litdata.optimize(partial(_row, folder), numbers, target, chunk_bytes="64MB", verbose=False)


prepare_large = partial(_prepare, inputs.large_release)
prepare_small = partial(_prepare, inputs.small_release)


def _epochs(batches: Iterable[Any], set_epoch: Callable[[int], None] = lambda _: None) -> Work:
    def work(count: int) -> Any:
        epoch = 0
        while count > 0:
            set_epoch(epoch := epoch + 1)
            pairs = [(_last_values(batch["latent"]), batch["label"]) for batch in batches]
            count -= sum(len(labels) for _, labels in pairs)
        # Sorted, because each side shuffles in its own way.
        return lambda: sorted(x for last, labels in pairs for x in (last * labels).tolist())

    return work


def to_torch(folder: Path) -> Work:
    train = latentry.load("rows", store=folder / "store")["train"]
    batches = train.to_torch(BATCH, shuffle=True, seed=0)
    return _epochs(batches, batches.set_epoch)


def to_torch_workers(folder: Path) -> Work:
    from torch.utils.data import DataLoader

    train = latentry.load("rows", store=folder / "store")["train"]
    batches = train.to_torch(BATCH, shuffle=True, seed=0)
    return _epochs(DataLoader(batches, batch_size=None, **WORKERS), batches.set_epoch)


class _NpyFiles:
    def __init__(self, folder: Path) -> None:
        self.folder, self.rows = folder, len(list((folder / "npy").iterdir()))

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, number: int) -> dict[str, Any]:
        return _row(self.folder, number)


def npy_files(folder: Path, **options: Any) -> Work:
    from torch.utils.data import DataLoader

    return _epochs(DataLoader(_NpyFiles(folder), BATCH, shuffle=True, **options))


def litdata(folder: Path, **options: Any) -> Work:
    from litdata import StreamingDataLoader, StreamingDataset

    dataset = StreamingDataset(str(folder / "litdata"), shuffle=True)
    return _epochs(StreamingDataLoader(dataset, batch_size=BATCH, **options))


npy_files_workers = partial(npy_files, **WORKERS)
litdata_workers = partial(litdata, **WORKERS)
