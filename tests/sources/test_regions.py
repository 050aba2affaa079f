"""Boxes, tiles and frames: each row is what Pillow or PyAV cuts out, and lives as an image does."""

import json
import shutil
import zipfile
from collections import Counter
from itertools import accumulate, product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import latentry
from latentry import SpecError
from latentry.images import decode, video
from latentry.sources.regions import annotation_files
from models import across_then_down
from regions import FORMATS, noisy, read_video, write_boxes, write_video
from support import (
    SCALE,
    bucket,
    by_id,
    encode,
    first_by_default,
    indexed,
    pooled,
    warned,
    write_project,
    write_texts,
)

STRETCHED = {"encoder": lambda images: images, "size": 8, "fit": "stretch"}


def resized(image):
    return np.asarray(across_then_down(image, (8, 8), Image.BICUBIC))


def index_of(source, **options):
    return indexed(source, **options)[2]


def boxed(kind="coco", root="photos"):
    sizes = {f"{n}.png": noisy(f"{root}/images/{n}.png", (40, 30), n).size for n in range(3)}
    boxes = {name: [(2, 3, 10, 12, "cat"), (20, 5, 16, 20, "dog")] for name in sizes}
    return boxes, lambda: write_boxes(kind, root, boxes, sizes)


BOXES = st.lists(
    st.tuples(
        st.integers(-4, 18),
        st.integers(-4, 18),
        st.integers(5, 20),
        st.integers(5, 20),
        st.sampled_from(["cat", "dog", "no"]),
    ),
    min_size=1,
    max_size=3,
    unique_by=lambda box: tuple(max(x, 0) for x in box[:2]),
)
IMAGES = st.tuples(st.sampled_from(["png", "jpg", "tif", "webp"]), st.integers(1, 8), BOXES)


@settings(max_examples=2 * SCALE)
@given(st.lists(IMAGES, min_size=4, max_size=4), st.sampled_from([0, 0.25]))
def test_a_box_is_what_pillow_cuts_out_in_all_four_formats(tmp_path_factory, images, margin):
    folder, expected, boxes, sizes = tmp_path_factory.mktemp("boxes"), {}, {}, {}
    for number, (suffix, orientation, each) in enumerate(images):
        name = f"{number}.{suffix}"
        for kind in FORMATS:
            upright = noisy(folder / kind / "images" / name, (31, 24), number, orientation)
        boxes[name], sizes[name] = each, upright.size
        for x, y, width, height, label in each:
            corners = np.clip([x, y, x + width, y + height], 0, upright.size * 2)
            box = [*corners[:2], *corners[2:] - corners[:2]]
            wider = np.round(corners + margin * np.array([-box[2], -box[3], box[2], box[3]]))
            crop = upright.crop(tuple(np.clip(wider, 0, upright.size * 2)))
            expected[f"images/{name}#xywh={','.join(map(str, box))}"] = resized(crop), box, label
    made = []
    for kind in FORMATS:
        given = {"path": write_boxes(kind, folder / kind, boxes, sizes), "margin": margin}
        made += [encode(folder / kind, store=folder / "store", boxes=given, **STRETCHED)[0]]
    assert {latents.version for latents in made} == {"1.0.0"}
    names = made[0].schema.columns["label"].names
    found = {
        row["id"]: (row["latent"], list(row["box"]), names[row["label"]])
        for row in made[0]["train"]
    }
    np.testing.assert_equal(found, expected)


@settings(max_examples=3 * SCALE)
@given(
    st.integers(5, 40),
    st.integers(5, 40),
    st.integers(6, 16),
    st.integers(4, 20),
    st.integers(1, 8),
)
def test_a_tile_is_what_pillow_cuts_out(tmp_path_factory, width, height, size, stride, orientation):
    folder = tmp_path_factory.mktemp("tiles")
    upright = noisy(folder / "photos/a.png", (width, height), 0, orientation)
    options = {"store": folder / "store", "tiles": {"size": size, "stride": stride}}
    covered = np.zeros(upright.size[::-1], bool)
    for row in encode(folder / "photos", **options, **STRETCHED)[0]["train"]:
        x, y, w, h = row["box"]
        assert (w, h, row["file"]) == (min(size, upright.width), min(size, upright.height), "a.png")
        assert x % stride == 0 or x + w == upright.width
        np.testing.assert_array_equal(row["latent"], resized(upright.crop((x, y, x + w, y + h))))
        covered[y : y + h, x : x + w] = True
    assert covered.all() or stride > size


