"""Splits, classes and columns from paths: inferred, or stated with a pattern."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from latentry import SpecError
from support import columns, indexed, picture, placed, understood, warned, write_tree

# Miniatures of public datasets: their paths, then the splits, the classes and the image count.
PUBLIC = {
    "Tiny ImageNet": (
        "t/train/{n01,n02}/images/ t/{val,test}/images/",
        "train test val",
        "n01 n02",
        4,
    ),
    "Cityscapes": (
        "leftImg8bit/{train/aachen,train/bochum,val/lindau}/x_01_leftImg8bit.png "
        "!gtFine/{train/aachen,train/bochum,val/lindau}/x_01_gtFine_{color,labelIds}.png",
        "train val",
        "aachen bochum lindau",
        3,
    ),
    "Pascal VOC": (
        "VOCdevkit/VOC2012/JPEGImages/2007_1.jpg "
        "!VOCdevkit/VOC2012/Segmentation{Class,Object}/2007_1.png",
        "train",
        "",
        1,
    ),
    "ADE20K": (
        "ADEChallengeData2016/images/{training,validation}/ADE_1.jpg "
        "!ADEChallengeData2016/annotations/{training,validation}/ADE_1.png",
        "training validation",
        "",
        2,
    ),
    "Market-1501": (
        "Market-1501/{bounding_box_train,bounding_box_test,query}/",
        "train query test",
        "",
        3,
    ),
    "BUSI": (
        "Dataset_BUSI_with_GT/{benign,malignant}/a(1).png "
        "!Dataset_BUSI_with_GT/{benign,malignant}/a(1)_mask{,_1}.png",
        "train",
        "benign malignant",
        2,
    ),
    "Oxford Pets": (
        "images/Abyssinian_1.jpg !annotations/trimaps/Abyssinian_1.png",
        "train",
        "",
        1,
    ),
    "DIV2K": ("DIV2K_{train,valid}_HR/", "train valid", "", 2),
    "CUB": (
        "CUB_200_2011/images/{001.Albatross,002.Auklet}/",
        "train",
        "001.Albatross 002.Auklet",
        2,
    ),
    "ChestX-ray14": ("images_00{1..3}/images/", "train", "", 3),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_datasets(name):
    globs, splits, classes, count = PUBLIC[name]
    write_tree("d", *globs.split())
    assert understood("d") == (splits, classes)
    assert len(placed("d")) == count


@pytest.mark.parametrize(
    ("globs", "splits", "classes"),
    [
        ("{Training,Testing}/{a,b}/", "train test", "a b"),
        ("{train,val}2017/", "train val", ""),
        ("{train,val}{2014,2017}/", "train2014 train2017 val2014 val2017", ""),
        ("training_set/training_set/{a,b}/ test_set/test_set/a/", "train test", "a b"),
        (
            "seg_train/seg_train/{a,b}/ seg_test/seg_test/{a,b}/ seg_pred/seg_pred/",
            "train seg_pred test",
            "a b",
        ),
        ("{train,valid,test}/images/", "train test valid", ""),
        ("{train,dev,eval,test,test_ood}/{a,b}/", "train dev eval test test_ood", "a b"),
        ("train/{a,b}/ testing/{a,b}/", "train testing", "a b"),
        ("test_data/{train,val}/{a,b}/", "train val", "a b"),
        (
            "{bus,car,train,test_tube,bullet_train}/",
            "train",
            "bullet_train bus car test_tube train",
        ),
        ("{train,test}/{photo,test_tube,train}/", "train test", "photo test_tube train"),
        ("{bus,train}/images/", "train", "bus train"),
        ("{bus,train}/{train,test}/", "train test", "bus train"),
        ("{train,test}/{bus,train}/", "train test", "bus train"),
        ("train/{bus,train}/ test/train/", "train test", "bus train"),
        ("{with_mask,without_mask}/", "train", "with_mask without_mask"),
        ("{photo,real,mask}/", "train", "mask photo real"),
        ("{training,testing,dev,eval,test_ood}-00{0,1}.tar/", "train dev eval test test_ood", ""),
        ("{val,test}{,_ood}-0.tar/", "test test_ood val val_ood", ""),
        ("mnist_{train,test}_{a,b}.tar/", "train test", ""),
        ("{train,extra}-00000-of-00001.npy", "train extra", ""),
        ("{train,val}/{n01,n02}.tar/", "train val", "n01 n02"),
        ("{bus,train,test_tube}.npy", "train", "bus test_tube train"),
        ("{cat,dog}/shard-{0,1}.tar/", "train", "cat dog"),
        ("{one,two}.tar/{cat,dog}/", "train", "cat dog"),
        ("shard-00{0,1}.tar/", "train", ""),
    ],
)
def test_inference(globs, splits, classes):
    write_tree("d", *globs.split())
    assert understood("d") == (splits, classes)


@pytest.mark.parametrize(
    ("globs", "warning"),
    [
        ("{bus,train}/", "Read as a class, not as a split: train."),
        ("{train,other}/{a,b}/", "splits of their own, since they lie beside splits: other."),
        ("{cat/{1..5}.png,dog/{a,b}/1.png}", "give no class: dog/a, dog/b"),
        ("{cats,dogs}_000.tar/", "give no class: cats_000, dogs_000"),
        ("{cat,dog}.tar/", "Each file or array is read as a class: cat, dog."),
    ],
)
def test_a_guess_is_announced(globs, warning):
    write_tree("d", globs)
    assert warning in warned("d")


def test_a_category_above_the_splits_becomes_a_column():
    write_tree(
        "d",
        "{bolt,cap}/{train/good,test/good,test/dent}/0.png",
        "!{bolt,cap}/ground_truth/dent/0.png",
    )
    assert indexed("d")[1].patterns == ("{category}/{split}/{label}/*",)
    assert placed("d")["cap/test/dent/0.png"] == ("test", "dent")
    assert columns("d")["cap/test/dent/0.png"] == {"category": "cap"}
    assert "Ignored 2 images: bolt/ground_truth/dent/0.png" in warned("d")
    Path("d/metadata.csv").write_text("file,category\ncap/test/dent/0.png,mine\n")
    assert columns("d")["cap/test/dent/0.png"] == {"category": "mine"}


@pytest.mark.parametrize("form", ["zip", "tar", None])
def test_a_stated_pattern(form):
    write_tree("d", "{2020,2021}/{fold1,fold2}/{cat,dog}.7.png", "notes/a.png")
    source = shutil.make_archive("d", form, "d") if form else "d"
    options = {"pattern": "{year}/{split}/{label}.*.png"}
    assert placed(source, **options)["2021/fold2/dog.7.png"] == ("fold2", "dog")
    assert columns(source, **options)["2021/fold2/dog.7.png"] == {"year": "2021"}
    assert (
        warned(source, **options) == "Ignored 1 image: notes/a.png. They do not match the pattern."
    )
    with pytest.raises(SpecError, match=r"\{label\}/\*\.jpg matches no image, such as .*png"):
        indexed(source, pattern="{label}/*.jpg")


def test_patterns_on_shards_groups_and_arrays():
    write_tree("d", "{cats,dogs}_{a,b}-000.tar/k.png")
    for pattern in ("{label}_{split}-*.tar", "{label}_{split}-*/*"):
        assert placed("d", pattern=pattern)["dogs_b-000.tar/k.png"] == ("b", "dogs")
    with h5py.File("a.h5", "w") as file:
        for name in ("one/cat", "one/dog", "two/dog"):
            file[name] = np.stack([picture(0), picture(1)])
    for pattern in ("{split}/{label}", "{split}/{label}/*"):
        assert placed("a.h5", pattern=pattern)["a.h5/two/dog/1"] == ("two", "dog")


def test_a_field_inside_a_choice():
    write_tree("d", "{train/cat,train/dog,test/unknown}/0.png")
    assert placed("d", pattern="{split}/{unknown,{label}}/*") == {
        "train/cat/0.png": ("train", "cat"),
        "train/dog/0.png": ("train", "dog"),
        "test/unknown/0.png": ("test", None),
    }


def test_a_field_that_could_be_longer():
    write_tree("d", "{great_dane,pug}_12.png")
    assert "{label} is read as great, but could be great_dane" in warned("d", pattern="{label}_*")
    assert indexed("d", pattern="{label}_[0-9]*")[1].labels == ("great_dane", "pug")
    assert not warned("d", pattern="{label}_[0-9]*")


def test_splits_in_another_script_stay_apart():
    write_tree("d", "{学习,测试}/{a,b}/")
    assert list(indexed("d", pattern="{split}/{label}/*")[1].splits.values()) == [2, 2]
