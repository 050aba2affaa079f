"""What belongs to an image besides its file: captions, labels, other members and other shards."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from latentry import SpecError
from latentry.images.pictures import image_bytes
from support import (
    columns,
    indexed,
    picture,
    pixels_of,
    placed,
    python,
    warned,
    write_tar,
    write_tree,
)

PIXELS = np.stack([picture(seed) for seed in range(4)])
PNG = image_bytes(picture(0), "png")


def labels(path, **options):
    return [label for _, (_, label) in sorted(placed(path, **options).items())]


def write_records(path, *examples):
    import tensorflow as tf

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(path) as writer:
        for features in examples:
            example = tf.train.Example()
            for name, values in features.items():
                kind = "bytes_list" if isinstance(values[0], bytes) else "int64_list"
                getattr(example.features.feature[name], kind).value.extend(values)
            writer.write(example.SerializeToString())


@pytest.mark.parametrize("form", [None, "zip", "tar", "glob"])
def test_captions(form):
    write_tree("d", "fox/{a,b,c.1}.png")
    Path("d/fox/a.txt").write_bytes("a café\r\n".encode("utf-8-sig"))
    Path("d/fox/c.1.caption").write_bytes("лиса 1".encode("cp1251"))
    source = {None: "d", "glob": "d/*/*.png"}.get(form) or shutil.make_archive("d", form, "d")
    captions = {id_: row["caption"] for id_, row in columns(source, encoding="cp1251").items()}
    assert captions == {"fox/a.png": "a café", "fox/b.png": None, "fox/c.1.png": "лиса 1"}
    assert not warned(source, encoding="cp1251")
    with pytest.raises(SpecError, match=r"fox/c\.1\.caption .*encoding"):
        indexed(source)


@pytest.mark.parametrize("fault", ["large", "large in a zip", "broken link"])
def test_a_caption_that_cannot_be_read_stops_the_run(fault):
    write_tree("d", "{a,b}.png")
    if fault == "broken link":
        Path("d/a.txt").symlink_to("nowhere")
    else:
        Path("d/a.txt").write_bytes(b"a" * (17 << 20))
    with pytest.raises(SpecError, match=r"a\.txt cannot be read"):
        indexed(shutil.make_archive("d", "zip", "d") if "zip" in fault else "d")


def test_an_edited_caption_is_noticed_and_the_users_column_wins():
    write_tree("d", "a.png")
    for text in ("one", "two"):
        Path("d/a.txt").write_text(text)
        assert columns("d") == {"a.png": {"caption": text}}
    write_tar("a.tar", {"a.png": PNG, "a.txt": b"text"})
    assert columns("a.tar", rename={"txt": "caption"}) == {"a.png": {"caption": "text"}}


def test_members_with_one_key_are_one_sample():
    fields = {"jpg": PNG, "mask.png": PNG, "cls": b"1"}
    write_tar("a.tar", {f"k{n}.{field}": data for n in range(2) for field, data in fields.items()})
    assert placed("a.tar") == {"k0.jpg": ("train", "1"), "k1.jpg": ("train", "1")}
    assert "Ignored 2 images: k0.mask.png, k1.mask.png. They are further images" in warned("a.tar")
    assert list(placed("a.tar", dataset="mask.png")) == ["k0.mask.png", "k1.mask.png"]
    write_tree(".", "b.tar/{cat,dog}.{0,1}.jpg", "c.tar/{k0,k1}.{left,right}.png")
    assert (len(placed("b.tar")), len(placed("c.tar"))) == (4, 2)


@pytest.mark.extended
def test_further_frames_of_a_record():
    write_records("a.tfrecord", *[{"frames": [PNG] * 3}] * 2)
    assert "ignored 4 further frames" in warned("a.tfrecord")


@pytest.mark.extended
def test_a_columns_type_is_decided_across_shards():
    write_records("d/train-00000-of-00001", {"image": [PNG], "object/label": [1, 2]})
    write_records("d/test-00000-of-00001", {"image": [PNG], "object/label": [3]})
    assert [row["object/label"] for row in columns("d").values()] == [[3], [1, 2]]
    assert list(placed("d").values()) == [("test", None), ("train", None)]
    for number, value in enumerate([7, "seven"]):
        write_tar(f"e/{number}.tar", {"k.png": PNG, "k.json": json.dumps({"n": value}).encode()})
    assert [row["n"] for row in columns("e").values()] == ["7", "seven"]
    assert "column n has several types" in warned("e")


def test_parquet_shards_of_every_split():
    Path("d").mkdir()
    for split in ("training", "testing", "dev", "eval", "test_ood"):
        pq.write_table(pa.table({"image": [PNG]}), f"d/{split}-00000-of-00001-ab12cd.parquet")
    assert list(indexed("d")[1].splits) == ["train", "dev", "eval", "test", "test_ood"]


def test_labels_in_a_sibling_file():
    Path("d").mkdir()
    for split in ("train", "test"):
        with h5py.File(f"d/p_{split}_x.h5", "w") as x, h5py.File(f"d/p_{split}_y.h5", "w") as y:
            x["x"], y["y"] = PIXELS, np.uint8([0, 1, 1, 0]).reshape(4, 1, 1, 1)
    assert labels("d") == labels("d/*_x.h5") == list("01100110")
    assert not warned("d")
    np.save("X_train.npy", PIXELS)
    np.save("y_train.npy", ["b", "a", "a", "b"])
    assert labels("X_train.npy") == list("baab")
    np.save("y_train.npy", [0, 1])
    assert "y_train.npy. It needs one array with 4 rows" in warned("X_train.npy")


@pytest.mark.parametrize("row", ["p{}.png,{}", "p{}\t{}", "d/p{}.png {}"])
def test_a_list_without_a_header(row):
    write_tree("d", "p{0..3}.png")
    Path("list.txt").write_text("".join(row.format(n, n % 2) + "\n" for n in range(4)))
    assert labels("d", metadata="list.txt") == list("0101")


def test_a_table_for_one_split_keeps_the_labels_of_the_others():
    write_tree("d", "train/{n01,n02,n03}/a.png", "val/images/val_{0,1}.png")
    Path("val.txt").write_text("val_0.png\tn03\t0\t0\nval_1.png\tn01\t5\t5\n")
    assert "no header, so its other columns are column_2" in warned("d", metadata="val.txt")
    Path("val.csv").write_text("name,label\nval_0,n03\nval_1,n01\n")
    for options in ({"metadata": "val.txt", "label_column": "column_2"}, {"metadata": "val.csv"}):
        assert labels("d", **options) == ["n01", "n02", "n03", "n03", "n01"]
        assert indexed("d", **options)[1].labels == ("n01", "n02", "n03")
    Path("val.csv").write_text("name,label\nval_0,2\nval_1,0\n")
    with pytest.raises(SpecError, match="not those of the other splits"):
        indexed("d", metadata="val.csv")


def test_minus_one():
    np.savez("a.npz", x=PIXELS, y=[-1, 1, 1, -1])
    assert labels("a.npz") == ["-1", "1", "1", "-1"]
    assert labels("a.npz", classes=[0, 1]) == [None, "1", "1", None]
    np.savez("a.npz", x=PIXELS, y=[-1, 0, 1, 1])
    assert labels("a.npz") == [None, "0", "1", "1"]
    assert labels("a.npz", classes=[-1, 0, 1]) == ["-1", "0", "1", "1"]


def test_hdf5_enum_labels_keep_their_names_and_numbers():
    with h5py.File("a.h5", "w") as file:
        file["images"] = PIXELS
        file.create_dataset(
            "labels", data=[0, 1, 1, 0], dtype=h5py.enum_dtype({"dog": 0, "cat": 1}, "i1")
        )
    assert labels("a.h5") == ["dog", "cat", "cat", "dog"]
    assert indexed("a.h5")[1].labels == ("dog", "cat")


def test_hdf5_with_blosc():
    import hdf5plugin

    with h5py.File("a.h5", "w") as file:
        file.create_dataset("images", data=PIXELS // 128 * 255, **hdf5plugin.Blosc())
    assert (pixels_of("a.h5") == PIXELS // 128 * 255).all()
    without = "import sys; sys.modules['hdf5plugin'] = None; from latentry.cli import main; main()"
    error = python("-c", without, "scan", "a.h5", "--store", "other", code=2).err
    assert "compressed with blosc, which needs the hdf5plugin extra" in error


def test_a_mixed_source_is_read_by_its_bulk():
    write_tree("d", "preview.png")
    pq.write_table(pa.table({"image": [PNG] * 6}), "d/train.parquet")
    pq.write_table(pa.table({"key": [1]}), "d/stats.parquet")
    assert len(placed("d")) == 6
    assert "Ignored 1 image file: preview.png" in warned("d")
    assert "Ignored 1 file: stats.parquet. No images were found" in warned("d")
    assert list(placed("d", include="*.png")) == ["preview.png"]
    write_tree("e", "{a,b}.png", "backup.tar/{a,b}.png")
    assert sorted(placed("e")) == ["a.png", "b.png"]
    assert "backup.tar. To read archives" in warned("e")
    Path("e/backup.tar").write_bytes(Path("e/backup.tar").read_bytes()[:3000] + b"x" * 9000)
    with pytest.raises(SpecError, match=r"damaged or truncated.*exclude it"):
        indexed("e")


UNSUPPORTED = [
    ("scan1", bytes(128) + b"DICM", "DICOM.*pydicom"),
    ("train-images-idx3-ubyte", b"\0\0\x08\x03\0\0\0\1", "MNIST idx.*frombuffer"),
    ("data_batch_1", b"\x80\x02}q\x01(", "CIFAR.*never unpickles"),
    ("instances.json", b'{"info": {"year": 2017}, "images": []}', "COCO JSON.*--boxes"),
    ("mnist-train.array_record-00000-of-00001", b"\x83\xaf", "ArrayRecord.*tfrecord"),
    ("a.NEF", image_bytes(picture(0), "tiff"), "camera raw.*thumbnail"),
]


@pytest.mark.parametrize(("name", "data", "message"), UNSUPPORTED, ids=[u[0] for u in UNSUPPORTED])
def test_a_format_that_is_not_read_is_named(name, data, message):
    Path("d").mkdir()
    Path("d", name).write_bytes(data)
    for source in ("d", f"d/{name}"):
        with pytest.raises(SpecError, match=message):
            indexed(source)
    write_tree("d", "a.png")
    assert list(placed("d")) == ["a.png"]
    assert re.search(message, warned("d"))


@pytest.mark.extended
def test_coco_json_as_metadata_and_tfrecord_as_a_table(cli):
    write_tree("d", "a.png")
    Path("a.json").write_text(json.dumps({"images": [{"file_name": "a.png"}]}, indent=1))
    with pytest.raises(SpecError, match="COCO JSON"):
        indexed("d", metadata="a.json")
    write_records("a.tfrecord", {"image": [PNG]})
    assert "is a TFRecord file" in cli("convert", "a.tfrecord", "--name", "a", code=2).err


def test_a_zip_with_names_in_a_code_page():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("AAAA/a.png", PNG)
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"AAAA", "衆人".encode("gbk")))
    with pytest.raises(SpecError, match=r"a\.zip .*encoding"):
        indexed("a.zip")
    assert placed("a.zip", encoding="gbk") == {"衆人/a.png": ("train", "衆人")}


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "gbk"},
        {"layout": "NCHW"},
        {"shape": (8, 8)},
        {"dataset": "x"},
        {"follow_external": True},
        {"key_column": "a"},
        {"decimal": ","},
    ],
    ids=str,
)
def test_an_option_with_no_effect_is_an_error(options):
    write_tree("d", "a.png")
    with pytest.raises(SpecError, match=f"{next(iter(options))} has no effect on d: it applies to"):
        indexed("d", **options)


@pytest.mark.extended
def test_pixel_options_apply_to_files_in_every_container():
    swapped = image_bytes(Image.fromarray(PIXELS[0, ..., ::-1]), "png")
    Path("a.png").write_bytes(swapped)
    write_tar("a.tar", {"a.png": swapped})
    pq.write_table(pa.table({"image": [swapped]}), "a.parquet")
    np.save("a.npy", np.frombuffer(swapped, "u1"))
    write_records("a.tfrecord", {"image": [swapped]})
    for source in ("a.png", "a.tar", "a.parquet", "a.npy", "a.tfrecord"):
        assert (pixels_of(source, channel_order="bgr") == PIXELS[0]).all()
        # The caches go by this digest, so it must change with the options.
        options = ({}, {"channel_order": "bgr"}, {"value_range": (0, 254)})
        assert len({indexed(source, **each)[2]["image"][0].as_py() for each in options}) == 3


def test_a_fourth_band_and_column_major_arrays():
    np.save("a.npy", np.concatenate([PIXELS, PIXELS[..., :1] // 8], axis=3))
    with pytest.raises(SpecError, match="channel_order"):
        indexed("a.npy")
    np.save("opaque.npy", np.concatenate([PIXELS, PIXELS[..., :1] | 255], axis=3))
    assert (pixels_of("opaque.npy") == PIXELS).all()
    assert not warned("a.npy", channel_order="rgba")
    assert (pixels_of("a.npy", channel_order="rgbx") == PIXELS).all()
    assert pixels_of("a.npy", channel_order="rgba").mean() > 230
    np.save("b.npy", PIXELS.transpose(0, 3, 2, 1))
    assert (pixels_of("b.npy", layout="NCWH") == PIXELS).all()


@pytest.mark.parametrize(
    ("tree", "files", "options", "warning"),
    [
        ("{train,test}/a/", {}, {"splits": {"train": 1, "test": 1}}, "own test split"),
        ("1.png", {"1.txt": b"0 0.5 0.5 0.1 0.1\n"}, {}, "only numbers"),
        ("1.png", {"train.csv": b"file,label\n"}, {}, "--metadata"),
    ],
)
def test_doubtful_sources_get_a_warning(tree, files, options, warning):
    write_tree("d", tree)
    for name, data in files.items():
        Path("d", name).write_bytes(data)
    assert warning in warned("d", **options)


def test_numbered_parts_of_a_download_are_not_classes():
    write_tree("d", "HAM10000_images_part_{1,2}/")
    assert indexed("d")[1].labels == ()


def test_captions_that_a_table_overrules_are_named():
    write_tree("d", "{a,b,c}.png")
    for name in "abc":
        Path(f"d/{name}.txt").write_text("same\n")
    Path("d/metadata.csv").write_text("file_name,caption\na.png,same\nb.png,other\nc.png,same\n")
    assert columns("d")["b.png"] == {"caption": "other"}
    assert "caption file of 1 image is not used: b.png" in warned("d")


def test_webdataset_fields_may_have_names():
    members = {}
    for n in range(2):
        members |= {
            f"k{n}.input.jpg": image_bytes(picture(n), "jpeg"),
            f"k{n}.output.cls": str(n).encode(),
            f"k{n}.caption.txt": f"text {n}".encode(),
            f"k{n}.alt.txt": b"other",
            f"k{n}.info.json": b'{"width": 16}',
        }
    write_tar("a.tar", members)
    assert placed("a.tar")["k1.input.jpg"] == ("train", "1")
    assert columns("a.tar")["k1.input.jpg"] == {"caption": "text 1", "alt": "other", "width": 16}
    assert not warned("a.tar")
