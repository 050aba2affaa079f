"""Folders, archives, arrays and record files, as far as their pixels, splits and labels."""

import json
import os
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import latentry
from latentry import LatentryError, SpecError
from latentry.images.pictures import image_bytes
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.schemas import Recipe
from support import by_id, encode, indexed, photo_folder, picture, pixels_of, placed, put, write_tar

PIXELS = np.stack([picture(seed) for seed in range(5)])
PNGS = [image_bytes(picture(seed), "png") for seed in range(5)]


@pytest.mark.parametrize(
    "expected",
    [
        {"a.png": ("train", None), "train.png": ("train", None)},
        {"cat/a.png": ("train", "cat"), "Crème brûlée/deep/test.png": ("train", "Crème brûlée")},
        {
            "TRAIN/cat/a.png": ("train", "cat"),
            "Valid/dog/a.png": ("valid", "dog"),
            "test/a.png": ("test", None),
        },
        {"set/train/cat/a.png": ("train", "cat"), "set/val/cat/a.png": ("val", "cat")},
        {"bus/a.png": ("train", "bus"), "train/a.png": ("train", "train")},
    ],
)
def test_folder_layouts(expected):
    for id_ in expected:
        put(f"photos/{id_}", 0)
    assert placed("photos") == expected


def test_junk_links_and_numbered_classes():
    for name in ("0", "1", "2", "10"):
        put(f"photos/{name}/a.png", 0)
    for junk in ("0/._a.png", ".DS_Store", "0/Thumbs.db", "__MACOSX/a.png"):
        Path("photos", junk).parent.mkdir(exist_ok=True)
        Path("photos", junk).write_text("junk")
    os.symlink("..", "photos/0/loop")
    os.symlink("a.png", "photos/1/link.JPEG")
    Path(os.fsdecode(b"photos/2/caf\xe9")).write_bytes(PNGS[1])
    latents, counts = encode()
    assert latents.schema.columns["label"].names == ("0", "1", "2", "10")
    assert by_id(latents, "label") == {
        "0/a.png": 0,
        "1/a.png": 1,
        "1/link.JPEG": 1,
        "2/a.png": 2,
        "2/caf\\xe9": 2,
        "10/a.png": 3,
    }
    assert (counts.encoded, counts.rejected) == (2, 0)


def test_splits_by_ratio_are_stable():
    np.save("a.npy", np.zeros((1000, 8, 8), "uint8"))
    before = placed("a.npy", splits={"train": 0.8, "val": 0.2})
    assert 160 < Counter(before.values())["val", None] < 240
    np.save("a.npy", np.zeros((1500, 8, 8), "uint8"))
    assert before.items() <= placed("a.npy", splits={"val": 1, "train": 4}).items()


@pytest.mark.extended
def test_the_same_pictures_give_the_same_latents_in_any_form():
    ids = photo_folder(count=5)
    expected = by_id(encode()[0])
    for format_ in ("zip", "tar", "gztar", "xztar"):
        latents, counts = encode(shutil.make_archive("all", format_, "photos"), name=format_)
        assert (latents.splits, counts.encoded) == ({"train": 4, "val": 1}, 0)
        np.testing.assert_equal(
            by_id(encode(f"{latents.lineage.images.source['path']}", store=format_)[0]), expected
        )
    with h5py.File("all.h5", "w") as file:
        file["bgr"] = PIXELS[..., ::-1]
    latents, _ = encode("all.h5", name="hdf5", channel_order="bgr")
    assert latents.lineage.images.source["channel_order"] == "bgr"
    np.testing.assert_allclose(
        [by_id(latents)[f"all.h5/bgr/{n}"] for n in range(5)], [expected[i] for i in ids], 1e-6
    )


