"""A layout that inference cannot explain is a question, with readings that can be chosen."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

import latentry
from support import (
    columns,
    encode,
    indexed,
    placed,
    question,
    readings,
    warned,
    write_project,
    write_texts,
    write_tree,
)


def summary(rows):
    splits, classes = (" ".join(sorted({row[n] for row in rows.values()} - {None})) for n in (0, 1))
    return len(rows), splits, classes


@pytest.mark.parametrize(
    ("globs", "likeliest"),
    [
        ("src/cells/data/images/{0..19}.png doc/images/overview.jpg", (20, "train", "")),
        ("Dataset/{0..2}/{0..7}.png Examples/example_{0..2}.png", (24, "train", "0 1 2")),
        ("{cat,dog}/{0..9}.jpg Bilder/titel.png", (20, "train", "cat dog")),
        ("{cat,dog}/{0..3}.jpg cover.jpg", (8, "train", "cat dog")),
        ("{train,test}/{a,b}/{0..4}.png other/1.png", (20, "test train", "a b")),
        ("{train,test}/{0..2}.png 7.png", (6, "test train", "")),
        ("{,x/}{train,test}/{a,b}/", (4, "test train", "a b")),
        ("{images,thumbs}/{0..3}.png", (4, "train", "")),
        ("{Art,Clipart}/{Alarm_Clock,Radio}/", (4, "train", "Alarm_Clock Radio")),
        ("{vehicles/train,vehicles/bus,animals/cat}/", (3, "train", "animals vehicles")),
        ("{run/v1,run/v2,hop/v3,hop/v4}/{0,1}.png", (8, "train", "hop run")),
        ("00000/0000{0..2}.png 01000/0100{0..2}.png", (6, "train", "")),
        ("train/part{1,2}/{0,1}.png val/part1/0.png", (5, "train val", "")),
        ("{sick,well}/patient{0,1}/{0,1}.png", (8, "train", "sick well")),
        ("2021-03-0{4,5}/", (2, "train", "")),
        ("10{0,1}CANON/", (2, "train", "")),
        ("0a/0a77f3c2.png ff/ff01d2c9.png", (2, "train", "")),
    ],
)
def test_the_likeliest_reading_comes_first(globs, likeliest):
    paths = write_tree("d", *globs.split())
    offered = readings("d")
    assert summary(offered[0]) == likeliest
    assert len(offered) in (2, 3)
    assert len(offered[-1]) == len(paths)


@pytest.mark.parametrize(
    "globs",
    [
        "{cat,dog}/{0..29}.jpg axolotl/0.jpg",
        "{cat,dog}/{0..29}.jpg owl/0.png",
        "{0..2}/{0..3}.png",
        "0000{0..2}/0000{0,1}_0000{0,1}.ppm",
        "s{1..3}/{1..3}.pgm",
        "{screenshots,photos}/{0..3}.png",
        "train/{a,b}/{0..9}.png test/0.jpg",
        "cat/{0..9}.png dog/images/{0..4}.png",
    ],
)
def test_an_ordinary_layout_needs_no_question(globs):
    assert len(write_tree("d", *globs.split())) == len(placed("d"))


def test_a_question_comes_before_any_work_and_its_flags_answer_it(cli):
    write_tree("d", "src/it's here/{0..9}.png", "doc/overview.jpg", "old/{0..9}.png")
    command = ["d", "--exclude", "old"]
    shown = cli("scan", *command, "--json", code=2)
    assert "doc/overview.jpg" in shown.err
    assert "10: 10 train" in shown.err
    flags = shown.json["readings"][0]["flags"]
    assert flags in shown.err
    assert '"exclude"' not in shown.err
    assert cli("scan", "d", *shlex.split(flags), "--json").json["images"] == 10
    encoding = ["--name", "d", "--encoder", "py:support:pooled", "--size", 16]
    assert cli("encode", *command, *encoding, code=2).err.endswith(shown.err)
    assert not Path(".latentry/cache/latents").exists()
    cli("encode", "d", *encoding, *shlex.split(flags))
    write_tree("d", "src/it's here/10.png")
    cli("update", "d", *encoding[2:4])
    assert latentry.load("d").splits == {"train": 11}


def test_a_project_is_asked_for_keys(cli):
    write_tree("photos", "{cat,dog}/{0..3}.jpg", "cover.jpg")
    write_project({"kind": "py", "function": "support:pooled", "preprocess": {"size": 16}})
    assert '{"exclude": ["/cover.jpg"]}' in cli("run", code=2).err


def test_a_folder_that_is_also_reached_by_a_link():
    write_tree("d", "images/{train,val}2017/{0,1}.png")
    Path("d/detection").mkdir()
    Path("d/detection/images").symlink_to("../images")
    assert "link" in str(question("d"))
    real, linked, both = readings("d")
    assert {id_.split("/")[0] for id_ in real} == {"images"}
    assert (summary(real), len(linked), len(both)) == ((4, "train val", ""), 4, 8)


def test_classes_made_of_links_into_a_pool():
    write_tree("d", "pool/{0..3}.png")
    for n, name in enumerate("aabb"):
        Path("d", name).mkdir(exist_ok=True)
        Path("d", name, f"{n}.png").symlink_to(f"../pool/{n}.png")
    assert summary(readings("d")[1]) == (4, "train", "a b")
    assert len(placed("d", exclude="pool")) == 4


def test_links_to_one_file_elsewhere_are_copies():
    write_tree(".", "blob.png", "d/a/0.png")
    for name in ("1.png", "2.png"):
        Path("d/a", name).symlink_to("../../blob.png")
    os.link("d/a/0.png", "d/a/3.png")
    assert len(placed("d")) == 4


def test_a_list_of_paths_is_taken_as_it_is():
    paths = write_tree("d", "{cat,dog}/{0..3}.jpg", "cover.jpg")
    assert encode([Path("d", path) for path in paths])[0].splits == {"train": 9}


TABLE = "image,id,kind,part\n" + "".join(
    f"im{n},{n + 50},{'ab'[n % 2]},{'train' if n < 4 else 'test'}\n" for n in range(6)
)


@pytest.mark.parametrize("form", [None, "zip", "gztar"])
def test_a_table_that_holds_what_the_images_lack(form):
    write_tree("d", "images/im{0..5}.png")
    write_texts("d", {"info/data.csv": TABLE})
    source = shutil.make_archive("d", form, "d") if form else "d"
    assert list(map(summary, readings(source))) == [
        (6, "test train", "a b"),
        (6, "test train", ""),
        (6, "train", ""),
    ]


def test_a_table_that_disagrees_with_the_folders():
    write_tree("d", "p/im{0..2}.png", "q/im{3..5}.png")
    write_texts(
        "d", {"t.csv": "file,label\n" + "".join(f"im{n},{'ab'[n % 2]}\n" for n in range(6))}
    )
    assert summary(readings("d")[0]) == (6, "train", "a b")
    write_texts("d", {"t.csv": "file,label\n" + "".join(f"im{n},{n // 3}\n" for n in range(6))})
    assert "t.csv" in warned("d")


@pytest.mark.parametrize(
    "files", [{"imagelabels.mat": "?"}, {"setid.mat": "?"}, {"labels.txt": "1\n2\n" * 3}]
)
def test_labels_or_splits_in_a_form_that_is_not_read(files):
    write_tree("d", "jpg/im{0..5}.png")
    write_texts("d", files)
    assert next(iter(files)) in str(question("d"))
    assert list(map(len, readings("d"))) == [6]


def test_only_files_that_may_say_something_are_warned_of():
    write_tree("d", "images/im{0..9}.png")
    write_texts("d", dict.fromkeys(["README.md", "LICENSE.txt", "a/readme.txt", "train.py"], "x"))
    assert not warned("d")
    boxes = "file,class\n" + "im1.png,a\nim1.png,b\n"
    files = {"boxes.csv": boxes, "labels.txt": "a\nb\n", "captions.json": "{}", "notes.txt": "x"}
    write_texts("d", files | {f"Annotations/im{n}.xml": "" for n in range(10)})
    [warning] = indexed("d")[1].warnings
    assert all(name in warning for name in (*files, "Annotations/*.xml"))
    assert "README" not in warning


@pytest.mark.parametrize("form", [None, "zip"])
@pytest.mark.parametrize("is_labelled", [True, False])
def test_the_dataset_json_of_stylegan(form, is_labelled):
    paths = write_tree("d", "00000/img0000000{0..2}.png", "00001/img0000100{0..2}.png")
    labels = {path: n % 3 for n, path in enumerate(paths)}
    write_texts(
        "d", {"dataset.json": json.dumps({"labels": [*labels.items()] if is_labelled else None})}
    )
    source = shutil.make_archive("d", form, "d") if form else "d"
    assert placed(source) == {
        p: ("train", str(n) if is_labelled else None) for p, n in labels.items()
    }
    assert not warned(source)


def test_a_list_with_a_tab_and_commas():
    write_tree("d", "{0..2}.png")
    write_texts(".", {"list.txt": "0.png\t1,0,0\n1.png\t0,1,1\n2.png\t0,1,1\n"})
    assert columns("d", metadata="list.txt")["1.png"] == {"column_2": "0,1,1"}
