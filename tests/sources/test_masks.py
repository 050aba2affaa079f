"""Masks are recognised by their partners and their pixels."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from latentry.support.globs import expand_braces
from support import mask, picture, placed, put, question, readings, warned, write_tree


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("{train,test}/image/{0,1}.png", "{train,test}/label/{0,1}.png"),
        ("{train,val}/0.png", "{train,val}annot/0.png"),
        ("rgb/0.png", "depth/0.png"),
        ("0.png", "masks/0.png"),
        ("{1,2}_sat.png", "{1,2}_mask.png"),
        ("{a,b}/image.png", "{a,b}/mask.png"),
        ("images.tar/0.png", "masks.tar/0.png"),
        ("images/{1..4}.jpg", "wxyz/{1..4}.png"),
        ("images/{ant,bee,cow}.jpg", "Umrisse/{ant,bee}.png"),
        ("shot{0..2}.jpg", "shot{0..2}-masklabel.png"),
        ("{dent,crack}/Imgs/a{0..2}.jpg", "{dent,crack}/Imgs/a{0..2}.png"),
        ("{cat,dog}/{ant,bee}.png", "{cat,dog}/{ant,bee}_q.png"),
        ("{cat,dog}/{0..5}.png", "{cat,dog}/{0..5}_mask.png"),
        ("img_{01..03}.png", "kontur_{01..03}.png"),
        ("{p,q}/images/a.png", "{p,q}/masks/{b7,c8}.png"),
    ],
)
@pytest.mark.extended
def test_masks_are_not_photos(photos, masks):
    write_tree("d", photos, f"!{masks}")
    for source in ("d", shutil.make_archive("d", "zip", "d"))[: 1 + (".tar" not in masks)]:
        assert set(placed(source)) == set(expand_braces(photos))
        assert "masks" in warned(source)


@pytest.mark.parametrize(
    "globs",
    [
        "{gas_mask,gas_stove,ski_pole}.png",
        "{face,mask}/{1,2}.png",
        "{with_mask,without_mask}/{1,2}.png",
        "!{circle,square,mask}/{1..3}.png",
        "{cat,dog}/{1..3}.png !drawing/{1..3}.png",
        "photo/{1..3}.png !sketch/{4..6}.png",
        "{a,b}/{1..3}.{jpg,png}",
    ],
)
def test_what_lacks_the_evidence_stays(globs):
    assert len(write_tree("d", *globs.split())) == len(placed("d"))
    assert not warned("d")


def test_a_grey_class_with_a_name_like_masks_stays():
    write_tree("d", "{bottle,cap,label}/{0..3}.png")
    for n in range(4):
        picture(n, 32).convert("L").resize((32, 20)).save(f"d/label/{n}.png")
    assert len(placed("d")) == 12
    write_tree("d", "!label/{0..3}.png")
    assert list(map(len, readings("d"))) == [8, 12]


def test_colour_photos_in_a_folder_named_like_masks_stay():
    for n, folder in enumerate(("bounding_box_train", "bounding_box_test", "query", "gt_bbox")):
        write_tree("d", f"{folder}/000{n}_c{{0,1}}s1_000101_00.jpg")
    assert len(placed("d")) == 8


def test_masks_beside_a_third_folder():
    write_tree(
        "d", "{train/image,test}/{0..2}.png", "train/aug/i_{0..2}_7.png", "!train/label/{0..2}.png"
    )
    assert all(not id_.startswith("train/label") for each in readings("d") for id_ in each)
    assert "masks" in str(question("d"))


@pytest.mark.parametrize("globs", ["photo/{1..3}.png !sketch/{1..3}.png", "{1..3}{,_label}.png"])
def test_half_of_the_evidence_is_a_question(globs):
    write_tree("d", *globs.split())
    assert list(map(len, readings("d"))) == [3, 6]


def test_sizes_that_agree_in_every_pair_settle_it():
    Path("d/b").mkdir(parents=True)
    for n in range(4):
        put(f"d/a/{n}.png", n, 16 + n)
        mask(n, 16 + n).save(f"d/b/{n}.png")
    assert {id_[0] for id_ in placed("d")} == {"a"}


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("xyz/{}.jpg", lambda n: mask(n, 64)),
        ("xyz/{}.png", lambda n: picture(n, 64).quantize(12)),
        ("xyz/{}.tif", lambda n: mask(n, 64).point(lambda v: v // 255).convert("I;16")),
        ("depth/{}.png", lambda n: picture(n, 64).convert("L")),
    ],
)
def test_masks_as_people_save_them(name, make):
    Path("d", name).parent.mkdir(parents=True)
    for n in range(3):
        put(f"d/images/{n}.jpg", n, 64)
        make(n).save(Path("d", name.format(n)))
    assert len(placed("d")) == 3


def test_a_damaged_mask_does_not_hide_the_others():
    write_tree("d", "images/{1..6}.png", "!xyz/{1..6}.png")
    Path("d/xyz/1.png").write_bytes(b"")
    assert len(placed("d")) == 6


def test_arrays_of_masks():
    for name, make in (("images", picture), ("masks", mask)):
        np.save(f"{name}.npy", np.stack([make(n).convert("RGB") for n in range(3)]))
    assert {id_.partition("/")[0] for id_ in placed(".")} == {"images.npy"}


def test_masks_can_be_asked_for():
    write_tree("d", "images/{0,1}.png", "!masks/{0,1}_m.png")
    assert len(placed("d", include="masks")) == 2
    assert len(placed("d", include=["images", "masks"])) == 4
    assert len(placed("d", include=["*", "masks"], pattern="**")) == 4