def test_webdataset_shards():
    for n, split in enumerate(("train", "val")):
        companions = {"cls": b"%d" % (2 * n), "txt": "café".encode(), "json": b'{"box": [1, 2]}'}
        write_tar(
            f"{split}-000.tar",
            {f"k.{key}": data for key, data in {"png": PNGS[n], **companions}.items()},
        )
    [row] = encode("*.tar")[0]["val"]
    assert (row["id"], row["label"], row["txt"], row["box"].tolist()) == (
        "val-000.tar/k.png",
        2,
        "café",
        [1, 2],
    )
    Path("val-000.tar").write_bytes(Path("val-000.tar").read_bytes()[:2560])
    with pytest.raises(SpecError, match="truncated"):
        indexed("val-000.tar")


def test_a_members_name_is_never_a_path_to_write_to(tmp_path):
    Path("inner").mkdir()
    with zipfile.ZipFile("inner/a.zip", "w") as archive:
        archive.writestr("../../escaped.png", PNGS[0])
    assert list(by_id(encode("inner/a.zip", store="inner/store")[0])) == ["../../escaped.png"]
    assert not list(tmp_path.parent.rglob("escaped.png"))


def encoded_arrays():
    blob = h5py.vlen_dtype(np.uint8)
    rows, cells = np.empty(5, blob), np.empty((5, 2), blob)
    compound = np.empty(5, [("number", "i2"), ("data", blob)])
    for n, png in enumerate(PNGS):
        rows[n] = cells[n, 1] = np.frombuffer(png, "u1")
        cells[n, 0], compound[n] = np.frombuffer(b"name", "u1"), (n, rows[n])
    return [
        rows,
        cells,
        compound,
        np.array(PNGS, f"S{max(map(len, PNGS))}").view(f"V{max(map(len, PNGS))}"),
    ]


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (PIXELS, {}),
        (PIXELS.transpose(0, 3, 1, 2), {}),
        (PIXELS / 255, {}),
        (PIXELS.astype(">u2") * 257, {}),
        (PIXELS / 127.5 - 1, {"value_range": (-1, 1)}),
        (PIXELS.reshape(5, -1), {"shape": (16, 16, 3)}),
        (PIXELS.transpose(0, 3, 1, 2).reshape(5, -1), {"shape": (3, 16, 16)}),
        *((each, {}) for each in encoded_arrays()),
    ],
)
def test_hdf5_arrays(array, options):
    with h5py.File("a.h5", "w") as file:
        file["label"] = array  # a name proves nothing
    assert (pixels_of("a.h5", **options) == PIXELS).all()


def test_matlab_axes_are_reversed():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["I"] = PIXELS.transpose(1, 2, 3, 0).T
        file["I"].attrs["MATLAB_class"] = b"uint8"
    assert (pixels_of("a.mat") == PIXELS).all()


def test_splits_labels_and_metadata_beside_arrays():
    Path("files").mkdir()
    with h5py.File("groups.h5", "w") as groups:
        for split, rows in {"train": slice(3), "test": slice(3, 5)}.items():
            with h5py.File(f"files/{split}.h5", "w") as file:
                for target in (file, groups.create_group(split)):
                    target.update(
                        images=PIXELS[rows],
                        labels=np.arange(5)[rows],
                        age=np.float64([0.1] * 5)[rows],
                    )
    np.savez_compressed(
        "a.npz", x_train=PIXELS[:3], y_train=[0, 1, 2], x_test=PIXELS[3:], y_test=[3, 4]
    )
    for source in ("files", "groups.h5", "a.npz"):
        assert sorted(placed(source).values()) == [
            ("test", "3"),
            ("test", "4"),
            *(("train", n) for n in "012"),
        ]
    assert set(by_id(encode("groups.h5")[0], "age").values()) == {0.1}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"left": PIXELS, "right": PIXELS}, "left, right.*--dataset"),
        ({"a": PIXELS[:3, ..., 0]}, "NHW or CHW.*--layout"),
        ({"a": PIXELS.astype("float32")}, "--value-range"),
        ({"a": PIXELS.reshape(5, -1)}, r"a \(5, 768\) uint8.*--shape"),
    ],
)
def test_doubt_is_answered_with_the_option_to_set(arrays, message):
    np.savez("a.npz", **arrays)
    with pytest.raises(SpecError, match=message):
        indexed("a.npz")


