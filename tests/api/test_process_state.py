"""A call leaves the user's process as it found it."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

import latentry
from latentry.images.decode import decode
from latentry.images.pictures import image_bytes
from latentry.schemas import Recipe
from models import photos, vit_folder
from support import ROOT, encode, onnx_model, picture, pooled, python

SCRIPT = ROOT / "tests/api/unchanged_process.py"
# The tests' own settings would hide the variables that Latentry sets.
PLAIN = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}


@pytest.mark.extended
def test_encode_embed_search_and_save_with_and_without_workers():
    photos()
    onnx_model("model.onnx")
    python(SCRIPT, "model.onnx", "workers", env=PLAIN)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("kind", "threads"),
    [("tensorflow", 1), ("torch", 5), pytest.param("torch", 1, marks=pytest.mark.weekly)],
)
def test_a_program_that_uses_pytorch(transformers, kind, threads):
    photos()
    vit_folder("net")
    if kind == "torch":
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
        transformers.ResNetModel(config).save_pretrained("net")
        transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("net")
    python(SCRIPT, "net", "torch", env=PLAIN | {"TORCH_THREADS": str(threads)})


def test_the_users_own_draws_are_not_rewound():
    def images():
        yield from (np.random.randint(0, 256, (16, 16, 3), np.uint8) for _ in range(2))

    saved = [latentry.save(images(), name=name)["train"][0] for name in "ab"]
    encoded = [encode(images(), name=name)[0].in_order()["latent"] for name in "cd"]
    assert not np.array_equal(*saved)
    assert not np.array_equal(*encoded)


def test_a_failed_call_restores_it_too():
    def failing(images):
        os.environ["SET_BY_A_LIBRARY"] = "1"
        return pooled(images)[:1]

    photos()
    with pytest.raises(latentry.LatentryError, match="one row"):
        encode(encoder=failing)
    assert "SET_BY_A_LIBRARY" not in os.environ


@pytest.mark.filterwarnings("error")
def test_pillows_limit_is_ours_only_while_decoding(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    filters, data = list(warnings.filters), image_bytes(picture(0), "png")
    with ThreadPoolExecutor(4) as pool:
        notes = {each.note for each in pool.map(decode, [data] * 200, [Recipe(size=8)] * 200)}
    assert (notes, Image.MAX_IMAGE_PIXELS, warnings.filters) == ({None}, 10, filters)


def test_a_cut_off_file_is_rejected_although_the_program_loads_such_files(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    photos()
    Path("photos/cut.jpg").write_bytes(image_bytes(picture(9, 256), "jpeg")[:-1000])
    latents, _ = encode(max_rejected=0.5)
    assert [each.id for each in latents.report.rejected] == ["cut.jpg"]
    assert ImageFile.LOAD_TRUNCATED_IMAGES
