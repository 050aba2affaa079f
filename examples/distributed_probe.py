"""Train a linear probe on several processes. Kill it at any time, and run it again to resume.

    latentry demo
    python examples/distributed_probe.py digits probe.pt --processes 2

It ends with the same weights as a run that was never stopped. If it resumes on another number of
processes, the batches are the same, and only the order of floating-point sums differs.
"""

import argparse
import math
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist

import latentry

GLOBAL_BATCH = 48
SAVE_EVERY = 10  # batches


def train(rank: int, options: argparse.Namespace, rendezvous: str) -> None:
    dist.init_process_group("gloo", rendezvous, rank=rank, world_size=options.processes)
    state = torch.load(options.output, weights_only=True) if options.output.exists() else {}

    # A resumed run reads the release that it began with, even if there is a newer one by now.
    latents = latentry.load(state.get("release", options.set))
    rows = latents["train"].select("latent", "label").normalized()
    columns = rows.schema.columns

    torch.manual_seed(0)
    probe = torch.nn.Linear(math.prod(columns["latent"].shape), len(columns["label"].names))
    optimizer = torch.optim.AdamW(probe.parameters(), lr=1e-3)
    if state:
        probe.load_state_dict(state["probe"])
        optimizer.load_state_dict(state["optimizer"])
    model = torch.nn.parallel.DistributedDataParallel(probe)

    def save(epoch: int, start: int) -> None:
        place = {"release": f"{latents.name}@{latents.version}", "epoch": epoch, "start": start}
        weights = {"probe": probe.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(place | weights, partial := options.output.with_suffix(".partial"))
        partial.replace(options.output)

    start = state.get("start", 0)
    for epoch in range(state.get("epoch", 0), options.epochs):
        # The rank and the number of ranks come from torch.distributed.
        batches = rows.to_torch(
            GLOBAL_BATCH // options.processes,
            shuffle=True,
            seed=0,
            drop_remainder=True,
            epoch=epoch,
            start=start,
        )
        if rank == 0:
            print(f"epoch {epoch}, from batch {start}", flush=True)
        for done, batch in enumerate(batches, start + 1):
            logits = model(batch["latent"].flatten(1))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, batch["label"]).backward()
            optimizer.step()
            if rank == 0 and done % SAVE_EVERY == 0:
                save(epoch, done)
        start = 0
        if rank == 0:
            save(epoch + 1, 0)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("set", help="a set with the columns latent and label")
    parser.add_argument("output", type=Path, help="the file to save to, and to resume from")
    parser.add_argument("--processes", type=int, default=2, choices=[1, 2, 3, 4, 6, 8])
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")  # on 127.0.0.1, a core each
    with TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (options, f"file://{folder}/ranks"), options.processes)
