"""`to_torch`, alone and in a DataLoader with real workers."""

import json
import re
import shutil
import tempfile
from itertools import islice
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import latentry
from any_data import nested, saved, schemas
from latentry.schemas import ClassLabel, DictOf, ListOf, Nullable, Tensor, Text, TupleOf
from support import (
    ROOT,
    SCALE,
    background,
    bucket,
    flip_bit,
    free_port,
    numbered,
    numbers,
    python,
    wait_for,
)

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore:This DataLoader will")]

LOADERS = [
    {},
    {"num_workers": 3},
    {"num_workers": 2, "persistent_workers": True},
    {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"},
]


@pytest.fixture
def loader(torch):
    return lambda data, **options: torch.utils.data.DataLoader(data, batch_size=None, **options)


def bits(value, torch):
    """Containers as they are, and arrays, tensors and lists alike as nested lists."""
    if isinstance(value, dict):
        return {name: bits(each, torch) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(bits(each, torch) for each in value)
    if getattr(value, "dtype", None) is torch.bfloat16:
        value = value.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return None if value is None else nested(value)


def row_of(feature, batch, number):
    if isinstance(feature, DictOf):
        return {name: row_of(each, batch[name], number) for name, each in feature.fields.items()}
    if isinstance(feature, TupleOf):
        return tuple(row_of(*pair, number) for pair in zip(feature.items, batch, strict=True))
    return batch[number]


@settings(max_examples=50 * SCALE)
@given(schemas, st.integers(0, 2**16))
def test_any_schema_comes_back_bit_for_bit(torch, schema, seed):
    with tempfile.TemporaryDirectory() as store:
        rows, latents = saved(schema, seed, store)
        [batch] = latents["train"].to_torch(8)
        assert len(list(latents["train"].to_torch(2, pad=True))) == 3
    found = [row_of(schema.features, batch, n) for n in range(len(rows))]
    assert bits(found, torch) == bits(rows, torch)


@pytest.mark.parametrize("workers", [0, 2])
def test_types_and_padding(torch, loader, workers):
    schema = {
        "text": Text(),
        "latent": Tensor(dtype="bfloat16", shape=(2,)),
        "tokens": Tensor(dtype="bfloat16", shape=(None, 1)),
        "tags": ListOf(item=ClassLabel(names=["a", "b"])),
        "age": Nullable(item=Tensor(dtype="int32")),
    }
    rows = [
        {"text": "é", "latent": [1.0, 2.0], "tokens": [[3.0]], "tags": ["a", "b"], "age": None},
        {"text": "", "latent": [4.0, 0.5], "tokens": [[5.0], [0.0]], "tags": [], "age": 7},
    ]
    train = latentry.save(rows, name="rows", schema=schema)["train"]
    [batch] = loader(train.to_torch(2), num_workers=workers)
    assert batch["latent"].dtype == batch["tokens"][1].dtype == torch.bfloat16
    assert (batch["text"], batch["age"]) == (["é", ""], [None, 7])
    [batch] = loader(train.to_torch(2, pad=True), num_workers=workers)
    assert batch.pop("text") == ["é", ""]
    assert batch["tokens"].dtype == torch.bfloat16
    assert {name: tensor.tolist() for name, tensor in batch.items()} == {
        "latent": [[1, 2], [4, 0.5]],
        "tokens": [[[3], [0]], [[5], [0]]],
        "tokens_mask": [[True, False], [True, True]],
        "tags": [[0, 1], [-1, -1]],
        "tags_mask": [[True, True], [False, False]],
        "age": [0, 7],
        "age_mask": [False, True],
    }


@pytest.mark.parametrize("options", LOADERS)
def test_workers_give_the_same_batches_in_every_epoch(loader, options):
    train, order = numbered(61), {"shuffle": True, "seed": 2, "rank": 1, "world_size": 2}
    dataset = train.to_torch(4, epoch=1, start=3, **order)
    batches = loader(dataset, **options)
    for epoch, start in [(1, 3), (2, 0), (3, 0)]:
        dataset.set_epoch(epoch)
        expected = numbers(train.batches(4, epoch=epoch, start=start, **order))
        assert (len(batches), numbers(batches)) == (len(expected), expected)


@pytest.mark.parametrize("persistent", [False, True])
def test_without_a_seed_workers_still_share_one_shuffle(loader, persistent):
    dataset = numbered(50).to_torch(4, shuffle=True)
    batches = loader(dataset, num_workers=2, persistent_workers=persistent)
    first, second = (np.concatenate(numbers(batches)).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second


@pytest.mark.parametrize("options", LOADERS)
def test_each_pass_is_the_next_epoch_and_start_applies_once(loader, options):
    train, order = numbered(50), {"shuffle": True, "seed": 0}
    batches = loader(dataset := train.to_torch(4, epoch=1, start=8, **order), **options)
    assert numbers(batches) == numbers(train.batches(4, epoch=1, start=8, **order))
    for epoch, steps in [(2, None), (3, 5), (4, 1), (5, None)]:
        expected = numbers(train.batches(4, epoch=epoch, **order))
        assert len(batches) == len(expected)
        assert numbers(islice(batches, steps)) == expected[:steps]
    dataset.set_epoch(2)
    for epoch in (2, 3):
        assert numbers(batches) == numbers(train.batches(4, epoch=epoch, **order))


@pytest.mark.parametrize("trainer", ["accelerate", "lightning"])
def test_two_ranks_of_a_trainer_read_every_row_once_in_each_epoch(torch, trainer):
    pytest.importorskip(trainer)
    numbered(48)
    python(Path(__file__).with_name("two_ranks.py"), trainer, free_port())
    ranks = [json.loads(Path(f"{rank}.json").read_text()) for rank in range(2)]
    for loader in ranks[0]:
        first, second = (a + b for a, b in zip(ranks[0][loader], ranks[1][loader], strict=True))
        assert sorted(first) == sorted(second) == list(range(48))
        assert first != second
        assert len(ranks[0][loader][0]) == 24


def test_a_change_to_a_batch_reaches_no_other(torch):
    dataset = numbered().to_torch(4)
    assert numbers({"x": batch["x"].add_(100) - 100} for batch in dataset) == numbers(dataset)


def test_damage_names_its_shard_through_a_worker(loader):
    train = numbered(shard_bytes=50)
    flip_bit(shard := sorted(Path(latentry.load("rows").path).glob("*.tfrecord-*"))[2], -6)
    with pytest.raises(latentry.DamagedError, match=shard.name):
        list(loader(train.to_torch(4), num_workers=2))


def test_forked_workers_read_a_remote_release(s3, loader):
    train = numbered(50, shard_bytes=200, store=bucket().url)
    expected = numbers(train.batches(4, shuffle=True, seed=1))
    dataset = train.to_torch(4, shuffle=True, seed=1)
    assert numbers(loader(dataset, num_workers=2, timeout=60)) == expected


@pytest.mark.weekly
def test_a_killed_distributed_run_ends_with_the_weights_of_an_undisturbed_one(torch):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=1210)
    vectors = (np.eye(3, 8)[labels] * 4 + random.standard_normal((1210, 8))).astype("bfloat16")
    schema = {"latent": Tensor(dtype="bfloat16", shape=(8,)), "label": ClassLabel(names=[*"abc"])}
    latentry.save({"latent": vectors, "label": labels}, name="blobs", schema=schema)
    command = (ROOT / "examples/distributed_probe.py", "--epochs", 30, "blobs")

    def is_inside_a_later_epoch():
        state = Path("killed.pt").exists() and torch.load("killed.pt")
        return state and state["epoch"] and state["start"]

    python(*command, "undisturbed.pt")
    while not is_inside_a_later_epoch():  # it may reach an epoch's end just before it is killed
        with background(*command, "killed.pt"):
            wait_for(is_inside_a_later_epoch)
    shutil.copy("killed.pt", "moved.pt")
    assert re.match(r"epoch \d+, from batch [12]0\n", python(*command, "killed.pt").out)
    python(*command, "moved.pt", "--processes", 1)

    expected = torch.load("undisturbed.pt")["probe"]
    torch.testing.assert_close(torch.load("killed.pt")["probe"], expected, rtol=0, atol=0)
    torch.testing.assert_close(torch.load("moved.pt")["probe"], expected, rtol=0, atol=1e-5)
    assert (expected["weight"].argmax(1) == torch.arange(3)).all()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_start_without_an_epoch_applies_to_the_first_one_used(loader, workers):
    train, order = numbered(), {"shuffle": True, "seed": 0}
    for first in (None, 2):
        batches = loader(dataset := train.to_torch(4, start=3, **order), num_workers=workers)
        if first:
            dataset.set_epoch(first)
        assert numbers(batches) == numbers(train.batches(4, epoch=first, start=3, **order))
        dataset.set_epoch(3)
        assert len(numbers(batches)) == 5


def test_the_rank_is_not_applied_to_rows_that_are_one_ranks_already(torch, monkeypatch):
    monkeypatch.setattr("latentry.dataset.torch_data._process_group", lambda: (1, 2))
    train = latentry.save({"id": np.arange(8), "x": np.arange(8)}, name="rows")["train"]
    assert numbers(train.to_torch(2)) == [[2, 3], [6, 7]]
    for view in (train.shard(1, 2), train.shard(1, 2).join(train), train.join(train.shard(1, 2))):
        assert numbers(view.to_torch(2)) == [[4, 5], [6, 7]]


def test_a_wrapped_module_has_the_weights_of_the_module(torch):
    model = torch.nn.Linear(2, 2)
    wrapped = torch.compile(torch.nn.DataParallel(model))
    latentry.save([1.0], name="rows", checkpoint={"name": "mine", "weights": wrapped})
    for weights in (model, model.state_dict(), torch.compile(model)):
        latentry.load("rows", checkpoint={"weights": weights})
    model.bias.data += 1
    with pytest.raises(latentry.LatentryError, match="in the form that was saved"):
        latentry.load("rows", checkpoint={"weights": model})


@pytest.mark.parametrize("workers", [0, 2])
def test_a_look_at_the_first_batch_does_not_spoil_a_resume(loader, workers):
    train, order = numbered(24), {"shuffle": True, "epoch": 2, "start": 3}
    next(iter(batches := loader(dataset := train.to_torch(4, **order), num_workers=workers)))
    dataset.set_epoch(2)
    assert numbers(batches) == numbers(train.batches(4, **order))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("options", "reload"), [({}, 0), ({}, 1), (LOADERS[1], 1), (LOADERS[2], 0)]
)
def test_epochs_follow_lightnings_through_reloads_and_a_resume(torch, loader, options, reload):
    lightning, train, seen = pytest.importorskip("lightning"), numbered(), []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def train_dataloader(self):
            return loader(train.to_torch(20, shuffle=True, seed=0), **options)

        def training_step(self, batch):
            seen.append(batch["x"].tolist())
            return self.weight * 2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    settings = {"accelerator": "cpu", "barebones": True}
    for epochs, checkpoint in [(3, None), (5, "last.ckpt")]:
        trainer = lightning.Trainer(
            max_epochs=epochs, reload_dataloaders_every_n_epochs=reload, **settings
        )
        trainer.fit(Model(), ckpt_path=checkpoint)
        trainer.save_checkpoint("last.ckpt")
    assert seen == [numbers(train.batches(20, shuffle=True, seed=0, epoch=n))[0] for n in range(5)]
