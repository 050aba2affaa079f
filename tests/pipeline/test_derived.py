"""The lineage of saved views, and of latents that were computed elsewhere."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import latentry
from support import assert_same, encode, photo_folder, pooled

VECTORS = {"id": ["a", "b"], "latent": np.eye(2, dtype=np.float32)}


@pytest.fixture
def photos():
    photo_folder()
    return encode()[0]


def doubled(images):
    return pooled(images) * 2


def test_a_saved_view_keeps_its_checkpoint_and_classes_and_names_its_parent(photos, cli, tfds):
    dogs = {name: split.filter(lambda row: row["label"] == 1) for name, split in photos.items()}
    saved = latentry.save(splits=dogs, name="dogs")
    assert saved.lineage.checkpoint == photos.lineage.checkpoint
    assert saved.schema.columns["label"].names == ("cat", "dog")
    assert tfds.builder_from_directory(saved.path).info.features["label"].names == ["cat", "dog"]
    latentry.load("dogs", checkpoint="photos_encoder@1.0.0")
    with pytest.raises(latentry.LatentryError, match="was made by photos_encoder"):
        latentry.load("dogs", checkpoint="0" * 32)
    row = saved["val"][0]
    np.testing.assert_array_equal(
        saved.embed(f"photos/{row['id']}", encoder=pooled)[0], row["latent"]
    )

    parent = "photos@1.0.0 (4 rows of train, 2 rows of val)"
    shutil.copytree(saved.path, "copy")
    assert parent in cli("show", "./copy").out
    assert parent in Path(saved.path, "report.html").read_text()
    assert "dogs@1.0.0" in cli("show", "photos_encoder").out
    printed = cli("diff", "photos", "dogs").out
    assert "dogs@1.0.0: comparable" in printed
    assert f"dogs@1.0.0 was derived from {parent}" in printed
    assert len(cli("diff", "photos", "dogs", "--json").json["ids"]["removed"]) == 6
    cli("verify", "dogs")
    assert_same(latentry.save(photos, name="all"), photos)


def test_a_derived_set_changes_its_major_version_with_its_parents_weights(photos, cli):
    versions = [latentry.save(photos["train"][:n], name="few").version for n in (2, 2, 3)]
    assert versions == ["1.0.0", "1.0.0", "1.1.0"]
    assert latentry.save(encode(encoder=doubled)[0]["train"][:3], name="few").version == "2.0.0"
    assert "not comparable" in cli("diff", "few@1.1.0", "few").out
    with pytest.raises(latentry.LatentryError, match="not by the weights"):
        latentry.load("few@1.1.0", checkpoint="photos_encoder")


def test_a_saved_view_claims_no_more_than_is_true(photos, cli, caplog):
    train, other = photos["train"], encode(encoder=doubled, name="other")[0]
    assert not latentry.save(train.select("id", "label"), name="labels").lineage.checkpoint
    scaled = latentry.save(train.normalized(), name="scaled")
    assert "not comparable" in cli("diff", "photos", "scaled").out
    with pytest.raises(latentry.SpecError, match="holds normalised latents"):
        scaled.embed("photos/train/cat/0.png")
    assert '"normalized": [\n  "latent"' in (scaled.export("out") / "_lineage.json").read_text()
    mixed = latentry.save(splits={"train": train, "val": other["val"]}, name="mixed")
    assert not mixed.lineage.checkpoint
    assert "No checkpoint is recorded for latent" in caplog.text
    with pytest.raises(latentry.SpecError, match="keeps its own checkpoint"):
        latentry.save(train, name="wrong", checkpoint="other_encoder")

    both = latentry.save(train.join(other["train"]), name="both")
    assert [parent.ref for parent in both.lineage.parents] == ["photos@1.0.0", "other@1.0.0"]
    assert "checkpoint of latent_other" in cli("show", "both").out
    assert "photos_encoder@1.0.0, other_encoder@1.0.0" in cli("ls").out
    half = latentry.save(both["train"].select("latent_other"), name="half")
    assert half.lineage.checkpoint == other.lineage.checkpoint


def test_a_row_in_two_splits_is_a_warning_in_the_report(photos):
    train = photos["train"]
    clean = latentry.save({"train": train[:5], "test": train[5:], "val": photos["val"]}, name="a")
    assert (clean.splits, list(clean.report.warnings)) == ({"train": 5, "test": 3, "val": 4}, [])
    leaky = latentry.save({"train": train[:5], "test": train.take([7, 4, 3])}, name="b")
    assert list(leaky.report.warnings) == ["train and test share 2 rows of photos@1.0.0."]


def test_a_save_says_when_it_changes_what_a_name_stands_for(photos, caplog):
    latentry.save(photos["val"], name="photos")
    latentry.save(VECTORS, name="photos")
    renamed, replaced, lost = (r.message for r in caplog.records if r.levelname == "WARNING")
    assert "rows of val are saved as the split train" in renamed
    assert "photos@1.0.0 was encoded from images" in replaced
    assert "has no checkpoint, unlike photos@2.0.0" in lost


def test_a_checkpoint_is_not_credited_with_ids():
    data = {"id": ["a"], "caption": ["A."], "codes": np.ones((1, 3), np.int32)}
    saved = latentry.save(data, name="codes", checkpoint={"name": "vq", "version": "1.0.0"})
    assert list(saved.lineage.saved_latents) == ["codes"]
    latentry.load("codes", checkpoint={"name": "vq", "version": "1.0.0"})
    with pytest.raises(latentry.SpecError, match=r'\{"weights": '):
        latentry.load("codes", checkpoint="vq.pt")


def test_a_retraction_reaches_the_sets_derived_from_it(photos, cli, caplog):
    latentry.save(latentry.save(photos["train"], name="child")["train"][:2], name="grandchild")
    cli("retract", "photos@1.0.0", "--reason", "Wrong crop.")
    latentry.load("grandchild")
    assert "rows of photos@1.0.0, which was retracted: Wrong crop." in caplog.text
    assert "Wrong crop." in cli("show", "child").out


@pytest.mark.parametrize("form", ["file", "folder", "arrays"])
def test_a_described_checkpoint_guards_latents_from_elsewhere(cli, form):
    def weights(gain):
        Path("model").mkdir(exist_ok=True)
        np.save("model/w.npy", arrays := np.full(3, gain))
        return {"file": "model/w.npy", "folder": Path("model"), "arrays": {"w": [arrays]}}[form]

    def save(gain, **described):
        checkpoint = {"name": "mine", "weights": weights(gain), **described}
        return latentry.save(VECTORS, name="vectors", checkpoint=checkpoint)

    first = save(1.0, version="0.3.0", notes="Step 9000.")
    assert first.lineage.checkpoint.ref == "mine@0.3.0"
    assert "Step 9000." in first.release_notes["1.0.0"]
    assert save(1.0).version == "1.0.0"
    with pytest.raises(latentry.SpecError, match=r"mine@0\.3\.0"):
        save(2.0, version="0.3.0")
    second = save(2.0)
    assert (second.version, second.lineage.checkpoint.ref) == ("2.0.0", "mine@1.0.0")

    cli("gc")
    for wanted in ("mine", "mine@1.0.0", second.lineage.checkpoint, {"weights": weights(2.0)}):
        assert latentry.load("vectors", checkpoint=wanted).version == "2.0.0"
        with pytest.raises(latentry.LatentryError, match=r"was made by mine@0\.3\.0"):
            latentry.load("vectors@1.0.0", checkpoint=wanted)
    assert "not comparable" in cli("diff", "vectors@1.0.0", "vectors").out
    assert "vectors@1.0.0" in cli("show", "mine@0.3.0").out


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        ({"name": "mine"}, "needs weights"),
        ({"name": "mine", "weights": "missing.pt"}, "do not exist"),
        ({"name": "mine", "weights": {}}, "is empty"),
        ({"name": "mine", "weights": object()}, "Cannot digest"),
        ({"name": "mine", "wieghts": b"1"}, "weights"),
        (np.ones(3), "Describe it"),
        ("mine@1.0.0", "mine"),
    ],
)
def test_a_description_that_identifies_nothing_is_refused(checkpoint, message):
    with pytest.raises(latentry.SpecError, match=message):
        latentry.save(VECTORS, name="vectors", checkpoint=checkpoint)
    assert not Path(".latentry/releases/vectors").exists()
