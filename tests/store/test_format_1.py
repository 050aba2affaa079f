"""A store and a project file of format version 1. Never write these files again: add a folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import latentry
from support import ROOT, materialise, put


@pytest.fixture(autouse=True)
def _stored():
    shutil.copytree(ROOT / "tests/format_1", ".", dirs_exist_ok=True)


def test_releases_open_whole(cli):
    listed = {f"{row['name']}@{row['version']}": row["status"] for row in cli("ls", "--json").json}
    assert listed == {
        "again@1.0.0": "ok",
        "photos@1.0.0": "ok",
        "rows@1.0.0": "ok",
        "rows@1.1.0": "retracted",
    }
    for ref in listed:
        assert cli("verify", ref, "--json").json["ok"]
        assert cli("report", ref, "--json").json["verdict"] == "pass"

    latents = latentry.load("photos", checkpoint="mae@1.0.0")
    row = latents["val"].get("val/dog/5.png")
    assert (row["label"], row["age"], row["latent"]["tokens"].shape) == (1, 5, (4, 8))
    assert row["latent"]["cls"][:2].tolist() == [1.46875, -0.365234375]
    assert latents.release_notes["1.0.0"].startswith("The first.")
    np.testing.assert_equal(
        list(latentry.load("rows")["train"]),
        [
            {"id": "a", "x": [0.1, 1e300], "boxes": [[1, 2], []], "note": None},
            {"id": "b", "x": [2, 3], "boxes": [], "note": "Café"},
        ],
    )


def test_the_project_goes_on_from_its_checkpoint_and_its_latents(cli):
    assert materialise("photos/release").success  # from the stored manifests
    assert cli("run", "photos", "--json").json["published"] is False
    put("photos/train/cat/new.png", 50)
    summary = cli("run", "photos", "--json").json
    assert (summary["version"], summary["encoded"], summary["reused"]) == ("1.1.0", 1, 6)
    assert latentry.load("photos", checkpoint="mae@1.0.0").version == "1.1.0"


def test_the_users_own_encoder_becomes_a_new_checkpoint_once(cli, monkeypatch):
    """Its stored digest covers too little to show that the code is the same."""
    monkeypatch.chdir("own_encoder")
    runs = [cli("run", "--json").json for _ in range(2)]
    assert [(run["version"], run["encoded"]) for run in runs] == [("2.0.0", 6), ("2.0.0", 0)]
    assert cli("verify", "photos@1.0.0", "--json").json["ok"]


def test_embed_uses_the_old_checkpoints(monkeypatch):
    latents = latentry.load("photos")
    row = latents["train"][0]
    for name, found in latents.embed(Path("photos", row["id"])).items():
        np.testing.assert_allclose(*np.float32([found[0], row["latent"][name]]), atol=1e-2)

    monkeypatch.chdir("own_encoder")
    latents = latentry.load("photos")
    path = Path("../photos", (row := latents["train"][0])["id"])
    found = latents.embed(path, encoder="py:model:encode")
    np.testing.assert_allclose(found[0], row["latent"], rtol=1e-5)
    with pytest.raises(latentry.LatentryError, match="not the encoder"):
        latents.embed(path, encoder=lambda images: images.mean((1, 2)))
