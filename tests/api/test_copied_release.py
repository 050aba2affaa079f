"""A copy of a release, far from its store: embedding, verifying, and encoding more images."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry import SpecError
from models import photos, vit_folder, vit_weights
from support import by_id, encode, numpy_project, photo_folder, put

COMMIT = "a" * 40


def push(commit, scale=1):
    """Make a commit the newest of someone/tiny, in the hub's cache."""
    repository = Path("hub/models--someone--tiny").absolute()
    weights = {name: values * scale for name, values in vit_weights().items()}
    sizes = {"hidden_size": 8, "intermediate_size": 16, "patch_size": 4}
    vit_folder(repository / "snapshots" / commit, weights=weights, **sizes)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(commit)


@pytest.fixture
def copy(cli, hub, monkeypatch):
    """Returns a function that makes a release, copies it, and deletes its store."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    photo_folder()
    push(COMMIT)

    def make(encoder="hf:someone/tiny", **options):
        latentry.encode("photos", name="photos", encoder=encoder, store="theirs", **options)
        cli("pull", "photos", "copy", "--store", "theirs")
        shutil.rmtree("theirs")
        push("b" * 40, scale=2)
        return "copy"

    return make


def test_a_copy_embeds_and_searches_with_the_recorded_commit(cli, copy):
    path = copy(size=32, fit="pad", normalize="unit", output="mean", mirror=True)
    latents = latentry.load(path)
    stored = by_id(latents)["train/cat/0.png"]
    np.testing.assert_allclose(latents.embed("photos/train/cat/0.png")[0], stored, atol=1e-5)
    shutil.rmtree("hub")  # it is fetched once
    [hit] = cli("search", path, "--image", "photos/val/dog/5.png", "-k", 1, "--json").json
    assert hit["id"] == "val/dog/5.png"
    assert not Path(".latentry").exists()


def test_other_weights_under_that_commit_are_refused(copy):
    path = copy()
    push(COMMIT, scale=3)
    with pytest.raises(SpecError, match="digest"):
        latentry.load(path).embed("photos/train/cat/0.png")
    with pytest.raises(SpecError, match="digest"):
        latentry.encode("photos", name="more", encoder=path)
    assert not [*Path().rglob("checkpoint.json")]


def test_a_private_model_needs_its_store(copy):
    with pytest.raises(SpecError, match="--store"):
        latentry.load(copy(str(vit_folder()))).embed("photos/train/cat/0.png")


def test_verify_finds_images_by_content_and_fails_on_an_edited_one(cli, copy):
    path = copy(dtype="bfloat16", flip=True, crops=1, fit="crop", output=["cls", "tokens"])
    shutil.move("photos/val", "photos/masks")  # neither names nor layout matter
    Path("photos/train/dog/1.png").unlink()
    check = cli("verify", path, "--images", "photos", "--json").json
    assert (check["ok"], check["images"]["found"], check["images"]["encoded"]) == (True, 11, 11)
    put("photos/train/cat/0.png", 99)
    assert "train/cat/0.png" in cli("verify", path, "--images", "photos", code=1).out
    put("others/a.png", 98)
    assert "none of its images" in cli("verify", path, "--images", "others", code=1).err
    assert "--images" in cli("verify", path, "--tiles", 8, code=2).err


def test_verify_fails_on_swapped_files_and_on_an_edit_under_other_folders(cli, copy):
    path, pair = copy(), ["train/cat/0.png", "train/dog/1.png"]
    put(f"photos/{pair[0]}", 1)
    put(f"photos/{pair[1]}", 0)
    assert (
        cli("verify", path, "--images", "photos", "--json", code=1).json["images"]["edited"] == pair
    )
    put("photos/val/dog/5.png", 99)
    check = cli("verify", path, "--images", "photos/val", "--json", code=1).json["images"]
    assert (check["edited"], check["unknown"], len(check["missing"])) == (["val/dog/5.png"], 1, 9)


def test_a_join_says_which_latents_are_not_checked_and_is_no_encoder(cli, copy):
    theirs, ours = latentry.load(copy())["train"], encode(name="ours")[0]["train"]
    latentry.save(theirs.join(ours.select("id", "latent")), name="both")
    assert "splits, latent_ours." in cli("verify", "both", "--images", "photos").out
    with pytest.raises(SpecError, match="came from"):
        latentry.encode("photos", name="more", encoder="both")


def test_a_release_as_the_encoder_asks_how_new_images_are_stored(copy):
    path = copy(channel_order="bgr")
    with pytest.raises(SpecError, match="channel_order bgr"):
        latentry.encode("photos", name="more", encoder=path)
    with pytest.raises(SpecError, match="never changes"):
        latentry.encode("photos", name="more", encoder=path, channel_order="bgr", size=32)
    more = latentry.encode("photos", name="more", encoder=path, channel_order="bgr")
    assert "same encoder" in latentry.compare(path, more).verdict


def test_verify_fails_on_latents_that_the_checkpoint_did_not_make(cli, copy, monkeypatch):
    from latentry.pipeline.latent_tfrecords.latent_set import LatentSet

    def wrong(*arguments, right=LatentSet.encode):
        for tags, values in right(*arguments):
            yield tags, {key: 1.01 * array for key, array in values.items()}

    with monkeypatch.context() as patch:
        patch.setattr(LatentSet, "encode", wrong)
        path = copy(tolerance=0.5)  # its maker cannot set the bar for others
    check = cli("verify", path, "--images", "photos", "--json", code=1).json
    assert (check["ok"], len(check["images"]["mismatched"])) == (False, 12)
    assert check["images"]["largest_error"] == pytest.approx(0.01, rel=0.05)


def test_verify_reads_arrays_and_regions_as_the_release_did_with_the_users_code(cli):
    numpy_project()
    Path("latentry.yaml").unlink()
    np.save("rows.npy", np.random.default_rng(0).integers(256, size=(6, 16, 16, 3), dtype="u1"))
    model = "--encoder", "py:model:encode"
    options = "--size", 8, "--channel-order", "bgr", "--tiles", 8
    cli("encode", "rows.npy", "--name", "a", *model, *options)
    assert "your own code" in cli("verify", "a", "--images", "rows.npy", code=2).err
    assert "24 of its 24" in cli("verify", "a", "--images", "rows.npy", *model).out


def test_a_release_as_the_encoder_gives_its_key_in_any_store(cli, copy):
    path = copy(size=32, output="mean", dtype="float16", mirror=True, flip=True)
    key = latentry.load(path).lineage.key.digest
    put("new/a.png", 50)
    cli("encode", "new", "--name", "more", "--encoder", path)
    shutil.rmtree("hub")
    shutil.rmtree("copy")
    put("new/b.png", 51)
    more = latentry.update("more")
    same_store = latentry.encode("new", name="again", encoder="more@1.0.0")
    other_store = latentry.encode("new", name="again", encoder=more, store="other")
    assert {each.lineage.key.digest for each in (more, same_store, other_store)} == {key}
    assert same_store.lineage.checkpoint.ref == "more_encoder@1.0.0"
    np.testing.assert_equal(by_id(more), by_id(other_store))

    plain = latentry.encode("new", name="plain", encoder=str(vit_folder()))
    assert latentry.update("more", encoder="plain").lineage.key.digest == plain.lineage.key.digest
    assert latentry.update("more", encoder="plain", dtype="float16").lineage.dtype == "float16"


def test_releases_without_a_model_are_no_encoders():
    photos()
    encode()
    latentry.save([1.0], name="numbers")
    for name, cause in (("photos", "your own code"), ("numbers", "saved data"), ("no", "release")):
        with pytest.raises(SpecError, match=cause):
            latentry.encode("photos", name="more", encoder=name)


@pytest.mark.extended
@pytest.mark.parametrize(
    "options",
    [
        {"encoder": "hf:someone/tiny", "layer": [0, 1], "size": 32, "resize": 40},
        {"encoder": "hf:someone/pipeline", "text_encoder": "hf:someone/pipeline", "buckets": 64},
        {"text_encoder": "hf:someone/pipeline/text_encoder", "text_plain": True},
    ],
    ids=["layers", "pipeline", "plain"],
)
def test_other_kinds_of_model_are_fetched_as_they_were_read(cli, copy, torch, options):
    import pipelines

    repository = Path("hub/models--someone--pipeline")
    pipelines.pipeline("StableDiffusionPipeline").save_pretrained(repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    for file in Path("photos").rglob("*.png"):
        file.with_suffix(".txt").write_text("a door")
    theirs = latentry.load(path := copy(**options))
    assert "latents match" in cli("verify", path, "--images", "photos").out
    ours = latentry.encode("photos", name="more", encoder=path)
    assert ours.lineage.key.digest == theirs.lineage.key.digest
    if "text_encoder" in options:
        expected = ours["train"][0]["text_embedding"]
        embedded = theirs.embed(text="a door")["text_embedding"][0]
        np.testing.assert_allclose(embedded, expected, atol=1e-5)
