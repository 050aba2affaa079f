"""Hugging Face folders and the hub's cache, without PyTorch."""

import json
import re
import shutil
import sys
from hashlib import sha1
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
import safetensors.numpy

import latentry
from latentry import LatentryError, SpecError
from latentry.encoders.backends import observe
from latentry.encoders.backends.huggingface import HuggingFaceBackend
from latentry.schemas.project import HuggingFaceSpec
from latentry.store.layout import Store
from models import SQUARE, photos, vit_folder, vit_weights
from support import write_project

CROP = {
    "image_processor_type": "BitImageProcessor",
    "size": {"shortest_edge": 20},
    "do_center_crop": True,
    "crop_size": 16,
    "resample": 3,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}


@pytest.fixture(autouse=True)
def _without_pytorch(monkeypatch):
    photos()
    for name in ("transformers", "timm"):
        monkeypatch.setitem(sys.modules, name, None)


def digest(folder, **preprocess):
    spec = HuggingFaceSpec(path=str(folder), preprocess=preprocess)
    return observe(Store.at(".latentry"), "enc", spec).digest


@pytest.mark.parametrize(
    ("model_type", "processor", "size", "released"),
    [
        ("vit", SQUARE, None, "7dca188f3bd994568da9eee1000153e2"),
        ("vit", SQUARE, 32, "e1a495631ddff1da128c3378556f3e2b"),
        ("vit_mae", {"size": 16, "resample": 3}, None, "82dedca443e93efdb80b23480282006f"),
        ("dinov2", CROP, None, "018d1edde76f3577c675067d3eb4abda"),
        ("dinov2", CROP, 32, "860a7811ae91bbd23e5d6366fba83409"),
    ],
)
def test_three_families_keep_their_released_digests(model_type, processor, size, released):
    assert digest(vit_folder(processor=processor, model_type=model_type), size=size) == released


def test_transformers_5_names_and_its_processor_file():
    def renamed(name):
        name = name.replace("encoder.layer.", "layers.").replace("intermediate.dense", "mlp.fc1")
        name = name.replace("attention.output.dense", "attention.o_proj")
        return re.sub(r"attention\.(q|k|v)\w+", r"\1_proj", name.replace("output.dense", "mlp.fc2"))

    new = vit_folder("new", weights={renamed(name): x for name, x in vit_weights().items()})
    (new / "preprocessor_config.json").unlink()
    (new / "processor_config.json").write_text(json.dumps({"image_processor": SQUARE}))
    assert digest(new) == digest(vit_folder())


