"""From one release to the next, an image keeps its split and a class keeps its number."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry import SpecError
from support import by_id, encode, picture, placed, put, write_tree
from three_sets import write_three_sets

HALVES = {"splits": {"train": 0.5, "test": 0.5}}


def classes(latents):
    return list(latents.schema.columns["label"].names)


def splits_by_content(latents):
    return {row["latent"].tobytes(): name for name in latents for row in latents[name]}


def test_a_new_class_takes_the_next_number_and_a_lost_one_keeps_its_own():
    write_tree("photos", "{cat,dog}/{0,1}.png")
    encode()
    put("photos/ant/0.png", 50)
    latents, _ = encode()
    assert (latents.version, classes(latents)) == ("1.1.0", ["cat", "dog", "ant"])
    put("photos/bee/0.png", 51)
    latents, _ = encode(exclude="cat")
    assert (classes(latents), by_id(latents, "label")["bee/0.png"]) == (
        ["cat", "dog", "ant", "bee"],
        3,
    )
    write_tree("other", "{zebra,yak}/")
    assert classes(encode("other", accept=True)[0]) == ["yak", "zebra"]


def test_a_renamed_class_keeps_its_number_and_its_images_keep_their_splits():
    write_tree("photos", "{cat,dgo,eel}/{0..7}.png")
    before = splits_by_content(encode(**HALVES)[0])
    Path("photos/dgo").rename("photos/hound")
    latents, _ = encode(**HALVES)
    assert (latents.version, classes(latents)) == ("1.1.0", ["cat", "hound", "eel"])
    assert splits_by_content(latents) == before
    assert "The class dgo is now hound. 8 images renamed." in latents.release_notes["1.1.0"]
    assert encode(**HALVES)[0].version == "1.1.0"


def test_a_split_outlasts_a_rename_and_then_an_edit_a_copy_or_an_absence(cli):
    write_tree("photos", "{0..11}.png")
    first, _ = encode(**HALVES)
    was = {row["id"]: name for name in first for row in first[name]}
    for id_ in was:
        Path("photos", id_).rename(f"photos/new_{id_}")
    encode(**HALVES)
    encode(limit=2, **HALVES)
    cli("gc")
    for number in range(6):
        put(f"photos/new_{number}.png", 50 + number)
        shutil.copy(f"photos/new_{number + 6}.png", f"photos/copy_{number + 6}.png")
    last, _ = encode(**HALVES)
    now = {row["id"]: name for name in last for row in last[name]}
    assert (len(now), now) == (18, {id_: was[id_.partition("_")[2]] for id_ in now})


def test_rows_of_an_array_keep_their_splits_when_one_is_inserted():
    images = np.stack([picture(seed) for seed in range(13)])
    before = splits_by_content(encode(images[1:], **HALVES)[0])
    assert splits_by_content(encode(images, **HALVES)[0]).items() > before.items()


def test_a_set_of_one_split_does_not_gain_the_others_images_by_a_rename():
    write_tree("photos", "a/{0..11}.png")
    options = {"where": {"split": "train"}, "pattern": "**", **HALVES}
    before = splits_by_content(encode(**options)[0])
    Path("photos/a").rename("photos/b")
    assert splits_by_content(encode(**options)[0]) == before


def test_other_ratios_divide_the_images_again():
    write_tree("photos", "{0..19}.png")
    encode(**HALVES)
    ratios = {"splits": {"train": 0.9, "test": 0.1}}
    assert encode(**ratios)[0].splits == encode(store="fresh", **ratios)[0].splits


def test_other_ratios_move_no_more_renamed_images_than_they_need():
    write_tree("photos", "a/{0..39}.png")
    encode(pattern="**", **HALVES)
    Path("photos/a").rename("photos/b")
    before = splits_by_content(encode(pattern="**", **HALVES)[0])
    after = splits_by_content(encode(pattern="**", splits={"train": 0.3, "test": 0.7})[0])
    assert {(before[i], after[i]) for i in before if before[i] != after[i]} == {("train", "test")}


def test_a_class_that_comes_back_under_another_name_has_its_number():
    write_tree("photos", "{cat,dog,eel}/{0,1}.png")
    encode()
    Path("photos/dog").rename("away")
    encode(accept=True)
    Path("away").rename("photos/hound")
    assert classes(encode()[0]) == ["cat", "hound", "eel"]


def test_sets_of_the_same_images_agree_whenever_each_is_run(cli):
    write_three_sets()
    cli("run", "pets_color")
    put("pets/yak/0.png", 50)
    cli("run", "pets_color")
    put("pets/ant/0.png", 51)
    expected = ["cat", "dog", "yak", "ant"]
    assert list(cli("scan", "pets", "--json").json["classes"]) == expected
    for name in ("pets_edges", "pets_color"):
        assert cli("run", name, "--json").json["classes"] == expected


def test_the_numbers_outlast_the_retraction_of_every_release(cli):
    write_tree("photos", "{cat,dog}/")
    encode()
    cli("retract", "photos", "--reason", "A bad GPU.")
    put("photos/ant/0.png", 50)
    assert classes(encode()[0]) == ["cat", "dog", "ant"]


@pytest.mark.parametrize(
    ("old", "new", "pattern"),
    [("monday.npy", "tuesday.npy", "**"), ("images/{0,1}.png", "more/0.png", "**")],
)
def test_new_files_that_would_change_how_the_old_are_read_need_a_pattern(old, new, pattern):
    write_tree("photos", old)
    encode()
    write_tree("photos", new)
    with pytest.raises(SpecError, match="Set pattern"):
        encode(accept=True)
    assert "label" not in encode(pattern=pattern)[0].schema.columns


def test_a_new_split_or_unlabelled_folder_needs_no_pattern():
    write_tree("photos", "train/{cat,dog}/{0,1}.png")
    encode(splits={"train": 1, "val": 1})
    put("photos/test/0.png", 50)
    assert "test" in encode(splits={"train": 1, "val": 1})[0].splits


@pytest.mark.parametrize(
    ("folders", "table", "expected"),
    [
        ("{cat,dog}", "cat/0.png,dog", ["dog", "cat", "cat", "dog", "dog", "dog"]),
        ("{cat,dog}", "cat/0.png,fox\ncat/1.png,", ["fox", "cat", "cat", "dog", "dog", "dog"]),
        ("{cat,dog}", "cat/0.png,a\ncat/1.png,a\ncat/2.png,a", [*"aaa", "dog", "dog", "dog"]),
        ("{b,c}", "b/0.png,x\nb/1.png,y\nc/0.png,x\nc/1.png,y", ["x", "y", None] * 2),
        ("scans", "scans/0.png,x", ["x", None, None]),
    ],
)
def test_a_table_that_labels_some_images_leaves_the_others_their_classes(folders, table, expected):
    write_tree("photos", f"{folders}/{{0..2}}.png")
    Path("fixes.csv").write_text(f"id,label\n{table}\n")
    found = placed("photos", metadata="fixes.csv", label_column="label")
    assert [found[id_][1] for id_ in sorted(found)] == expected


def test_numbers_cannot_correct_classes_that_have_names():
    write_tree("photos", "{cat,dog}/{0..2}.png")
    Path("fixes.csv").write_text("id,label\ncat/0.png,1\n")
    with pytest.raises(latentry.SpecError, match="Use those names"):
        placed("photos", metadata="fixes.csv", label_column="label")