@pytest.mark.parametrize(
    "kind",
    first_by_default(
        *("mp4 libx264", "mov libx265", "mkv libx264", "ts libx264"),
        *("webm libvpx-vp9", "webm libvpx", "avi libx264", "mpg mpeg2video"),
    ),
)
@settings(max_examples=2 * SCALE)
@given(
    st.lists(st.sampled_from([40, 80, 400, 6000]), min_size=14, max_size=30),
    st.sampled_from([0.5, 3, "all"]),
    st.sampled_from([90, 0, 180, -90]),
)
def test_a_frame_is_what_pyav_decodes(tmp_path_factory, kind, gaps, rate, rotation):
    folder, (name, codec) = tmp_path_factory.mktemp("frames"), f"a.{kind}".split()
    times = list(accumulate([40] * len(gaps) if name.endswith(("avi", "mpg")) else gaps, initial=0))
    rotation = rotation if name.endswith(("mp4", "mov")) else 0
    write_video(folder / "clips" / name, times, codec, rotation, (96, 64))  # x265 crashes on less
    periods = [time if rate == "all" else time * rate // 1000 for time in times]
    frames = map(Image.fromarray, read_video(folder / "clips" / name))
    expected = {
        f"{name}#t={time / 1000:.3f}": (resized(frame.rotate(rotation, expand=True)), time / 1000)
        for n, (time, frame) in enumerate(zip(times, frames, strict=True))
        if periods.index(periods[n]) == n
    }
    latents, _ = encode(folder / "clips", store=folder / "store", frames=rate, **STRETCHED)
    np.testing.assert_equal(
        {row["id"]: (row["latent"], row["time"]) for row in latents["train"]}, expected
    )


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_from_a_tool_that_ignores_orientation(orientation):
    noisy("photos/images/a.png", (30, 20), 0, orientation)
    noisy("photos/images/b.png", (30, 20), 1, 6)  # whose sides show it
    sizes = dict.fromkeys(["a.png", "b.png"], (30, 20))
    path = write_boxes("coco", "photos", dict.fromkeys(sizes, ((3, 2, 9, 5, "cat"),)), sizes)
    [box] = (
        row["metadata/box"]
        for row in index_of("photos", boxes=path).to_pylist()
        if row["file"].endswith(b"a.png")
    )
    assert "turned" in warned("photos", boxes=path)
    stored = Image.open("photos/images/a.png")
    found = ImageOps.exif_transpose(stored).crop((*box[:2], box[0] + box[2], box[1] + box[3]))
    np.testing.assert_array_equal(found, ImageOps.exif_transpose(stored.crop((3, 2, 12, 7))))


def test_an_edit_to_a_box_encodes_at_most_that_box():
    boxes, write = boxed()
    options = {"boxes": write(), "splits": {"train": 2, "val": 1}}
    first, counts = encode(**options)
    assert counts.encoded == 6
    splits = {row["file"]: name for name in first for row in first[name]}
    assert sorted(map(len, first.values())) == [2, 4]
    with pytest.raises(latentry.DataError, match="regions"):
        first.in_order()
    assert [len(bag["id"]) for bag in first["train"].groups()] == [2, 2]
    boxes["0.png"] += [(1, 1, n, n, "cat") for n in range(4, 9)]
    for name, edited, encoded, changes in [
        ("0.png", boxes["0.png"], 5, "5 added"),
        ("1.png", [(3, 3, 10, 12, "cat"), (21, 5, 16, 20, "dog")], 2, "2 added, 2 removed"),
        ("2.png", [(2, 3, 10, 12, "dog"), (20, 5, 16, 20, "dog")], 0, "1 relabelled"),
        ("0.png", boxes["0.png"][1:], 0, "1 removed"),
    ]:
        boxes[name] = edited
        write()
        latents, counts = encode(**options)
        assert counts.encoded == encoded
        assert (
            ", ".join(x for x in str(latents.report.changes).split(", ") if x[0] != "0") == changes
        )
        assert {row["file"]: name for name in latents for row in latents[name]} == splits


def test_a_file_keeps_its_split_when_it_is_cut_in_another_way():
    for n in range(6):
        noisy(f"photos/{'ab'[n % 2]}/{n}.png", (16 + 8 * n, 16), n)
    first, _ = encode(tiles=16, splits={"train": 1, "val": 1})
    Path("photos/a").rename("photos/cat")
    Path("dropped.txt").write_text("b/5.png")
    second = latentry.update("photos", encoder=pooled, tiles=7, exclude_ids="dropped.txt")
    before, after = (
        {Path(row["file"]).name: (n, row["label"]) for n in each for row in each[n]}
        for each in (first, second)
    )
    assert after == {file: split for file, split in before.items() if file != "5.png"}
    Path("photos/cat/2.png").unlink()
    with pytest.raises(latentry.LatentryError, match=r"gone: cat/2\.png"):
        latentry.update("photos", encoder=pooled, tiles=9)


def test_what_is_left_out_is_counted_and_named(cli):
    boxes, write = boxed()
    boxes["0.png"] += [
        (50, 5, 9, 9, "cat"),
        (5, 5, 0, 9, "cat"),
        (2, 3, 10, 12, "cat"),
        (2, 3, 10, 12, "dog"),
    ]
    boxes["1.png"] = []
    document = json.loads((file := Path(write())).read_text())
    document["annotations"][1]["iscrowd"] = 1
    document["images"].append({"id": 9, "file_name": "absent.png"})
    document["annotations"].append(document["annotations"][0] | {"image_id": 9})
    file.write_text(json.dumps(document))
    noisy("photos/images/2.png", (20, 15))
    assert "--boxes" in cli("scan", "photos").out
    found = cli("scan", "photos", "--boxes", "photos", "--json").json
    assert {
        each["examples"][0].removeprefix("images/"): each["count"] for each in found["ignored"]
    } == {
        "absent.png in annotations/instances.json": 1,
        "1.png": 1,
        "0.png#xywh=20,5,16,20": 1,
        "0.png#xywh=2,3,10,12": 1,
        "0.png#xywh=5,5,0,9": 2,
    }
    assert "it is 20x15, but its boxes are for 40x30" in found["warnings"][0]
    assert [row["id"].partition("#")[2] for row in found["examples"]] == [
        "xywh=2,3,10,12",
        "xywh=2,3,10,12&n=2",
        "",
    ]


@pytest.mark.parametrize("wrong", ["0.png", "1.png"])
def test_boxes_for_another_size_reject_their_file_but_not_its_copy(wrong):
    boxes, _ = boxed()
    shutil.copy("photos/images/0.png", "photos/images/1.png")
    sizes = dict.fromkeys(boxes, (40, 30)) | {wrong: (80, 60)}
    write_boxes("coco", "photos", boxes, sizes)
    latents, _ = encode("photos", boxes="photos", max_rejected=0.5, **STRETCHED)
    assert [note.id for note in latents.report.rejected] == [f"images/{wrong}"]
    assert latents.splits == {"train": 4}


@pytest.mark.parametrize("kind", FORMATS)
def test_scan_offers_boxes_and_the_sources_folder_will_do(cli, kind):
    boxed(kind)[1]()
    assert "--boxes" in cli("scan", "photos").out
    found = cli("scan", "photos", "--boxes", "photos", "--json").json
    assert (found["images"], found["ignored"], list(found["columns"])) == (6, [], ["file", "box"])


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_splits_that_number_their_images_alike_keep_their_own_boxes(kind):
    for split, label in {"train": "cat", "val": "dog"}.items():
        noisy(f"photos/{split}/images/1.png", (20, 20), len(split))
        boxes = {
            "1.png": [(0, 0, len(split), 9, label)],
            "2.png": [(0, 0, 9, 9, "cat"), (0, 0, 9, 9, "dog")],
        }
        path = Path(write_boxes(kind, f"photos/{split}", boxes, dict.fromkeys(boxes, (20, 20))))
        path.replace(f"photos/instances_{split}.json" if kind == "coco" else "photos/data.yaml")
    found = index_of("photos", boxes="photos").select(["id", "split", "label"]).to_pylist()
    assert sorted(tuple(row.values()) for row in found) == [
        ("train/images/1.png#xywh=0,0,5,9", "train", "cat"),
        ("val/images/1.png#xywh=0,0,3,9", "val", "dog"),
    ]
    assert index_of("photos/val/images", boxes="photos")["label"].to_pylist() == ["dog"]


def test_polygons_and_a_tables_other_columns():
    noisy("photos/a.png", (20, 10))
    write_texts("photos", {"a.txt": "3 0.1 0.2 0.5 0.1 0.3 0.9\r\n"})
    [row] = index_of("photos", boxes="photos").to_pylist()
    assert (row["id"], row["label"]) == ("a.png#xywh=2,1,8,8", "3")
    Path("photos/a.txt").unlink()
    write_texts(".", {"t.csv": "image;X;Y;Width;Height;kind;track\na.png;1,4;2;3;4;cat;7\n"})
    [row] = index_of("photos", boxes="t.csv", label_column="kind", group="track").to_pylist()
    assert (row["id"], row["label"], row["metadata/track"]) == ("a.png#xywh=1,2,3,4", "cat", 7)


@pytest.mark.parametrize(
    "columns", ["width,height,x,y,w,h", "w,h,x,y,width,height", "width,height,xmin,ymin,xmax,ymax"]
)
def test_a_table_in_each_split_that_also_has_the_images_size(columns):
    ends = "5,8" if "xmax" in columns else "3,4"
    for split in ("train", "valid"):
        noisy(f"photos/{split}/a.png", (20, 10))
        text = f"filename,class,{columns}\na.png,{split}er,20,10,2,4,{ends}"
        write_texts(f"photos/{split}", {"_annotations.csv": text})
    found = index_of("photos", boxes="photos").select(["id", "label"]).to_pylist()
    assert sorted(tuple(row.values()) for row in found) == [
        (f"{split}/a.png#xywh=2,4,3,4", f"{split}er") for split in ("train", "valid")
    ]


@pytest.mark.parametrize("config", ["configs/photos.yaml", "sets/photos.yaml"])
def test_a_data_yaml_outside_the_source(config):
    path = Path(boxed("yolo", "sets/photos")[1]())
    write_texts(".", {config: path.read_text(), "sets/other/labels/0.txt": "not these"})
    path.unlink()
    assert set(index_of("sets/photos", boxes=config)["label"].to_pylist()) == {"cat", "dog"}


COCO = '{"images": [{"id": 1, "file_name": "a.png"}], "annotations": [%s]}'


@pytest.mark.parametrize(
    ("name", "text", "entry"),
    [
        ("b.json", COCO % '{"image_id": 1, "bbox": [1, 2, 3]}', r"annotations\[0\].*4 numbers"),
        ("b.json", COCO % '{"image_id": 2, "bbox": [1, 2, 3, 4]}', r"annotations\[0\].*no image"),
        ("b.json", COCO % '{"image_id": 1, "bbox": [1, 2, NaN, 4]}', r"annotations\[0\].*finite"),
        ("b.json", COCO[:30], "malformed.*column"),
        ("a.txt", "0 .5 .5 .2 .2\n0 10 10 4 4", "line 2.*shares"),
        ("a.txt", "cat .5 .5 .2 .2", "line 1"),
        ("a.xml", "<annotation><object><name>a</name></object></annotation>", "object 1"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "entities"),
        ("b.csv", "file,x,y,width,height\na.png,1,2,3,4\na.png,1,2,,4", "row 2"),
        ("b.csv", "file,x,y,radius\na.png,1,2,3", "no columns"),
        ("b.csv", "file,x,y,width,height" + "\na.png,5,5,20,10" * 10, "beyond"),
        ("b.csv", "file,x,y,width,height\na.png,0.1,0.2,0.3,0.4", "pixels"),
    ],
)
def test_a_malformed_annotation_names_its_file_and_entry(name, text, entry):
    noisy("photos/a.png", (20, 10))
    write_texts("photos", {name: text})
    with pytest.raises(SpecError, match=f"{name}.*{entry}"):
        index_of("photos", boxes=f"photos/{name}")


@pytest.mark.usefixtures("decoding_here")
def test_the_limits_need_no_reading(monkeypatch):
    Path("photos").mkdir()
    Image.new("1", (2000, 2000)).save("photos/a.png")
    monkeypatch.setattr(decode, "load", None)
    with pytest.raises(SpecError, match=r"a\.png would give 4,000,000 tiles"):
        index_of("photos", tiles=1, skip_blank=True)
    with Path("boxes.json").open("wb") as file:
        file.truncate(annotation_files.MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(SpecError, match=r"boxes\.json.*limit"):
        index_of("photos", boxes="boxes.json")
    with pytest.raises(ValueError, match="only one"):
        index_of("photos", tiles=8, frames=1)
    with pytest.raises(ValueError, match="all"):  # which may mean every frame, or one a second
        index_of("photos", frames=True)


@pytest.mark.extended
def test_a_file_is_decoded_once_for_all_its_tiles(monkeypatch):
    noisy("photos/a.png", (80, 80))
    loads, load = Counter(), decode.load
    monkeypatch.setattr(
        decode, "load", lambda image, *rest: loads.update([image.size]) or load(image, *rest)
    )
    monkeypatch.setattr(
        "latentry.pipeline.preprocessed_tensors.pixel_cache._MAX_IMAGES_PER_PACK", 3
    )
    monkeypatch.setattr("latentry.pipeline.latent_tfrecords.encode._IMAGES_PER_TASK", 3)
    for keep_tensors in (True, False):
        loads.clear()
        assert encode(tiles=8, keep_tensors=keep_tensors, store=str(keep_tensors))[1].encoded == 100
        assert loads[80, 80] <= 3  # and for the spot check, and for the report's pictures


def test_blank_tiles_and_the_images_of_an_archive():
    image = noisy("a.png", (16, 8))
    image.paste((250, 250, 250), (0, 0, 8, 8))
    image.save("a.png")
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.write("a.png")
    for source in ("a.png", "photos.zip"):
        assert index_of(source, tiles={"size": 8, "skip_blank": True})["id"].to_pylist() == [
            "a.png#xywh=8,0,8,8"
        ]
    latents, _ = encode("photos.zip", tiles=8, **STRETCHED)
    np.testing.assert_array_equal(by_id(latents)["a.png#xywh=8,0,8,8"], np.asarray(image)[:, 8:])


@pytest.mark.extended
def test_regions_of_one_file_are_no_duplicates_but_a_copied_file_is():
    for n, split in product(range(2), ("train", "val")):
        write_video(
            f"photos/{split}/{n}.mp4", range(0, 240, 40), size=(256, 256), seed=n + len(split)
        )
    assert encode(frames="all")[0].report.flagged("near_duplicates", "split_leaks") == []
    shutil.copy("photos/train/0.mp4", "photos/val/copy.mp4")
    assert len(encode(frames="all")[0].report.flagged("split_leaks")) == 6


def test_a_copy_of_a_pan_leaves_every_frame_of_one_file():
    for name, codec in {"a.mp4": "libx264", "b.webm": "libvpx"}.items():
        write_video(f"photos/{name}", range(0, 400, 40), codec, size=(256, 256))
    flagged = encode(frames="all")[0].report.flagged("near_duplicates")
    assert len({id_.partition("#")[0] for id_ in flagged}) == 1


@pytest.mark.extended
def test_any_frame_of_an_open_gop_can_be_read_alone():
    write_video("a.mp4", range(0, 6000, 40), x264="open-gop=1:b-adapt=0:bframes=3:scenecut=0")
    with Path("a.mp4").open("rb") as file:
        for stamp, expected in zip(
            video.read_timeline(file).stamps, read_video("a.mp4"), strict=True
        ):
            with video.FrameReader(file, can_seek=True) as reader:
                np.testing.assert_array_equal(video.frame_pixels(reader.read(stamp)), expected)


@pytest.mark.parametrize("kind", first_by_default("webm libvpx", "webm libvpx-vp9", "avi mpeg4"))
def test_a_hole_that_ffmpeg_skips_is_damage(kind):
    name, codec = f"a.{kind}".split()
    write_video(path := Path("photos", name), range(0, 4000, 40), codec)
    data, middle = path.read_bytes(), path.stat().st_size * 3 // 5
    path.write_bytes(data[:middle] + bytes(600) + data[middle + 600 :])
    assert "damaged" in str(index_of("photos", frames="all")["problem"][0])


@pytest.mark.extended
def test_a_damaged_video_is_rejected_by_name(cli):
    times = range(0, 4000, 40)
    for name in ("good.mp4", "no_index.mp4", "cut.mp4", "cut.mkv", "cut.avi", "hole.mp4"):
        write_video(
            path := Path("photos", name),
            times,
            **({"movflags": "faststart"} if name == "cut.mp4" else {}),
        )
        data, middle = path.read_bytes(), path.stat().st_size * 2 // 3
        if name != "good.mp4":
            path.write_bytes(
                data[:1500] + bytes(600) + data[2100:] if name == "hole.mp4" else data[:middle]
            )
    Path("photos/list.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    assert "--frames" in cli("scan", "photos", code=2).err
    with pytest.raises(latentry.LatentryError, match="5 of 7 files"):
        encode(frames="all", max_rejected=0.5)
    latents, _ = encode(frames="all", max_rejected=1)
    rejected = [note.id for note in latents.report.rejected]
    assert [id_ for id_ in rejected if "#" not in id_] == [
        "cut.avi",
        "cut.mkv",
        "cut.mp4",
        "list.mp4",
        "no_index.mp4",
    ]
    assert {id_.partition("#")[0] for id_ in rejected if "#" in id_} == {"hole.mp4"}
    rows = by_id(latents)
    for id_ in (id_ for id_ in rows if id_.startswith("hole")):
        np.testing.assert_array_equal(rows[id_], rows[id_.replace("hole", "good")])


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["boxes", "frames"])
def test_on_s3_and_workers_with_appended_shards_and_stock_tfds(s3, tfds, kind):
    if kind == "boxes":
        boxed("yolo")[1]()
    else:
        write_video("photos/a.mp4", range(0, 30_000, 200))
    source = bucket() / "photos"
    for path in filter(Path.is_file, Path("photos").rglob("*")):
        (source / str(path.relative_to("photos"))).write(path.read_bytes())
    here, there = ({kind: root if kind == "boxes" else 0.5} for root in ("photos", source.url))
    local, _ = encode(**here)
    remote, _ = encode(
        source.url, "py:support:pooled", store="other", workers=2, shards="append", **there
    )
    np.testing.assert_equal(by_id(remote), by_id(local))
    row = next(iter(tfds.as_numpy(tfds.builder_from_directory(remote.path).as_dataset("train"))))
    assert row["id"].startswith(row["file"] + b"#")
    assert remote.search(id=row["id"].decode(), k=1)[0].id in by_id(local)


@pytest.mark.extended
def test_an_edit_to_the_annotations_makes_the_release_unsynced():
    import dagster as dg

    from three_sets import Daemon, key, launch, unsynced

    boxes, write = boxed("voc")
    shutil.move(write(), "elsewhere")
    encoder = {"kind": "py", "function": "support:pooled", "preprocess": {"size": 8}}
    write_project(
        encoder, images={"path": "photos/images", "boxes": {"path": "elsewhere", "margin": 0.1}}
    )
    with dg.instance_for_test() as instance:
        daemon = Daemon(instance)
        source = daemon.definitions.resolve_asset_graph().get(key("pics/image_source"))
        assert source.metadata["boxes"].endswith("elsewhere")
        assert launch(instance, "photos/release").success
        daemon.settle()
        assert "photos/release" not in unsynced(instance)
        boxes["1.png"].pop()
        Path(write(), "1.xml").replace("elsewhere/1.xml")
        daemon.settle()
        assert "photos/release" in unsynced(instance)


@pytest.mark.slow
def test_wrong_labels_among_the_boxes_of_collages(real_data):
    random, files = np.random.default_rng(0), sorted(real_data.glob("imagenette/train/*/*"))
    classes, boxes, wrong = sorted({file.parent.name for file in files}), {}, set()
    Path("photos/images").mkdir(parents=True)
    for number, chosen in enumerate(random.choice(files, (75, 4), replace=False)):
        collage, name = Image.new("RGB", (480, 480), "grey"), f"{number}.jpg"
        for place, file in enumerate(chosen):
            side, label = int(random.integers(120, 225)), file.parent.name
            box = place % 2 * 240 + 8, place // 2 * 240 + 8, side, side
            collage.paste(Image.open(file).resize(box[2:]), box[:2])
            if (4 * number + place) % 20 == 0:
                label = str(random.choice([each for each in classes if each != label]))
                wrong.add(f"images/{name}#xywh={','.join(map(str, box))}")
            boxes.setdefault(name, []).append((*box, label))
        collage.save(f"photos/images/{name}", quality=90)
    path = write_boxes("coco", "photos", boxes, dict.fromkeys(boxes, (480, 480)))
    for name, repo in {"a": "timm/resnet18.a1_in1k", "b": "facebook/dinov2-small"}.items():
        report = latentry.encode("photos", name=name, encoder=f"hf:{repo}", boxes=path).report
        ranked = [flag.ids[0] for flag in report.lists["label_conflicts"]]
        print(repo, found := len(wrong.intersection(ranked[:25])), "of", len(wrong))
        assert found >= 13


def test_a_video_whose_tags_are_not_utf_8_is_read():
    write_video(path := Path("photos/a.mp4"), range(0, 400, 40))
    data = path.read_bytes()
    assert b"VideoHandler" in data
    path.write_bytes(data.replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert index_of("photos", frames="all")["problem"].to_pylist() == [None] * 10