def test_hdf5_reads_other_files_only_on_request():
    with h5py.File("other.h5", "w") as file:
        file["images"] = PIXELS
    Path("raw").write_bytes(PIXELS.tobytes())
    layout = h5py.VirtualLayout(PIXELS.shape, "uint8")
    layout[:] = h5py.VirtualSource("other.h5", "images", PIXELS.shape)
    with (
        h5py.File("link.h5", "w") as link,
        h5py.File("storage.h5", "w") as storage,
        h5py.File("virtual.h5", "w") as virtual,
    ):
        link["images"] = h5py.ExternalLink("other.h5", "images")
        storage.create_dataset("images", PIXELS.shape, "uint8", external="raw")
        virtual.create_virtual_dataset("images", layout)
    for name in ("link.h5", "storage.h5", "virtual.h5"):
        with pytest.raises(SpecError, match="--follow-external"):
            indexed(name)
        assert (pixels_of(name, follow_external=True) == PIXELS).all()
    Path("other.h5").unlink()
    with pytest.raises(SpecError, match="missing"):
        indexed("virtual.h5", follow_external=True)


def test_parquet_and_tfds_with_class_names():
    names = {"label": {"_type": "ClassLabel", "names": ["z", "y"]}}
    columns = {"image": [{"bytes": png, "path": None} for png in PNGS], "label": [0, 1, 0, 1, -1]}
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": names}})})
    pq.write_table(table, "a.parquet", row_group_size=2)
    schema = {
        "image": latentry.schemas.Bytes(),
        "label": latentry.schemas.ClassLabel(names=("z", "y")),
    }
    directory = latentry.save(
        {"image": PNGS, "label": columns["label"]}, name="a", schema=schema
    ).path
    (directory / "index.parquet").unlink()
    for source in ("a.parquet", directory):
        assert (pixels_of(source) == PIXELS).all()
        assert [label for _, label in placed(source).values()] == ["z", "y", "z", "y", None]
        assert indexed(source)[1].labels == ("z", "y")


def test_images_in_memory():
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensor_slices({"image": PIXELS, "label": np.arange(5)})
    expected = sorted(map(tuple, by_id(encode(PIXELS)[0]).values()))
    for source in ((PIXELS, np.arange(5)), dataset, dataset.batch(2)):
        rows = sorted(encode(source, accept=True)[0]["train"], key=lambda row: row["label"])
        assert [row["label"] for row in rows] == list(range(5))
        np.testing.assert_allclose(sorted(tuple(row["latent"]) for row in rows), expected, 1e-6)


def test_a_single_value_in_a_batch_belongs_to_each_of_its_images():
    batches = [
        {"image": PIXELS[:2], "site": "north", "label": 0},
        {"image": PIXELS[2:], "site": "south", "label": np.array(1)},
    ]
    rows = sorted((row["label"], row["site"]) for row in encode(batches)[0]["train"])
    assert rows == [(0, "north")] * 2 + [(1, "south")] * 3


def test_a_nested_field_of_a_batch_is_divided_among_its_images():
    rows = encode([{"image": PIXELS[:2], "label": [0, 1], "at": {"x": [5, 6]}}])[0]["train"]
    assert {row["label"]: row["at"]["x"] for row in rows} == {0: 5, 1: 6}


@pytest.mark.parametrize("labels", [[0], [0, 1, 2]])
def test_a_batch_with_too_few_or_too_many_labels_is_refused(labels):
    with pytest.raises(SpecError, match="lengths"):
        encode([(PIXELS[:2], labels)])


def test_rejected_images_are_named_and_limited():
    photo_folder()
    Path("photos/train/cat/0.png").write_bytes(PNGS[0][:100])
    with pytest.raises(LatentryError, match=r"1 of 12 .*train/cat/0.png \(.*truncated"):
        encode()
    latents, counts = encode(max_rejected=0.1)
    assert (counts.images, counts.rejected, len(by_id(latents))) == (12, 1, 11)


