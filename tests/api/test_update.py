"""`update` keeps a set's settings, and `encode` refuses to drop one without being told to."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry import SpecError
from latentry.project.options import project_from_options
from latentry.schemas.options import all_options
from latentry.schemas.settings import settings_of
from latentry.store.layout import Store
from support import encode, numpy_project, onnx_model, photo_folder, picture, pooled, put

COMMAND = "encode", "photos", "--name", "pets", "--encoder", "model.onnx"


@pytest.fixture(autouse=True)
def _files():
    ids = photo_folder(count=6)
    Path("dropped.txt").write_text(ids[0])
    Path("table.csv").write_text("id,age\n" + "".join(f"{id_},3\n" for id_ in ids))


@pytest.mark.parametrize(
    "options",
    [
        {"splits": {"train": 0.5, "test": 0.5}, "exclude_ids": "dropped.txt"},
        {"channel_order": "bgr", "metadata": "table.csv", "description": "Pets."},
        {"thumbnails": False, "precision": "tf32", "dtype": "float16", "size": 8},
    ],
)
def test_encode_names_each_setting_that_it_would_drop_before_any_work(options, monkeypatch):
    latentry.encode("photos", name="photos", encoder=pooled, **options)
    monkeypatch.setattr("latentry.pipeline.run.index_images", None)
    with pytest.raises(SpecError) as refusal:
        latentry.encode("photos", name="photos", encoder=pooled)
    for word in (*(f"{key}=" for key in options), "latentry.update('photos')", "accept=True"):
        assert word in str(refusal.value)


def test_a_setting_may_be_given_in_any_form_and_the_machines_may_be_left_out():
    machine = {"limit": 5, "batch_size": 2, "keep_tensors": False, "runtime": "native"}
    encode(thumbnails=False, dtype="float16", notes="First.", version="1.0.0", **machine)
    same = {"validation": {"thumbnails": False}, "preprocess": {"size": 16}, "size": None}
    assert encode(dtype="float32", **same)[0].version == "2.0.0"


def test_a_first_run_that_failed_leaves_no_settings_to_keep():
    with pytest.raises(latentry.LatentryError, match="class_imbalance"):
        encode(block={"class_imbalance": 0.5})
    assert encode()[0].version == "1.0.0"


def test_a_lost_spec_does_not_lose_the_settings():
    encode(splits={"train": 0.5, "test": 0.5})
    shutil.rmtree(".latentry/specs")
    shutil.rmtree(".latentry/outputs")
    with pytest.raises(SpecError, match="splits="):
        encode()


def test_the_commands_keep_change_and_drop_settings(cli):
    onnx_model("model.onnx")
    cli(*COMMAND, "--normalize", "unit", "--exclude-ids", "dropped.txt", "--flip")
    refusal = cli(*COMMAND, "--normalize", "unit", code=2).err
    for word in ("--exclude-ids", "--flip", "latentry update pets", "--accept"):
        assert word in refusal
    put("photos/train/cat/new.png", 50)
    assert (
        "dtype: float32 -> float16" in cli("update", "pets", "--dtype", "float16", "--dry-run").out
    )
    first = cli("update", "pets", "--json").json
    assert (first["version"], first["images"], first["changed_settings"]) == ("1.1.0", 6, {})
    assert "max_rejected: 0.05 -> 0.2" in cli("update", "pets", "--max-rejected", "0.2").out
    assert "settings" not in cli("update", "pets").out
    second = cli("update", "pets", "--unset", "exclude-ids", "--unset", "views", "--json").json
    assert (second["images"], set(second["changed_settings"])) == (7, {"exclude_ids", "flip"})
    assert "Exclude_ids changed from dropped.txt to none" in cli("show", "pets").out
    assert "Did you mean splits?" in cli("update", "pets", "--unset", "split", code=2).err
    assert "both" in cli("update", "pets", "--unset", "limit", "--limit", "3", code=2).err
    assert "Did you mean pets?" in cli("update", "pet", code=2).err
    assert "normalize" in cli("update", "pets", "--channels", "bgr", code=2).err
    assert "normalize: " in cli(*COMMAND, "--normalize", "none", "--accept").out


def test_update_follows_a_project_that_was_moved(monkeypatch):
    Path("here").mkdir()
    Path("photos").rename("here/photos")
    monkeypatch.chdir("here")
    onnx_model("model.onnx")
    latentry.encode("photos", name="pets", encoder="model.onnx", normalize="unit")
    monkeypatch.chdir(Path.cwd().rename("../there"))
    shutil.rmtree("photos/val")
    with pytest.raises(latentry.LatentryError, match="val is gone"):
        latentry.update("pets")


def test_update_asks_again_for_code_and_for_images_in_memory():
    images = [picture(seed) for seed in range(6)]
    encode(images[:4], dtype="float16")
    with pytest.raises(SpecError, match="source= and encoder= again"):
        latentry.update("photos")
    latents = latentry.update("photos", images, encoder=pooled)
    assert (latents.version, latents.in_order()["latent"].dtype) == ("1.1.0", np.float16)


def test_a_set_of_the_project_file_is_for_run(cli):
    numpy_project()
    assert "latentry run photos" in cli("update", "photos", code=2).err


def test_a_new_description_is_a_patch_release_once():
    encode()
    described = latentry.update("photos", encoder=pooled, description="CC-BY")
    assert (described.version, described.description) == ("1.0.1", "CC-BY")
    assert latentry.update("photos", encoder=pooled).version == "1.0.1"
    assert latentry.update("photos", encoder=pooled, unset="description").description == ""
    saved = [latentry.save([1], name="n", description=text) for text in ("", "One.", "")]
    assert [(each.version, each.description) for each in saved[1:]] == [("1.0.1", "One.")] * 2


@pytest.mark.parametrize(
    ("encoder", "options"),
    [
        ("hf:a/b@c", {"buckets": 64, "bucket_step": 8, "upscale": False, "crops": 2}),
        ("hf:a/b", {"text_encoder": "hf:c/d", "text_max_length": 9, "allow_pickle": True}),
        ("mae", {"preprocess": {"mirror": True, "normalize": "none"}, "train_batch_size": 3}),
        ("a.keras", {"layer": "pool", "where": {"split": "val"}, "warn": {"outliers": 3}}),
    ],
)
def test_the_settings_of_a_spec_give_that_spec_again(encoder, options):
    store = Store.at(".latentry")
    project = project_from_options(store, "photos", "pets", encoder, options)
    settings = settings_of(project, "pets")
    source, encoder = settings.pop("source"), settings.pop("encoder")
    assert settings.keys() <= all_options().keys()
    again = project_from_options(store, source, "pets", encoder, settings)
    assert again.model_dump() == project.model_dump()
