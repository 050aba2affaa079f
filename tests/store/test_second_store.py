"""A store with the features that tests/all_features/store lacks. Never write these files again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry import LatentryError
from support import ROOT, by_id, put


@pytest.fixture(autouse=True)
def _stored():
    shutil.copytree(ROOT / "tests/all_features/second_store", ".latentry")
    for n in range(24):
        put(f"photos/{'dog' if n % 2 else 'cat'}/{n}.png", n)


def test_every_release_opens_whole(cli, tfds):
    names = {row["name"] for row in cli("ls", "--json").json}
    assert names == {"boxes", "frames", "layers", "life", "mae", "prompts", "tiles"}
    for ref in (*names, "life@1.1.0"):
        assert cli("verify", ref, "--json").json["ok"]
        assert ref in cli("show", ref).out
        latents = latentry.load(ref)
        in_tfds = tfds.builder_from_directory(latents.path).as_dataset(split="train")
        assert len(list(in_tfds)) == len(list(latents["train"])) > 0


def test_the_history_of_a_set():
    life = latentry.load("life", checkpoint="life_encoder@1.0.0")
    images = life.lineage.images
    assert life.schema.columns["label"].names == ("cat", "dog", "ant")
    assert (images.renamed_classes, images.source["group"]) == ({"cta": "cat"}, "patient")
    assert images.decisions == {"keep": 1, "drop": 1, "relabel": 1}
    assert "ant is gone" in life.report.accepted[1]
    assert (life["val"].get("dog/3.png")["label"], life.lineage.recipe.resizer) == (0, "simd")
    with pytest.raises(LatentryError, match="misspelt"):
        latentry.load("life@1.0.0")


def test_the_set_goes_on_with_its_settings_and_its_commit(hub):
    """The hub cannot be reached, so the model must come from the pin and the checkpoint."""
    before = latentry.load("life")
    put("photos/cat/24.png", 50)
    Path("review.csv").write_text("id,action,label\ndog/1.png,drop,\ndog/3.png,relabel,cat\n")
    patients = (f"{n}.png,p{n // 2}\n" for n in range(25))
    Path("patients.csv").write_text("".join(["id,patient\n", *patients]))
    after = latentry.update("life", "photos", review="review.csv", metadata="patients.csv")
    assert (after.version, after.description) == ("1.3.0", "A set with a history.")
    assert after.report.counts.encoded == 1
    for split in before:
        assert {row["id"] for row in before[split]} <= {row["id"] for row in after[split]}
    np.testing.assert_allclose(
        after.embed("photos/cat/0.png")[0], by_id(before)["cat/0.png"], atol=1e-4
    )


def test_regions():
    box = latentry.load("boxes", checkpoint="life_encoder")["train"].get("a.png#xywh=0,0,16,16")
    assert (box["file"], box["box"].tolist(), box["label"]) == ("a.png", [0, 0, 16, 16], 0)
    assert latentry.load("tiles")["train"].get("a.png#xywh=8,16,16,16")["box"][0] == 8
    assert by_id(latentry.load("frames"), "time") == {"a.mp4#t=0.000": 0, "a.mp4#t=1.000": 1}


@pytest.mark.extended
def test_an_adapter_with_layers_a_pipeline_and_an_mae_still_give_their_latents(torch):
    for name in ("layers", "prompts", "mae"):
        latents = latentry.load(name)
        stored, embedded = latents["train"].get("1.png"), latents.embed("photos/dog/1.png")
        for key in embedded if isinstance(embedded, dict) else ():
            np.testing.assert_allclose(embedded[key][0], stored["latent"][key], atol=1e-4)
    np.testing.assert_allclose(embedded[0], stored["latent"], atol=1e-4)
    prompts = latentry.load("prompts")
    expected = prompts["train"].get("1.png")["text_embedding"]
    np.testing.assert_allclose(
        prompts.embed(text="a door")["text_embedding"][0], expected, atol=1e-4
    )