def test_a_cached_sharded_model_loads_offline_and_a_stored_one_after_an_upgrade(
    cli, hub, monkeypatch
):
    repository, commit = Path("hub/models--someone--tiny").absolute(), "a" * 40
    (snapshot := vit_folder(repository / "snapshots" / commit)).joinpath(
        "model.safetensors"
    ).unlink()
    shards = {name: f"model-0000{n % 2}.safetensors" for n, name in enumerate(vit_weights())}
    for shard in set(shards.values()):
        part = {name: x for name, x in vit_weights().items() if shards[name] == shard}
        safetensors.numpy.save_file(part, snapshot / shard)
    (snapshot / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    cli("encode", "photos", "--name", "a", "--encoder", "hf:someone/tiny")
    checkpoint = latentry.load("a").lineage.checkpoint
    assert (checkpoint.digest, checkpoint.commit) == (digest(vit_folder()), commit)

    shutil.rmtree("hub")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setattr(HuggingFaceBackend, "revision", HuggingFaceBackend.revision + 1)
    assert not cli("run", "--json").json["published"]


@pytest.mark.extended
def test_a_checkpoint_from_before_adapters_is_looked_up_again_if_the_hub_can_be(
    cli, hub, monkeypatch
):
    repository = Path("hub/models--someone--tiny").absolute()
    snapshot = vit_folder(repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    with monkeypatch.context() as patch:
        patch.setattr(HuggingFaceBackend, "_selection", lambda *_: None)
        cli("encode", "photos", "--name", "a", "--encoder", "hf:someone/tiny")
    shutil.rmtree(".latentry/cache")
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (snapshot / name).write_text("{}")
    assert cli("run", code=2).err.startswith("Error")  # it now reads them, and they are no adapter
    shutil.rmtree("hub")
    assert not cli("run", "--json").json["published"]


def test_a_set_stays_at_its_commit_until_the_encoder_gets_a_new_version(cli, hub):
    repository = Path("hub/models--someone--tiny").absolute()

    def push(commit):
        vit_folder(repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit)

    def fetched(**keys):
        write_project({"kind": "hf", "repo": "someone/tiny", **keys})
        cli("run", "--dry-run")
        return sorted(pin.stem[-40] for pin in Path(".latentry/pins/enc").iterdir())

    push("a" * 40)
    assert fetched() == ["a"]
    push("b" * 40)
    shutil.rmtree(".latentry/scans")
    assert fetched(preprocess={"filter": "nearest"}) == ["a"]
    assert fetched(version="2.0.0") == ["a", "b"]


def test_other_models_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SpecError, match=r'A resnet model needs .* pip install "\.\[torch\]"'):
        digest(vit_folder(model_type="resnet"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda at: (at / "model.safetensors").write_bytes(b"cut"), "damaged"),
        (lambda at: (at / "model.safetensors").rename(at / "pytorch_model.bin"), "--allow-pickle"),
        (lambda at: (at / "preprocessor_config.json").unlink(), "save its image processor"),
        (lambda at: (at / "config.json").write_text("{"), "config.json is damaged"),
        (lambda at: (at / "config.json").unlink(), "has no config.json"),
    ],
)
def test_bad_folders(change, message):
    change(vit_folder())
    with pytest.raises(SpecError, match=message):
        latentry.encode("photos", name="a", encoder="hf:./vit")


def test_an_index_cannot_point_to_a_pickle():
    (folder := vit_folder()).joinpath("model.safetensors").rename(folder / "part.bin")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "part.bin"}}')
    with pytest.raises(SpecError, match=r"must list \.safetensors files"):
        digest(folder)


def test_a_processor_without_one_output_size_needs_the_users_choice():
    folder = vit_folder(processor={"size": {"shortest_edge": 16}})
    with pytest.raises(SpecError, match=r"cannot reproduce.*proportions.*size and fit"):
        digest(folder)
    assert digest(folder, size=16, fit="crop") != digest(folder, size=16, fit="pad")


def test_a_processor_that_does_not_resize_rejects_other_sizes():
    folder = vit_folder(processor={"do_resize": False})
    with pytest.raises(LatentryError, match=r"0\.png \(it is 64x97, not 16x16.*does not resize"):
        latentry.encode("photos", name="a", encoder=folder)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("runs", "Did you mean the folder runs/checkpoint-500"),
        ("runs/checkpoint-500/model.safetensors", "Did you mean the folder runs/checkpoint-500"),
        ("runs/checkpoint-5", "No such path exists. Use"),
        ("facebook/dinov2-small", "Did you mean hf:facebook/dinov2-small"),
        (vit_weights(), "Pass the model that holds them"),
    ],
)
def test_near_misses(encoder, message):
    vit_folder("runs/checkpoint-500")
    with pytest.raises(SpecError, match=message):
        latentry.encode("photos", name="a", encoder=encoder, size=16)


class Mirror(SimpleHTTPRequestHandler):
    """Serves the folder vit as a hub's mirror does, with a plain 404 for any other file."""

    def translate_path(self, path):
        return f"vit/{path.rpartition('/')[2]}"

    def end_headers(self):
        self.send_header("X-Repo-Commit", "b" * 40)
        self.send_header("ETag", f'"{sha1(self.path.encode()).hexdigest()}"')
        super().end_headers()


def test_a_mirror_that_gives_a_plain_404_for_an_optional_file(cli, hub):
    vit_folder()
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        hub(server.server_port)
        try:
            cli("encode", "photos", "--name", "a", "--encoder", "hf:someone/tiny")
        finally:
            server.shutdown()
    assert latentry.load("a").lineage.checkpoint.digest == digest("vit")
