"""A store with every feature that tests/format_1 lacks. Never write these files again."""

import shutil

import numpy as np
import pytest

import latentry
from support import ROOT, by_id, encode, photo_folder


@pytest.fixture(autouse=True)
def _stored():
    shutil.copytree(ROOT / "tests/all_features/store", ".latentry")
    photo_folder(count=6)
    shutil.copy("photos/train/cat/0.png", "photos/val/cat/copy.png")


def test_every_release_opens_whole(cli, tfds):
    names = [row["name"] for row in cli("ls", "--json").json]
    assert names == ["art", "derived", "external", "own", "quick"]
    for name in names:
        assert cli("verify", name, "--json").json["ok"]
        assert name in cli("show", name).out
        latents = latentry.load(name)
        in_tfds = tfds.builder_from_directory(latents.path).as_dataset(split="train")
        assert len(list(in_tfds)) == len(list(latents["train"])) > 0


def test_buckets_views_and_text():
    art = latentry.load("art", checkpoint="art_encoder@1.0.0")
    row = art["train"].get("0.png")
    assert row["latent"]["mean"].shape == (3, 2, 12, 20)
    assert row["latent"]["mean"].ravel()[:2].tolist() == [-0.294921875, -0.404296875]
    assert row["text_embedding"][0, :2].tolist() == [-1.9375, 1.234375]
    assert (row["caption"], row["original_size"].tolist()) == ("red", [24, 40])
    assert (
        art["train"].sampled(seed=0).get("0.png")["latent"].shape == row["latent"]["mean"].shape[1:]
    )
    assert (art.report.captions.truncated, art.lineage.text.max_length) == (1, 16)


def test_int8_and_the_audit():
    quick = latentry.load("quick", checkpoint="quick_encoder@1.0.0")
    assert quick["train"].get("train/cat/0.png")["label"] == 1
    assert quick.lineage.key.digest == quick._metadata.fingerprint.key
    assert (len(quick.lineage.quantized.images), quick.report.quantization.images) == (6, 6)
    assert quick.report.flagged("split_leaks") == ["train/cat/0.png"]
    assert quick.search(id="train/cat/0.png", k=1)[0].id == "val/cat/copy.png"


@pytest.mark.extended
def test_the_int8_model_still_gives_its_latents(openvino):
    quick = latentry.load("quick")
    embedded = quick.embed("photos/val/cat/copy.png")[0]
    np.testing.assert_allclose(embedded, by_id(quick)["val/cat/copy.png"], atol=0.05)


def test_derived_sets_described_checkpoints_and_fingerprints():
    derived = latentry.load("derived", checkpoint="quick_encoder@1.0.0")
    assert [parent.ref for parent in derived.lineage.parents] == ["quick@1.0.0"]
    external = latentry.load("external", checkpoint={"weights": {"w": np.ones(2)}})
    assert external.lineage.checkpoint.ref == "net@0.3.0"
    latents, counts = encode(name="own")
    assert (latents.version, counts.encoded) == ("1.0.0", 0)
