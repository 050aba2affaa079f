"""The file that `review` names: keep, drop or relabel, in every later run."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry import SpecError
from latentry.sources.review_file import read_decisions, write_decisions
from latentry.store.fs import locate
from support import (
    encode,
    indexed,
    numpy_project,
    photo_folder,
    picture,
    placed,
    pooled,
    put,
    warned,
)

REVIEW = {"review": "review.csv"}


@pytest.fixture(autouse=True)
def _photos():
    photo_folder(count=30)


def decide(*lines, header="id,action,label,image,copy_of"):
    Path("review.csv").write_text("\n".join([header, *lines]))


def digests(path="photos"):
    table = indexed(path)[2]
    return dict(zip(table["id"].to_pylist(), table["image"].to_pylist(), strict=True))


def update(**options):
    return latentry.update("photos", encoder=pooled, **options)


def test_decisions_apply_to_every_later_run_and_are_counted(cli):
    shutil.copy("photos/train/cat/0.png", "photos/train/cat/twin.png")
    assert encode()[0].report.flagged() == ["train/cat/twin.png"]
    drops = [f"{id_},drop" for id_ in sorted(digests())[1:6]]
    decide("train/cat/twin.png,keep", "train/dog/1.png,relabel,cat", *drops)
    first = update(**REVIEW)
    assert first.lineage.images.decisions == {"keep": 1, "drop": 5, "relabel": 1}
    assert "1 kept, 5 dropped, 1 relabelled" in first.release_notes[first.version]
    assert (first.report.changes.excluded, first.report.flagged()) == (5, [])
    put("photos/train/dog/new.png", 99)
    second = update()
    assert (sum(second.splits.values()), second["train"].get("train/dog/1.png")["label"]) == (27, 0)
    assert "exact_duplicates" not in second.report.lists
    assert "keep 1" in cli("show", "photos").out
    assert len(list(Path("photos").rglob("*.png"))) == 32


@pytest.mark.parametrize(
    "data",
    [
        "ID;Action;Label\r\n;;\r\ntrain/dog/1.png;Relabel ; cat\r\n".encode("utf-8-sig"),
        "action\tid\tlabel\nrelabel\ttrain/dog/1.png\tcat\n\ttrain/dog/3.png\t\n".encode("utf-16"),
        b"id,action,label,who\ntrain/dog/1.png,drop,,me\ntrain/dog/1.png,relabel,cat,me\n",
    ],
)
def test_the_file_as_people_save_it(data):
    Path("review.csv").write_bytes(data)
    assert placed("photos", **REVIEW) == placed("photos") | {"train/dog/1.png": ("train", "cat")}


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("a.png,delete", "unknown action"),
        ("a.png,relabel", "no label"),
        ("train/dog/1.png,relabel,cta", "Did you mean cat"),
        ("a.png,drop,,1.2E+31", "digest"),
    ],
)
def test_a_slip_is_refused(line, word):
    decide(line)
    with pytest.raises(SpecError, match=word):
        indexed("photos", **REVIEW)


def test_a_missing_file_is_refused_and_an_empty_one_changes_nothing():
    with pytest.raises(SpecError, match="does not exist"):
        indexed("photos", **REVIEW)
    decide()
    assert indexed("photos", **REVIEW)[1].digest == indexed("photos")[1].digest


def test_odd_ids_come_back_exactly():
    ids = ["=1+1", "'=x", "'", " a ", 'b,"c"', "two\nlines", "-1", "<b>", "007", "id"]
    rows = [{"id": id_, "action": "keep", "label": "", "image": "", "copy_of": ""} for id_ in ids]
    write_decisions(file := locate("review.csv"), rows)
    assert read_decisions(file, None) == rows
    assert '"=' not in Path("review.csv").read_text()


def test_a_decision_follows_content():
    known = digests()
    decide(
        *(
            f"{i},{a},{known[i]}"
            for i, a in {"train/dog/1.png": "relabel,cat", "train/dog/3.png": "drop,"}.items()
        )
    )
    encode(**REVIEW)
    Path("photos/train/dog/1.png").rename("photos/train/dog/one.png")
    Path("photos/train/dog/3.png").rename("photos/train/dog/three.png")
    put("photos/train/dog/3.png", 77)
    for _ in range(2):
        labels = {row["id"]: row["label"] for row in update()["train"]}
        assert (labels["train/dog/one.png"], labels["train/dog/3.png"]) == (0, 1)
        assert "train/dog/three.png" not in labels
    Path("photos/train/dog/one.png").unlink()
    assert "1 decision did not apply" in warned("photos", **REVIEW)


@pytest.mark.parametrize("is_released", [True, False])
def test_deleting_a_dropped_file_does_not_drop_its_twin(is_released):
    shutil.copy("photos/train/cat/0.png", "photos/train/cat/twin.png")
    digest = digests()["train/cat/twin.png"]
    decide(f"train/cat/twin.png,drop,,{digest},{'' if is_released else digest}")
    if is_released:
        encode(**REVIEW)
    Path("photos/train/cat/twin.png").unlink()
    latents = encode(**REVIEW)[0]
    assert (sum(latents.splits.values()), latents.report.warnings) == (30, ())


@pytest.mark.parametrize("size", [16, 32])
def test_one_dropped_copy_comes_back_if_the_one_that_stayed_is_deleted(size):
    for name in "ab":
        put(f"photos/train/cat/{name}.png", 0, size)
    known = digests()
    decide(
        *(
            f"train/cat/{n}.png,drop,,{known[f'train/cat/{n}.png']},{known['train/cat/0.png']}"
            for n in "ab"
        )
    )
    assert len(placed("photos", **REVIEW)) == 30
    Path("photos/train/cat/0.png").unlink()
    assert len(placed("photos", **REVIEW)) == 30


def test_a_label_of_a_renamed_class_is_refused():
    decide("train/cat/0.png,relabel,dog")
    encode(**REVIEW)
    for split in ("train", "val"):
        Path("photos", split, "dog").rename(Path("photos", split, "hound"))
    with pytest.raises(SpecError, match="unknown label 'dog'"):
        update()


def test_after_rows_shift_a_list_is_refused_and_a_decision_follows():
    rows = np.stack([picture(n) for n in (0, 1, 2, 3, 4, 2, 6)])
    np.save("x.npy", rows)
    [surplus] = encode("x.npy")[0].report.flagged()
    Path("dropped.txt").write_text(surplus)
    decide(f"{surplus},drop,,{digests('x.npy')[surplus]}")
    encode("x.npy", exclude_ids="dropped.txt")
    encode("x.npy", name="reviewed", **REVIEW)
    np.save("x.npy", np.concatenate([[picture(9)], rows]))
    with pytest.raises(SpecError, match="exclude_ids"):
        update()
    assert encode("x.npy", name="reviewed", **REVIEW)[0].report.flagged() == []
    assert len(latentry.load("reviewed")["train"]) == 7


def test_of_two_names_that_differ_in_an_accents_form_one_stays():
    for name in ("\u00e9", "e\u0301"):
        put(f"photos/train/cat/{name}.png", 50)
    Path("dropped.txt").write_text("\n".join(encode()[0].report.flagged()))
    assert len(placed("photos", exclude_ids="dropped.txt")) == 31


def test_a_table_is_no_list_of_ids():
    decide("train/dog/1.png,exact_duplicates,1,drop", header='"id","finding","group","action"')
    with pytest.raises(SpecError, match="--review"):
        indexed("photos", exclude_ids="review.csv")
    assert len(placed("photos", **REVIEW)) == 29


def test_a_dispute_stays_open_until_it_is_decided():
    shutil.copy("photos/train/dog/1.png", "photos/val/cat/wrong.png")
    report = encode()[0].report
    assert (report.flagged(), report.flagged("split_leaks")) == ([], [])
    decide("train/dog/1.png,keep")
    assert update(**REVIEW).report.flagged("conflicting_copies") == ["val/cat/wrong.png"]
    decide("val/cat/wrong.png,relabel,dog")
    report = update().report
    assert ("conflicting_copies" in report.lists, report.flagged()) == (False, ["train/dog/1.png"])


def test_a_project_finds_its_file_and_misses_it(cli):
    numpy_project()
    decide("train/dog/1.png,drop")
    Path("review.csv").rename("pics.review.csv")
    assert cli("run", "--json").json["images"] == 29
    Path("pics.review.csv").unlink()
    assert "pics.review.csv is gone" in cli("run", code=1).err