def test_a_file_that_changes_after_indexing_is_noticed():
    photo_folder()
    store, index, table = indexed("photos")
    put("photos/train/cat/0.png", 99)
    with pytest.raises(LatentryError, match=r"train/cat/0\.png changed"):
        list(PixelSource(store, index.source, Recipe(size=8)).decode(table))


@pytest.mark.parametrize(
    ("path", "options", "expected"),
    [
        ("hdf5/test_catvnoncat.h5", {}, {"train": 50}),
        ("hdf5/usps.h5", {"shape": (16, 16)}, {"train": 7291, "test": 2007}),
        ("hdf5/usps.h5", {}, "--shape"),
        ("hdf5/caffe_nchw_solver_data.h5", {}, "--value-range"),
        ("hdf5/caffe_nchw_solver_data.h5", {"value_range": (-4, 4)}, {"train": 8}),
        ("hdf5/caffe_8channel_gzip.h5", {}, r"\(10, 8, 6, 5\)"),
        ("hdf5/ex_image2.h5", {}, {"train": 2}),
        ("hdf5/matlab73_mri_1.mat", {}, "--value-range"),
        ("hdf5/matlab73_mri_1.mat", {"value_range": (0, 4095)}, {"train": 1}),
        ("hdf5/annotations_only.h5", {}, "no array of images.*object_boxes"),
        ("junk/html_page_named.h5", {}, "HTML page"),
        ("junk/lfs_pointer.tfrecord", {}, "Git LFS"),
        ("archives/webdataset_sample.tgz", {}, {"train": 90}),
        ("tfrecord/pose_env_test_data.tfrecord", {}, {"train": 100}),
        ("tfds/mnist/3.0.1", {}, {"test": 10000}),
    ],
)
@pytest.mark.extended
def test_public_containers(real_data, path, options, expected):
    path = real_data / "formats" / path
    if isinstance(expected, str):
        with pytest.raises(SpecError, match=expected):
            indexed(path, **options)
        return
    _, index, _ = indexed(path, **options)
    assert index.splits == expected
    assert ("mnist-train.tfrecord" in "".join(index.warnings)) == ("mnist" in str(path))
    pixels = pixels_of(path, size=8, **options)
    assert pixels.std() > 0
    assert (pixels == 255).mean() < 0.5


def test_labels_in_a_group_of_their_own_and_names_in_one_file_only():
    Path("set").mkdir()
    for split in ("train", "test"):
        with h5py.File(f"set/{split}.h5", "w") as file:
            file[f"images/{split}"], file[f"labels/{split}"] = PIXELS[:3], [1, 0, 1]
            if split == "train":
                file["class_names"] = ["dog", "cat"]
    assert indexed("set")[1].labels == ("dog", "cat")
    assert placed("set")["test.h5/images/test/0"] == ("test", "cat")


def test_what_is_not_read_is_named():
    np.savez("a.npz", x_train=PIXELS, y_train=[0, 1], x_other=PIXELS)
    warnings = " ".join(indexed("a.npz")[1].warnings)
    assert "ignored y_train" in warnings
    assert "have no split and go to train: a.npz/x_other/0" in warnings
    with pytest.raises(SpecError, match="a row for each image"):
        encode((PIXELS, np.arange(4)))


def test_pillow_images_and_fields_that_only_some_have():
    turned = picture(0).rotate(90)
    turned.getexif()[0x0112] = 6
    rows = [{"image": turned}, {"image": picture(0).convert("CMYK"), "age": 3}, {"image": PNGS[0]}]
    latents = encode(rows)[0]
    first, *others = by_id(latents).values()
    np.testing.assert_allclose(others, [first] * 2, atol=1e-6)
    assert set(by_id(latents, "age").values()) == {None, 3}
