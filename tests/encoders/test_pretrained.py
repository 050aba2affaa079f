"""Hugging Face models give the numbers that transformers gives."""

import os

import numpy as np
import pytest

import latentry
from support import by_id, free_port, photo_folder, put, python

LARGE = pytest.mark.slow


def cosine(first, second):
    return (
        (first * second).sum(-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)
    )


@pytest.mark.extended
@pytest.mark.each_kind
@pytest.mark.parametrize(
    ("repo", "key"),
    [
        ("facebook/dinov2-small", "dinov2_small"),
        pytest.param("facebook/vit-mae-base", "vit_mae_base", marks=LARGE),
        pytest.param("google/vit-base-patch16-224", "vit_base", marks=LARGE),
    ],
)
def test_parity_with_transformers(real_data, repo, key):
    expected = np.load(real_data / "encoders/expected.npz")
    folder = real_data / "encoders/images"
    latents = latentry.encode(
        folder, name="a", encoder=f"hf:{repo}", output=["cls", "mean", "tokens"]
    )
    rows = [by_id(latents)[id_] for id_ in expected["ids"]]
    found = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    found["tokens"] = found["tokens"][:, [0, 1, 17, 100, -1]]
    worst = {
        name: cosine(values, expected[f"{key}_{name}"]).min() for name, values in found.items()
    }
    print(repo, worst)
    assert min(worst.values()) >= 0.9999
    assert len(latents.lineage.checkpoint.commit) == 40

    alone = by_id(latentry.encode(folder, name="b", encoder=f"hf:{repo}"))  # a shorter last block
    assert (
        cosine(np.stack([alone[id_] for id_ in expected["ids"]]), expected[f"{key}_cls"]).min()
        >= 0.9999
    )


@pytest.mark.extended
@pytest.mark.weekly
def test_once_stored_it_needs_no_hub():
    photo_folder(count=2)
    latentry.encode("photos", name="a", encoder="hf:facebook/dinov2-small", size=28)
    put("photos/train/cat/new.png", 9)
    no_hub = {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HOME": "empty"}
    assert python("-m", "latentry", "run", "--json", env=no_hub).json["encoded"] == 1
    other = ("encode", "photos", "--name", "b", "--encoder", "hf:facebook/dinov2-base")
    assert (
        "Cannot reach the Hugging Face hub"
        in python("-m", "latentry", *other, env=no_hub, code=1).err
    )
