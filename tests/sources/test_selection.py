"""Choosing images: globs, lists, `include`, `exclude`, `exclude_ids`, `where` and `limit`."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import latentry
from latentry import DamagedError, DataError, SpecError
from latentry.images.pictures import image_bytes
from latentry.schemas.project import ImagesSpec
from latentry.sources.in_memory import store_in_memory_source
from latentry.store.layout import Store
from latentry.support.globs import expand_braces
from support import (
    encode,
    indexed,
    numpy_project,
    photo_folder,
    picture,
    pixels_of,
    placed,
    pooled,
    put,
    warned,
    write_tree,
)


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("d/*/*/*.png", "{train,val}/{cat,dog}/a.png"),
        ("d/**/*.jpg", "{train,val}/{cat,dog}/b.jpg"),
        ("d/{train,val}/c?t/[a].*", "{train,val}/cat/a.png"),
        ("d/{train,val}/dog", "{train,val}/dog/{a.png,b.jpg}"),
        ("d/v*", "val/{cat,dog}/{a.png,b.jpg}"),
        ("d/{train/{cat,dog},val/cat}/a.png", "{train/cat,train/dog,val/cat}/a.png"),
        ("d/{train/{cat,dog},val/cat}/*.png", "{train/cat,train/dog,val/cat}/a.png"),
    ],
)
def test_globs_at_any_depth(glob, expected):
    write_tree("d", "{train,val}/{cat,dog}/{a.png,b.jpg}")
    assert placed(glob) == {id_: tuple(id_.split("/")[:2]) for id_ in expand_braces(expected)}


def test_a_range_of_shards_in_a_folder_with_brackets():
    write_tree("d [1]", "{000..011}.tar/k.png")
    assert list(placed("d [1]/{000..009}.tar")) == [f"00{n}.tar/k.png" for n in range(10)]
    Path("d [1]/004.tar").unlink()
    with pytest.raises(SpecError, match=r"does not have 004\.tar"):
        indexed("d [1]/{000..009}.tar")
    with pytest.raises(SpecError, match=r"No file matches .*\*\.zip"):
        indexed("d [1]/*.zip")


def test_a_missing_shard_is_named_unless_it_is_not_asked_for():
    Path("d").mkdir()
    for name in ("00000-of-00003-1359597a", "00002-of-00003-0b2d3f11"):
        pq.write_table(
            pa.table({"image": [image_bytes(picture(0), "png")]}), f"d/train-{name}.parquet"
        )
    for source in ("d", "d/train-*.parquet", "**/*.parquet"):
        with pytest.raises(DamagedError, match=r"lacks the shard train-00001-of-00003-\*\.parquet"):
            indexed(source)
    assert len(placed("d/train-00000-*")) == len(placed("d", include="train-00002-*")) == 1
    assert len(placed("d", exclude="*-00001-*")) == 2


@pytest.mark.parametrize("form", [None, "zip"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": ["**/*.jpg"]}, "{train,val}/{cat,dog}/b.jpg"),
        ({"include": "*.jpg", "exclude": "cat"}, "{train,val}/dog/b.jpg"),
        (
            {"exclude": ["**/dog/**", "val/*/b.*"]},
            "{train/cat/b.jpg,train/cat/a.png,val/cat/a.png}",
        ),
        ({"exclude": "{train,val/{cat,dog/a.*}}"}, "val/dog/b.jpg"),
        ({"where": {"split": "val", "label": ["dog"]}}, "val/dog/{a.png,b.jpg}"),
        ({"exclude_ids": "ids.txt", "include": "val/"}, "val/{cat/b.jpg,dog/a.png}"),
    ],
)
def test_selection_keeps_ids_splits_and_classes(form, options, expected):
    write_tree("d", "{train,val}/{cat,dog}/{a.png,b.jpg}")
    Path("ids.txt").write_bytes("val/cat/a.png\r\n\r\nval/dog/b.jpg \r\n".encode("utf-16"))
    source = shutil.make_archive("d", form, "d") if form else "d"
    assert placed(source, **options) == {
        i: tuple(i.split("/")[:2]) for i in expand_braces(expected)
    }
    assert not warned(source, **options)


def test_include_names_shards_or_their_members():
    write_tree("d", "{train,val}-0.tar/{a.png,b.jpg}")
    Path("d/broken.tar").write_bytes(b"not read")
    assert list(placed("d", include="val-*")) == ["val-0.tar/a.png", "val-0.tar/b.jpg"]
    assert list(placed("d", include="*.jpg", exclude="broken.*")) == [
        "train-0.tar/b.jpg",
        "val-0.tar/b.jpg",
    ]


def test_where_compares_by_the_columns_type():
    write_tree("d", "{a,b,c}.png")
    Path("d/metadata.csv").write_text(
        "file,year,ok\na.png,2020,true\nb.png,2021,true\nc.png,2021,false\n"
    )
    assert list(placed("d", where={"year": [2021], "ok": True})) == ["b.png"]
    assert list(placed("d", where={"year": "2020"})) == ["a.png"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": "*.jpg"}, r"No image is left after include.*cat/a\.png"),
        ({"where": {"lable": "cat"}}, "unknown column 'lable'. Did you mean label"),
        ({"where": {"label": "cats"}}, "no image has the label cats. Did you mean cat"),
        ({"exclude_ids": "gone.txt"}, "gone.txt does not exist"),
    ],
)
def test_a_selection_of_nothing_is_an_error(options, message):
    write_tree("d", "{cat,dog}/a.png")
    with pytest.raises(SpecError, match=message):
        indexed("d", **options)


def test_what_matches_nothing_is_named():
    write_tree("d", "{cat,dog}/a.png")
    Path("ids.txt").write_text("a.png\n")
    warnings = warned("d", exclude="maks", exclude_ids="ids.txt", where={"label": ["cat", "cow"]})
    for text in ("nothing matches maks", "no image has the id a.png", "no image has the label cow"):
        assert text in warnings


def test_a_sample_is_stable_and_keeps_the_label_numbers():
    write_tree("d", "{train,val}/{0..9}/{a,b,c}.png")
    small, large = placed("d", limit=3), placed("d", limit=20)
    assert (len(small), len(large)) == (3, 20)
    assert small.items() <= large.items() <= placed("d").items()
    assert indexed("d", limit=3)[1].labels == indexed("d")[1].labels


def test_a_trial_is_reused_and_recorded(cli, capfd):
    photo_folder()
    trial, counts = encode(limit=5, exclude=["**/0.png"])
    assert (counts.encoded, trial.lineage.images.left_out) == (5, {"exclude": 1, "limit": 6})
    assert trial.lineage.images.source.items() >= {"limit": 5, "exclude": ["**/0.png"]}.items()
    assert trial.lineage.images.patterns == ("{split}/{label}/*",)
    assert "exclude 1, limit 6" in cli("show", "photos").out
    encode(accept=True)
    summary = capfd.readouterr().err
    assert "7 encoded, 5 reused" in summary
    assert "classes      2: cat, dog" in summary
    assert "pattern      '{split}/{label}/*'" in summary


def test_a_project_files_selection_is_relative_to_it(monkeypatch, cli):
    ids = photo_folder()
    Path("dropped.txt").write_text("\n".join(ids[:4]))
    numpy_project(images={"path": "photos", "exclude_ids": "dropped.txt"})
    monkeypatch.chdir("photos")
    assert cli("scan", "pics", "--project", "../latentry.yaml", "--json").json["images"] == 8


def expected_latents(count):
    return pooled(np.stack([picture(seed) for seed in range(count)]).astype("float32"))


def test_a_list_of_paths_is_read_in_place_and_in_order():
    paths = [Path("photos", id_) for id_ in photo_folder()]
    latents, _ = encode(reversed(paths))
    assert latents.splits == {"train": 8, "val": 4}
    np.testing.assert_allclose(latents.in_order()["latent"], expected_latents(12)[::-1], 1e-5)
    assert list(latents.in_order("val")["id"]) == [
        "val/dog/11.png",
        "val/cat/8.png",
        "val/dog/5.png",
        "val/cat/2.png",
    ]
    assert sum(file.stat().st_size for file in Path(".latentry/inputs").glob("*/*")) < 300
    with pytest.raises(SpecError, match=r"does not have gone\.png"):
        encode([*paths, "photos/gone.png"])
    Path("photos/notes.txt").write_text("")
    with pytest.raises(DataError, match="do not line up"):
        encode(["photos/notes.txt", *paths], name="gap")[0].in_order()


def test_images_in_memory_come_back_in_order():
    images = [picture(seed) for seed in range(12)]
    latents, _ = encode(images, splits={"train": 1, "val": 1})
    np.testing.assert_allclose(latents.in_order()["latent"], expected_latents(12), 1e-5)
    with pytest.raises(DataError, match=r"no row for images\.parquet/image/0"):
        encode([b"junk", *images], name="junk", max_rejected=0.5)[0].in_order()


def stored(source, **options):
    """The index of a source in memory, without encoding it."""
    keys = store_in_memory_source(Store.at(".latentry"), source, ImagesSpec(path="", **options))
    return keys | options


def test_a_dict_of_splits(tfds):
    pngs = [image_bytes(picture(seed), "png") for seed in range(3)]
    splits = {
        "train": {"image": pngs, "label": [0, 1, 0]},
        "test_ood": {"image": pngs[:1], "label": [1]},
    }
    datasets = tfds.builder_from_directory(latentry.save(splits=splits, name="a").path).as_dataset()
    images = [picture(seed) for seed in range(3)]
    pairs = {"train": (np.stack(images), [0, 1, 0]), "test_ood": [(images[0], 1)]}
    for source in (datasets, pairs):
        found = sorted(placed(**stored(source)).values())
        assert found == [("test_ood", "1"), ("train", "0"), ("train", "0"), ("train", "1")]
    with pytest.raises(SpecError, match="neither splits nor 'image'"):
        stored({"photos": [picture(0), picture(1, 8)]})


def test_paths_and_pillow_images_with_labels():
    put("a.png", 0)
    palette = picture(0).quantize()
    for source, image in (
        ((["a.png"], ["cat"]), picture(0)),
        (([palette], ["cat"]), palette),
        ([("a.png", "cat")], picture(0)),
    ):
        assert list(placed(**stored(source)).values()) == [("train", "cat")]
        assert (pixels_of(**stored(source))[0] == np.asarray(image.convert("RGB"))).all()


def test_pixel_options_apply_once_to_images_in_memory():
    upright = np.asarray(picture(0))
    swapped = upright[..., ::-1].copy()
    source = [swapped, Image.fromarray(swapped), image_bytes(Image.fromarray(swapped), "png")]
    assert (pixels_of(**stored(source, channel_order="bgr")) == upright).all()


@pytest.mark.parametrize("as_paths", [False, True])
def test_in_order_refuses_a_selection_of_the_given_images(as_paths):
    paths = [Path("photos", id_) for id_ in photo_folder(count=6)]
    latents, _ = encode(paths if as_paths else [picture(n) for n in range(6)], limit=4)
    with pytest.raises(latentry.DataError, match="left out by limit"):
        latents.in_order()


@pytest.mark.parametrize("key", ["include", "exclude", "exclude_ids"])
def test_an_absolute_path_is_refused_and_not_ignored(key):
    write_tree("whole", "a/{0,1}.png")
    Path("ids.txt").write_text(path := str(Path("whole/a/0.png").absolute()))
    with pytest.raises(SpecError, match=key):
        indexed(Path("whole").absolute(), **{key: "ids.txt" if key == "exclude_ids" else path})


@pytest.mark.parametrize("as_columns", [False, True])
def test_images_in_memory_keep_their_own_ids(as_columns):
    ids, images = ["z/right", "left", "train/7"], [np.asarray(picture(n)) for n in range(3)]
    rows = [{"image": image, "id": id_} for image, id_ in zip(images, ids, strict=True)]
    latents, _ = encode({"image": np.stack(images), "id": ids} if as_columns else rows)
    assert latents.in_order()["id"].tolist() == ids
    assert (latents.splits, "label" in latents.schema.columns) == ({"train": 3}, False)
    with pytest.raises(SpecError, match="id left"):
        encode(rows + rows[1:2], name="twice")


@pytest.mark.parametrize("name", ["y", "target"])
def test_only_the_field_label_is_the_label(name):
    rows = [{"image": picture(n), "x": 0, name: n} for n in range(2)]
    assert set(encode(rows)[0].schema.columns) == {"id", "latent", "x", name}
    assert "label" in encode(rows, label_column=name, name="told")[0].schema.columns
