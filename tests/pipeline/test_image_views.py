"""Buckets, flips and crops, with encoders that need no PyTorch."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import latentry
from latentry import LatentryError, SpecError
from latentry.schemas.framing import BucketsSpec
from latentry.support.imports import import_keras
from models import blocks, cut, in_buckets, photos, vit_folder
from support import bucket, by_id, encode, flip_bit

EXPECTED = [(24, 40), (40, 24), (32, 32), (40, 24), (24, 40), (24, 40)]


@pytest.fixture(autouse=True)
def paths():
    return photos()


def assert_from_its_pixels(latents, paths):
    """Every view is the encoding of the pixels that its own columns describe."""
    for path in paths:
        row = latents["train"].get(path.name)
        assert tuple(row["original_size"]) == Image.open(path).size[::-1]
        views = zip(latents.lineage.views.names, row["latent"], row["crop_offset"], strict=True)
        for view, latent, offset in views:
            pixels = cut(path, row["bucket"], offset, flip=view == "flip")
            np.testing.assert_allclose(latent, blocks(pixels[None])[0], rtol=1e-5)
        np.testing.assert_allclose(row["latent"][0], blocks(cut(path, row["bucket"])[None])[0])


def test_the_buckets_are_those_of_sd_scripts():
    buckets = BucketsSpec(size=512)
    tall = [(1024, 256), (960, 256), (896, 256), (832, 256), (768, 320), (704, 320), (640, 384)]
    tall += [(576, 448)]
    assert set(buckets.sizes) == {(512, 512), *tall, *(size[::-1] for size in tall)}
    assert buckets.size_for(3000, 4000) == (448, 576)
    assert buckets.size_for(10, 9000) == (256, 1024)
    assert BucketsSpec(size=512, upscale=False).size_for(300, 400) == (256, 384)


def test_views_in_buckets_in_every_reader(paths, tfds):
    latents, counts = in_buckets(flip=True, crops=2)
    assert (counts.encoded, counts.encoded_views) == (6, 24)
    assert [tuple(by_id(latents, "bucket")[path.name]) for path in paths] == EXPECTED
    assert_from_its_pixels(latents, paths)
    rows, offsets = by_id(latents), by_id(latents, "crop_offset")
    assert len({tuple(offset) for each in offsets.values() for offset in each[2:]}) > 4
    for row in tfds.as_numpy(tfds.builder_from_directory(latents.path).as_dataset("train")):
        np.testing.assert_array_equal(row["latent"], rows[row["id"].decode()])
    for path, latent in zip(paths, latents.embed(paths, encoder=blocks), strict=True):
        np.testing.assert_array_equal(latent, rows[path.name])
    [hit] = latents.search(image=paths[1], k=1, encoder=blocks)
    assert (hit.id, hit.score) == ("1.png", pytest.approx(1))

    by_channel = np.concatenate([x.swapaxes(0, 1).reshape(3, -1) for x in rows.values()], 1)
    np.testing.assert_allclose(latents.stats["latent/value"].mean, by_channel.mean(1), rtol=1e-5)
    mean, std = (f(by_channel, 1)[:, None, None] for f in (np.mean, np.std))
    scaled = latents["train"].normalized().get("0.png")["latent"]
    np.testing.assert_allclose(scaled, (rows["0.png"] - mean) / std, atol=1e-4)
    use = latents.report.buckets
    assert (use.rows, use.upscaled) == ({"40x24": 2, "32x32": 1, "24x40": 3}, 1)


def test_adding_a_view_encodes_only_that_view(cli, paths):
    plain, _ = in_buckets()
    latents, counts = in_buckets(flip=True)
    assert (latents.version, counts.encoded_views) == ("2.0.0", 6)
    np.testing.assert_array_equal(by_id(latents)["0.png"][0], by_id(plain)["0.png"])
    cli("gc")  # so that the views must come from the releases
    latents, counts = in_buckets(flip=True, crops=1)
    assert counts.encoded_views == 6
    assert_from_its_pixels(latents, paths)
    assert (
        "Views changed from plain, flip to plain, flip, crop 1." in latents.release_notes["3.0.0"]
    )
    assert "images a second" not in cli("diff", "photos@1.0.0", "photos").out  # one encoder
    assert in_buckets(flip=False, crops=1)[1].encoded_views == 0
    assert in_buckets(crops=1, crop_seed=1)[1].encoded_views == 6


def test_retracted_and_damaged_views_are_not_reused(cli, paths):
    plain, _ = in_buckets(name="plain")
    [shard] = plain.path.glob("*.tfrecord-*")
    flip_bit(shard, 100)
    latents, counts = in_buckets(name="again", flip=True)
    assert counts.encoded_views == 12
    assert_from_its_pixels(latents, paths)
    cli("retract", "again@1.0.0", "--reason", "bad")
    assert in_buckets()[1].encoded == 6


def test_views_of_one_size_reuse_the_plain_set(paths, caplog):
    plain, _ = encode()
    latents, counts = encode(flip=True, crops=1)
    assert (counts.encoded_views, latents.schema.columns["latent"].shape) == (12, (3, 12))
    mirrored, _ = encode(name="mirrored", mirror=True)
    for id_, latent in by_id(latents).items():
        np.testing.assert_allclose(latent[:2], [by_id(plain)[id_], by_id(mirrored)[id_]], 1e-6)
    assert not latents.report.warnings
    squares = photos("squares", [(20, 20)] * 3)[0].parent
    assert "set resize above size" in encode(squares, name="b", crops=1)[0].report.warnings[0]


def test_without_upscaling_and_turned_by_exif():
    Image.new("RGB", (50, 5)).save("photos/thin.png")
    (exif := Image.Exif())[0x0112] = 6
    Image.open("photos/5.png").save("photos/turned.jpg", exif=exif)
    latents, _ = in_buckets(upscale=False, max_rejected=0.2, fast=True)
    assert tuple(by_id(latents, "bucket")["4.png"]) == (16, 24)
    assert tuple(by_id(latents, "original_size")["turned.jpg"]) == (203, 150)
    assert latents.report.buckets.upscaled == 0
    assert "5x50, under the buckets' step" in latents.report.rejected[0].reason
    options = {"upscale": False, "max_rejected": 0.2, "fast": True, "version": "1.0.0"}
    assert in_buckets(**options)[1].encoded == 0


def test_one_bad_value_in_one_view_blocks_its_row(paths):
    def poisoned(images):
        latents = blocks(images)
        latents[(images[:, 0, -1] == 255).all(1) & (images[:, 0, 0] == 0).all(1), 2, 1, 1] = np.nan
        return latents

    half = np.repeat(np.uint8([255, 0]), 16)  # only its flip is white on the right
    Image.fromarray(np.tile(half, (32, 1))).save("photos/half.png")
    with pytest.raises(LatentryError, match=r"finite: .* 1 image: half\.png"):
        in_buckets(encoder=poisoned, flip=True)


def test_a_keras_model_of_any_size(paths):
    keras = import_keras()
    keras.Sequential([keras.Input((None, None, 3)), keras.layers.AveragePooling2D(4)]).save(
        "a.keras"
    )
    latent = by_id(in_buckets(encoder="a.keras", channel_axis=None, normalize="none")[0])["1.png"]
    expected = blocks(cut(paths[1], (40, 24))[None])[0].transpose(1, 2, 0)
    np.testing.assert_allclose(latent, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 16}, "buckets set each image's size and crop, so remove size"),
        ({"bucket_step": 12}, "size 32 must be a multiple of step"),
        ({"buckets": None, "size": 16}, "bucket_step and upscale need buckets"),
        ({"encoder": "mae", "channel_axis": None}, "an MAE takes images of one size"),
        ({"buckets": 512, "bucket_step": 256, "upscale": False}, "Every image .* was rejected"),
        ({"crop_seed": 3}, "seed is for the crops"),
        ({"text_column": "title"}, "need a text_encoder"),
        ({"text_encoder": blocks}, "must be a Hugging Face model"),
        ({"buckets": None, "bucket_step": None, "crops": 1, "fit": "pad"}, "need fit: crop"),
        ({"channel_axis": -1}, "check channel_axis"),
        ({"encoder": lambda x: x.reshape(-1, 224, 224, 3)}, "Buckets need an encoder that takes"),
    ],
)
def test_what_is_refused(options, message):
    with pytest.raises(LatentryError, match=message):
        in_buckets(**options)


def test_a_column_of_the_source_is_never_replaced():
    Path("photos/metadata.csv").write_text("file_name,bucket\n0.png,s3\n")
    with pytest.raises(SpecError, match="has a column bucket, which this set makes itself"):
        in_buckets()


@pytest.mark.parametrize("where", ["disk", pytest.param("s3", marks=pytest.mark.extended)])
def test_weights_are_stored_once(request, monkeypatch, paths, where):
    monkeypatch.setattr("latentry.store.checkpoints.SHARED_BYTES", 2000)
    store = Path(".latentry")
    if where == "s3":
        request.getfixturevalue("s3")
        store = bucket()
    weights = (vit_folder() / "model.safetensors").read_bytes()
    encode(encoder="vit", name="small", store=str(store))
    shutil.copytree("vit", "copy")
    large, _ = encode(encoder="copy", name="large", size=32, store=str(store))
    if where == "s3":
        copies = {name for name, _ in store.walk() if name.endswith("model.safetensors")}
    else:
        copies = {file.stat().st_ino for file in store.rglob("model.safetensors")}
        assert {file.read_bytes() for file in store.rglob("model.safetensors")} == {weights}
    assert len(copies) == 1
    monkeypatch.setattr("latentry.encoders.model_cache._cache", {})
    again = latentry.load("large", store=str(store)).embed(paths[0])[0]
    np.testing.assert_allclose(again, by_id(large)["0.png"], atol=1e-5)
