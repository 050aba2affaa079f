"""Reads two epochs of the set `rows` on two CPU ranks. Each rank writes what it saw to RANK.json.

python two_ranks.py accelerate|lightning PORT
"""

import json
import os
import sys
from pathlib import Path

import torch

import latentry


def loader(workers=0):
    dataset = latentry.load("rows")["train"].to_torch(4, shuffle=True, seed=0)
    return torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=workers)


def with_accelerate():
    from accelerate import Accelerator

    prepare = Accelerator(cpu=True).prepare
    loaders = {"own": loader(), "prepared": prepare(loader()), "workers": prepare(loader(2))}
    return {
        name: [[x for batch in batches for x in batch["x"].tolist()] for _ in range(2)]
        for name, batches in loaders.items()
    }


def with_lightning():
    import lightning

    seen = [[], []]

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def train_dataloader(self):
            return loader(2)

        def training_step(self, batch):
            seen[self.current_epoch] += batch["x"].tolist()
            return self.weight * batch["x"].sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "barebones": True}
    lightning.Trainer(max_epochs=2, **options).fit(Model())
    return {"workers": seen}


def main(rank, trainer, port):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, GLOO_SOCKET_IFNAME="lo")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    seen = with_accelerate() if trainer == "accelerate" else with_lightning()
    Path(f"{rank}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, tuple(sys.argv[1:]), 2, start_method="fork")
