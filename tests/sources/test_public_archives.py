"""Miniatures of public datasets as their archives unpack, with the files beside the images."""

import json

import pytest

from support import placed, readings, write_texts, write_tree


def lines(*items):
    return "".join(f"{item}\n" for item in items)


FOODS = {"train": ["pho/11", "pho/12", "ramen/21", "ramen/22"], "test": ["pho/13", "ramen/23"]}
# The images, the other files, and then the right count, splits and classes.
READ = {
    "Food-101": (
        "food-101/images/{pho/1{1..3},ramen/2{1..3}}.jpg",
        {f"food-101/meta/{split}.txt": lines(*names) for split, names in FOODS.items()}
        | {f"food-101/meta/{split}.json": json.dumps({"a": n}) for split, n in FOODS.items()}
        | {f"food-101/{name}.txt": "Pho\nRamen\n" for name in ("meta/labels", "README")},
        (6, "test train", "pho ramen"),
    ),
    "Caltech-256": (
        "256_ObjectCategories/{001.ak47/001_000{1..6},257.clutter/257_000{1..2}}.jpg",
        {"256_ObjectCategories/198.spider/RENAME2": ""},
        (8, "train", "001.ak47 257.clutter"),
    ),
    "DRIVE": (
        "DRIVE/{training/images/2{1,2}_training,test/images/0{1,2}_test}.tif "
        "!DRIVE/{training/1st_manual/2{1,2}_manual1,test/1st_manual/0{1,2}_manual1}.gif "
        "!DRIVE/test/2nd_manual/0{1,2}_manual2.gif "
        "!DRIVE/{training/mask/2{1,2}_training,test/mask/0{1,2}_test}_mask.gif",
        {},
        (4, "test training", ""),
    ),
    "Kvasir-SEG": (
        "Kvasir-SEG/images/cju{0qkwl35,0qoxqj9,1b3zgj3}.jpg "
        "!Kvasir-SEG/masks/cju{0qkwl35,0qoxqj9,1b3zgj3}.jpg",
        {"Kvasir-SEG/kavsir_bboxes.json": "{}"},
        (3, "train", ""),
    ),
    "DAVIS": (
        "DAVIS/JPEGImages/480p/{bear,bus,car}/0000{0,1}.jpg "
        "!DAVIS/Annotations/480p/{bear,bus,car}/0000{0,1}.png",
        {"DAVIS/ImageSets/2017/train.txt": "bear\nbus\n", "DAVIS/ImageSets/2017/val.txt": "car\n"},
        (6, "train val", "bear bus car"),
    ),
    "Stanford Online Products": (
        "SOP/{fan,mug}_final/11{1,2}_0.JPG",
        {
            f"SOP/Ebay_{split}.txt": lines(
                "image_id class_id super_class_id path",
                *(f"{k} {n} {k} {c}_final/11{n}_0.JPG" for k, c in enumerate(("fan", "mug"))),
            )
            for n, split in enumerate(("train", "test"), 1)
        },
        (4, "test train", "fan_final mug_final"),
    ),
    "NeRF synthetic": (
        "lego/{train,test}/r_{0..2}.png !lego/test/r_{0..2}_depth_0001.png",
        {},
        (6, "test train", ""),
    ),
    "KITTI road": (
        "data_road/{training,testing}/image_2/{um,uu}_00000{0,1}.png "
        "!data_road/training/gt_image_2/{um_lane,um_road,uu_road}_00000{0,1}.png",
        {"data_road/training/calib/um_000000.txt": "P0: 7.2 0.0"},
        (8, "test train", ""),
    ),
    "ISIC 2018": (
        "ISIC2018_Task1-2_{Training_Input/ISIC_000000{0..2},Validation_Input/ISIC_001225{0,1}}.jpg "
        "!ISIC2018_Task1_Training_GroundTruth/ISIC_000000{0..2}_segmentation.png",
        {f"ISIC2018_Task1-2_Training_Input/{name}.txt": "x" for name in ("LICENSE", "ATTRIBUTION")},
        (5, "train validation", ""),
    ),
}
ASKED = {
    "DTD": (
        "dtd/images/{banded/banded,woven/woven}_000{1..3}.jpg",
        {
            f"dtd/labels/{split}{k}.txt": lines(
                *(f"{c}/{c}_000{(n + k) % 3 + 1}.jpg" for c in ("banded", "woven"))
            )
            for n, split in enumerate(("train", "val", "test"))
            for k in (1, 2, 3)
        },
        (6, "test train val", "banded woven"),
    ),
    "HAM10000": (
        "HAM10000_images_part_{1/ISIC_002430{0..2},2/ISIC_002930{0..2}}.jpg",
        {
            "HAM10000_metadata.csv": lines(
                "lesion_id,image_id,dx,age,sex",
                *(
                    f"HAM_{k}{n},ISIC_002{k}30{n},{['nv', 'mel'][n % 2]},4{n}.0,male"
                    for k in (4, 9)
                    for n in range(3)
                ),
            )
        },
        (6, "train", "mel nv"),
    ),
    "GTSRB": (
        "GTSRB/Final_Training/Images/0000{0,1}/0000{0,1}_0000{0,1}.ppm "
        "GTSRB/Final_Test/Images/0000{0..3}.ppm",
        {
            "GT-final_test.csv": lines(
                "Filename;Width;ClassId", *(f"0000{n}.ppm;3{n};{n % 2}" for n in range(4))
            )
        },
        (12, "test train", "00000 00001"),
    ),
    "CelebA": (
        "img_align_celeba/00000{1..6}.jpg",
        {"list_eval_partition.txt": lines(*(f"00000{n + 1}.jpg {n // 2}" for n in range(6)))},
        (6, "split_0 split_1 split_2", "img_align_celeba"),
    ),
    "Data Science Bowl 2018": (
        "stage1_train/{0a7d/images/0a7d,f3c1/images/f3c1}.png "
        "!stage1_train/{0a7d,f3c1}/masks/{be11,cd25}.png stage1_test/99e0/images/99e0.png",
        {},
        (3, "test train", ""),
    ),
    "FFHQ": (
        "images1024x1024/{00000/0000{0..2},01000/0100{0..2}}.png",
        {"ffhq-dataset-v2.json": "{}", "LICENSE.txt": ""},
        (6, "train", ""),
    ),
    "Omniglot": (
        "images_background/{Magi,Arcadian}/character0{1,2}/ "
        "images_evaluation/{Angelic,Tibetan}/character0{1,2}/",
        {},
        (
            8,
            "eval images_background",
            " ".join(
                f"{a}/character0{n}"
                for a in ("Angelic", "Arcadian", "Magi", "Tibetan")
                for n in "12"
            ),
        ),
    ),
    "Tiny ImageNet": (
        "t/train/{n01/images/n01,n02/images/n02}_{0,1}.png "
        "t/{val/images/val,test/images/test}_{0..3}.png",
        {
            "t/wnids.txt": "n01\nn02\n",
            "t/val/val_annotations.txt": lines(
                *(f"val_{n}.png\tn0{n % 2 + 1}\t0\t{n // 2}\t44\t62" for n in range(4))
            ),
        },
        (12, "test train val", "n01 n02"),
    ),
}


def summary(rows):
    splits, classes = (" ".join(sorted({row[n] for row in rows.values()} - {None})) for n in (0, 1))
    return len(rows), splits, classes


@pytest.mark.parametrize("name", [*READ, *ASKED])
def test_it_is_read_or_a_right_reading_is_offered(name):
    globs, files, expected = (READ | ASKED)[name]
    write_tree("d", *globs.split())
    write_texts("d", files)
    offered = [placed("d")] if name in READ else readings("d")
    assert expected in map(summary, offered)
    if name in ("GTSRB", "Tiny ImageNet"):
        labelled = sum(label is not None for _, label in offered[0].values())
        assert labelled == {"GTSRB": 12, "Tiny ImageNet": 8}[name]
