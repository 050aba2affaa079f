"""Splits, and labels, from lists such as train.txt."""

import json
import shutil
from pathlib import Path

import pytest

from latentry import SpecError
from support import (
    columns,
    first_by_default,
    indexed,
    placed,
    readings,
    warned,
    write_texts,
    write_tree,
)

NAMES = {"train": ["ant", "my bee"], "val": ["cow.1"], "test": ["émeu"]}


def splits(source="d", **options):
    return {Path(id_).stem: split for id_, (split, _) in placed(source, **options).items()}


@pytest.fixture(autouse=True)
def _images():
    write_tree("d", "JPEGImages/{ant,my bee,cow.1,émeu}.jpg")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("ImageSets/Main/{}.txt", "\n".join),
        ("{}_list.txt", lambda names: "".join(f"./JPEGImages/{n}.jpg \r\n\r\n" for n in names)),
        (
            "{}Images.txt",
            lambda names: "\ufeff" + "\n".join(f"C:\\d\\JPEGImages\\{n}.jpg" for n in names),
        ),
        ("{}.lst", lambda names: "\n".join(f"JPEGImages/{n}.jpg gt/{n}.png" for n in names)),
        ("{}.csv", lambda names: "n;file\n" + "\n".join(f"0.5;{n}.jpg" for n in names)),
        ("{}.jsonl", lambda names: "\n".join(json.dumps({"image": f"{n}.jpg"}) for n in names)),
        (
            "instances_{}.json",
            lambda names: json.dumps({"images": [{"f": f"{n}.jpg"} for n in names]}),
        ),
    ],
)
@pytest.mark.parametrize("form", first_by_default(None, "zip"))
def test_lists_as_people_write_them(file, text, form):
    write_texts("d", {file.format(split): text(names) for split, names in NAMES.items()})
    source = shutil.make_archive("d", form, "d") if form else "d"
    assert splits(source) == {name: split for split, names in NAMES.items() for name in names}
    assert not warned(source)


def test_the_other_lists_of_pascal_voc_change_nothing():
    lists = {f"Main/{split}.txt": "\n".join(names) for split, names in NAMES.items()}
    lists |= {"Main/trainval.txt": "ant\nmy bee\ncow.1", "Main/cat_train.txt": "ant -1"}
    write_texts("d", lists | {"Layout/train.txt": "cow.1 1", "Layout/val.txt": "ant 1"})
    assert indexed("d")[1].splits == {"train": 2, "test": 1, "val": 1}
    assert splits()["ant"] == "train"
    assert not indexed("d")[1].labels


def test_without_a_list_for_training_the_rest_is_for_that():
    write_texts("d", {"test.txt": "ant"})
    assert indexed("d")[1].splits == {"train": 3, "test": 1}
    assert indexed("d", exclude="test.txt")[1].splits == {"train": 4}


def test_a_line_without_an_image_is_named():
    write_texts("d", {"test.txt": "ant\ntypo"})
    assert "1 line without an image: typo" in warned("d")


def test_a_class_in_a_list_may_have_spaces():
    write_texts(
        "d", {"train.txt": "ant.jpg A 1\nmy bee.jpg A 1\ncow.1.jpg B", "val.txt": "émeu.jpg B"}
    )
    assert indexed("d")[1].labels == ("A 1", "B")


def test_unlisted_images_never_join_train_unasked():
    write_texts("d", {"train.txt": "ant\ncow.1", "test.txt": "my bee"})
    found = [each.get("JPEGImages/émeu.jpg", [None])[0] for each in readings("d")]
    assert found == [None, "unlisted", "train"]


def test_several_divisions_are_a_question():
    lists = {
        "train1": "ant\nmy bee",
        "test1": "cow.1\némeu",
        "train2": "cow.1\némeu",
        "test2": "ant\nmy bee",
    }
    write_texts("d", {f"{name}.txt": text for name, text in lists.items()})
    assert [each["JPEGImages/ant.jpg"][0] for each in readings("d")] == ["train", "test"]


def test_an_image_in_two_lists_is_refused():
    write_texts("d", {"train.txt": "ant\ncow.1", "test.txt": "ant"})
    with pytest.raises(SpecError, match="both list JPEGImages/ant"):
        indexed("d")


def test_a_list_divides_the_folder_train_but_does_not_overrule_another():
    write_tree("e", "train/{a,b}.png", "test/c.png")
    write_texts("e", {"val.txt": "b"})
    assert splits("e") == {"a": "train", "b": "val", "c": "test"}
    write_texts("e", {"val.txt": "b\nc"})
    assert [each["test/c.png"][0] for each in readings("e")] == ["val", "test"]


def test_labels_and_groups_come_with_the_lists():
    write_texts("d", {"train.txt": "ant.jpg 1\nmy bee.jpg 0\ncow.1.jpg 1", "val.txt": "émeu.jpg 0"})
    assert placed("d")["JPEGImages/émeu.jpg"] == ("val", "0")
    write_texts("d", {"train.txt": "ant 1 x\nmy bee.jpg 0 x\ncow.1 1 y", "val.txt": "émeu 0 z"})
    assert readings("d")[0]["JPEGImages/ant.jpg"] == ("train", "1")
    options = {"label_column": "column_2", "group": "column_3"}
    assert columns("d", **options)["JPEGImages/émeu.jpg"] == {"column_3": "z"}


def test_numbers_in_the_lists_stand_for_the_folders_classes():
    write_tree("e", "train/{cat/a,dog/b}.png", "val/{c,d}.png")
    write_texts("e", {"train.txt": "cat/a.png 1\ndog/b.png 0", "val.txt": "c.png 0\nd.png 1"})
    assert placed("e")["val/c.png"] == ("val", "dog")


def test_a_training_log_is_no_list():
    write_tree("e", "{0..3}.png")
    write_texts(
        "e", {"test.csv": "epoch,loss\n0,0.5\n1,0.25\n", "val.txt": "1\n77\n78\n79\n80\n81\n"}
    )
    assert indexed("e")[1].splits == {"train": 4}


def test_splits_by_row_number():
    paths = write_tree("e", "images/{001.Gull,002.Wren}/{0..3}.png")
    values = {"images": [path[7:] for path in paths], "train_test_split": [0, 1] * 4}
    lines = {
        name: "".join(f"{n} {v}\n" for n, v in enumerate(each, 1)) for name, each in values.items()
    }
    write_texts("e", {f"{name}.txt": text for name, text in lines.items()})
    assert [placed("e")[path][0] for path in paths[:2]] == ["test", "train"]
