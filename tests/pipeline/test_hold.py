"""A harmful change waits to be accepted, and every change is called what it is."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry import LatentryError, SpecError
from latentry.pipeline import runner
from latentry.store.layout import Store
from support import TINY_MAE, by_id, encode, numpy_project, photo_folder, pooled, put, write_tree


@pytest.fixture
def ids():
    return photo_folder(count=30)


def move(old, new):
    os.renames(f"photos/{old}", f"photos/{new}")


def remove(*ids):
    for id_ in ids:
        os.remove(f"photos/{id_}")


HARMS = {
    "4 of the 31 images": lambda ids: remove(*ids[:4]),
    "class owl is gone": lambda _: move("train/owl/0.png", "train/cat/owl.png"),
    "split val is gone": lambda _: move("val", "test"),
    "moved from val to train": lambda _: move("val/cat/2.png", "train/dog/other.png"),
    "lost its label": lambda ids: move(ids[0], "train/0.png"),
    "column caption is gone": lambda _: remove("train/owl/0.txt"),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.extended
def test_a_harmful_change_is_held_until_it_is_accepted(cli, ids, harm):
    put("photos/train/owl/0.png", 40)
    Path("photos/train/owl/0.txt").write_text("an owl")
    numpy_project()
    cli("run")
    HARMS[harm](ids)
    put("photos/train/cat/new.png", 50)
    for flags in (["--dry-run"], []):
        refusal = cli("run", *flags, code=1).err
        assert harm in refusal
        assert "--accept" in refusal
    assert latentry.load("photos").version == "1.0.0"
    report = cli("report", "photos", "--json").json
    assert (report["verdict"], harm in Path(report["path"]).read_text()) == ("held", True)
    assert cli("run", "--accept", "--json").json["encoded"] == 0
    latents = latentry.load("photos")
    assert harm in latents.release_notes["1.1.0"].partition("accepted")[2]
    assert cli("report", "photos", "--json").json["verdict"] != "held"
    assert not cli("run", "--json").json["published"]


def test_a_folder_that_comes_back_ends_the_hold(cli, ids):
    encode()
    Path("photos/train/cat").rename("away")
    with pytest.raises(LatentryError, match="accept=True"):
        encode(description="Unrelated.", max_rejected=0.2)
    Path("away").rename("photos/train/cat")
    assert encode()[0].version == "1.0.0"
    assert "held" not in cli("report", "photos").out.partition("\n")[0]


def test_a_tenth_may_go_and_held_out_splits_may_trade_images(ids):
    put("photos/test/cat/0.png", 40)
    encode()
    remove(*ids[:3])
    move("val/dog/5.png", "test/dog/5.png")
    assert encode()[0].version == "1.1.0"


@pytest.mark.parametrize(
    "options",
    [
        {"exclude": "cat"},
        {"where": {"split": "val"}},
        {"limit": 1},
        {"exclude_ids": "val.txt"},
        {"pattern": "**"},
        {"splits": {"train": 1, "test": 1}},
        {"source": "photos/train"},
    ],
)
@pytest.mark.extended
def test_what_a_new_setting_asks_for_is_not_held(ids, options):
    Path("val.txt").write_text("\n".join(id_ for id_ in ids if id_.startswith("val")))
    encode()
    assert not encode(**options)[0].report.accepted
    assert len(Store.at(".latentry").releases("photos").versions()) == 2


def test_a_setting_explains_only_its_own_effect_and_only_once(ids):
    Path("dropped.txt").write_text(ids[0])
    encode()
    assert encode(exclude="*.tmp")[0].version == "1.0.0"
    remove(*ids[1:5])
    with pytest.raises(LatentryError, match="4 of the 30"):
        encode(exclude="*.tmp", exclude_ids="dropped.txt")


@pytest.mark.parametrize("options", [{"exclude": "*.tmp"}, {"pattern": "{split}/{label}/*"}])
def test_a_new_setting_without_an_effect_explains_nothing(ids, options):
    encode()
    shutil.rmtree("photos/train/cat")
    with pytest.raises(LatentryError, match="10 of the 30"):
        encode(**options)


def test_a_new_source_does_not_explain_that_the_same_images_moved(ids):
    encode()
    move("val/cat/2.png", "train/cat/2.png")
    Path("photos").rename("photos_v2")
    with pytest.raises(LatentryError, match="from val to train"):
        encode("photos_v2")


def test_a_renamed_folder_does_not_undo_corrections_or_renumber_its_class():
    write_tree("photos", "{cat,dog}/{0..5}.png")
    options, fixes = {"metadata": "fixes.csv", "label_column": "label"}, Path("fixes.csv")
    fixes.write_text("id,label\ncat/0.png,dog\ndog/0.png,cat\n")
    assert not encode(**options)[0].report.warnings
    move("cat", "feline")
    with pytest.raises(LatentryError, match=r"(?s)renumbered.*old name.*feline/0\.png"):
        encode(**options)
    fixes.write_text(fixes.read_text().replace("cat", "feline"))
    assert encode(**options)[0].schema.columns["label"].names == ("feline", "dog")


def test_a_rename_under_limit_and_a_shift_of_ids_under_a_correct_list_are_not_held():
    write_tree("photos", "{cat,dog}/{0..19}.png")
    encode(name="trial", limit=20)
    (listed := Path("dropped.txt")).write_text("dog/5.png")
    encode(exclude_ids=listed)
    move("cat", "feline")
    for number in range(19):
        move(f"dog/{number + 1}.png", f"dog/{number}.png")
    listed.write_text("dog/4.png")
    for latents, _ in (encode(name="trial", limit=20), encode(exclude_ids=listed)):
        assert latents.schema.columns["label"].names == ("feline", "dog")
    shutil.copy("photos/dog/4.png", "photos/dog/again.png")
    with pytest.raises(LatentryError, match="came back"):
        encode(exclude_ids=listed)


def test_a_table_of_corrections_does_not_replace_the_table_of_labels():
    ids = write_tree("photos", "{0..5}.png")
    Path("photos/metadata.csv").write_text("id,label\n" + "".join(f"{n},cat\n" for n in ids))
    encode()
    Path("fixes.csv").write_text("id,label\n0.png,dog\n")
    with pytest.raises(LatentryError, match="5 images lost their labels"):
        encode(metadata="fixes.csv", label_column="label")


def test_a_move_by_way_of_an_absence_is_held(ids):
    encode()
    Path("photos", ids[0]).rename("away.png")
    encode()
    Path("away.png").rename("photos/val/cat/back.png")
    with pytest.raises(LatentryError, match="from train to val"):
        encode()


def test_an_excluded_image_does_not_come_back_under_another_name(ids):
    shutil.copy(f"photos/{ids[0]}", "photos/train/cat/copy.png")
    Path("dropped.txt").write_text("train/cat/copy.png")
    encode(exclude_ids="dropped.txt", limit=1)
    encode(exclude_ids="dropped.txt")  # its twin is not the excluded image
    move("train/cat/copy.png", "train/cat/renamed.png")
    with pytest.raises(LatentryError, match=r"renamed\.png \(was train/cat/copy\.png\)"):
        encode(exclude_ids="dropped.txt")
    Path("dropped.txt").write_text("train/cat/copy.png\ntrain/cat/renamed.png")
    assert encode(exclude_ids="dropped.txt")[0].version == "1.1.0"


def test_relabelled_and_excluded_images_are_called_that(cli, ids):
    numpy_project()
    cli("run")
    move("train/cat/0.png", "train/dog/0.png")
    Path("dropped.txt").write_text("\n".join(ids[1:5]))
    numpy_project(images={"path": "photos", "exclude_ids": "dropped.txt"})
    dry, summary = cli("run", "--dry-run").out, cli("run").out
    assert "0 removed, 4 excluded, 1 relabelled" in summary
    Path("dropped.txt").unlink()
    notes = latentry.load("photos").release_notes["1.1.0"]
    for text in (dry, notes, cli("diff", "photos@1.0.0", "photos").out):
        assert "1 image relabelled" in text
        assert "4 images excluded" in text
        assert "renamed" not in text
        assert "removed" not in text


def test_a_set_does_not_get_retracted_latents_back_from_another(cli, ids):
    first, _ = encode(name="a")
    assert encode(name="b")[1].encoded == 0
    latentry.save(first["val"], name="derived")
    write_tree("others", "x/")
    put("others/x/0.png", 99)
    encode("others", name="unrelated")
    printed = cli("retract", "a", "--reason", "A bad GPU.", "--json").json
    assert printed["also_in"] == ["b@1.0.0", "derived@1.0.0"]
    assert cli("report", "a@1.0.0").out.startswith("a@1.0.0 was retracted: A bad GPU.")
    put("photos/train/cat/new.png", 50)
    encode(name="b")
    assert encode(name="a")[1].encoded == 30


def test_new_weights_of_a_function_are_named(cli, ids):
    numpy_project()
    cli("run")
    numpy_project(scale=2)
    for text in (cli("run", "--dry-run").out, cli("run").out, cli("show", "photos").out):
        assert "differs from enc@1.0.0 in SCALE, the file scale.npy." in text

    class Model:
        def __init__(self):
            self.gain, self.bias = np.ones(12), np.zeros(12)

        def __call__(self, images):
            return pooled(images) * self.gain + self.bias

    encode(encoder=(model := Model()), name="own")
    model.bias += 1
    assert "in bias." in encode(encoder=model, name="own")[0].release_notes["2.0.0"]


@pytest.mark.extended
@pytest.mark.weekly
def test_an_mae_is_not_reused_for_a_split_that_it_was_trained_on():
    write_tree("photos", "{0..15}.png")
    shutil.copy("photos/0.png", "photos/copy.png")
    mae = {"encoder": TINY_MAE, "size": None}
    encode(**mae)
    mae["splits"] = {"train": 0.5, "test": 0.5}
    for options in (mae, mae | {"name": "other", "encoder": "checkpoint:photos_encoder"}):
        with pytest.raises(SpecError, match="was trained on"):
            encode(accept=True, **options)
    latents, _ = encode(encoder_version="2.0.0", **mae)
    assert latents.lineage.checkpoint.training.train_images <= len(latents["train"])
    put("photos/new.png", 50)
    assert encode(**mae)[0].lineage.checkpoint.version == "2.0.0"


def test_a_run_that_another_has_overtaken_does_not_publish_older_data(ids, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.setattr(runner, "validate", validate)
        put("photos/train/cat/later.png", 61)
        encode()
        return validate(*arguments)

    validate = runner.validate
    monkeypatch.setattr(runner, "validate", overtaken)
    with pytest.raises(LatentryError, match="older data"):
        encode()
    assert "train/cat/later.png" in by_id(latentry.load("photos"))
