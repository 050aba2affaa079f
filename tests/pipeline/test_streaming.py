"""Each image is decoded once, as it is encoded, and each latent is stored once."""

import json
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
import yaml
from PIL import Image

import latentry
from latentry.api.run import run_set
from latentry.assets import build_definitions
from latentry.pipeline.latent_tfrecords import encode as encoding
from latentry.pipeline.latent_tfrecords import tasks
from latentry.pipeline.preprocessed_tensors import pixel_cache
from latentry.pipeline.run import followed_by
from latentry.project.loading import load_project
from latentry.schemas import PreprocessedTensors
from latentry.store.layout import Store
from latentry.store.outputs import find_output
from support import (
    TINY_MAE,
    assert_same,
    encode,
    numpy_project,
    photo_folder,
    picture,
    put,
    wait_for,
)

LARGE = 112


@pytest.fixture
def decoded(monkeypatch):
    """Counts how often each file is decoded, apart from the rows that `reproducible` checks."""
    counts, decode_each = Counter(), pixel_cache.decode_each
    for_encoder = pixel_cache.decode, pixel_cache.views_with_previews

    def counting(function, jobs):
        counts.update(job[0] for job in jobs if function in for_encoder)
        return decode_each(function, jobs)

    monkeypatch.setattr(pixel_cache, "decode_each", counting)
    return counts


def cached(pattern):
    return list(Path(".latentry/cache").glob(pattern))


def tensors():
    key = ["photos_images", "photos_encoder", "preprocessed_tensors"]
    return find_output(Store.at(".latentry"), key, PreprocessedTensors)


@pytest.mark.parametrize("size", [16, LARGE])
@pytest.mark.extended
def test_only_images_without_latents_are_decoded_even_after_gc(cli, decoded, size):
    photo_folder()
    picture(40).save("photos/train/cat/two.gif", save_all=True, append_images=[picture(41)])
    encode(size=size)
    assert list(decoded.values()) == [1] * 13
    assert (tensors().kept, bool(cached("pixels/*/*.h5"))) == (size < LARGE,) * 2
    assert tensors().recipe.size == (size, size)

    put("photos/val/cat/new.png", 50)
    encode(size=size)
    assert list(decoded.values()) == [1] * 14
    cli("gc")
    assert encode(size=size)[0].version == "1.1.0"
    assert decoded.total() == 14
    put("photos/val/cat/newer.png", 51)
    assert "only the first of its frames" in " ".join(encode(size=size)[0].report.warnings)


@pytest.mark.parametrize("keys", [{}, {"keep_tensors": True}])
def test_a_project_file_keeps_large_pixels_only_if_it_says_so(cli, keys):
    photo_folder(count=2)
    numpy_project(size=LARGE, images={"path": "photos", **keys})
    cli("run")
    assert len(cached("pixels/*/*.h5")) == len(keys)


def test_the_report_is_the_same_whether_or_not_pixels_are_kept():
    photo_folder(count=30)
    Image.open("photos/train/cat/0.png").resize((20, 20)).save("photos/val/cat/copy.png")
    streamed = encode(size=LARGE, validation={"sample": 16}, store="a")[0]
    kept = encode(size=LARGE, validation={"sample": 16}, keep_tensors=True)[0]
    assert (tensors().kept, tensors().cached) == (True, 31)
    assert '"keep_tensors": true' in Path(".latentry/specs/photos.json").read_text()
    assert_same(streamed, kept)
    assert (streamed.report.quality, streamed.report.findings) == (
        kept.report.quality,
        kept.report.findings,
    )
    reports = (Path(store, "outputs/photos/validation_report.json") for store in ("a", ".latentry"))
    ours, theirs = (json.loads(file.read_text())["pictures"]["thumbnails"] for file in reports)
    assert ours == theirs != {}


@pytest.mark.extended
@pytest.mark.weekly
def test_large_pixels_are_kept_for_an_mae_to_train_on(cli, decoded):
    photo_folder()
    options = {"encoder": TINY_MAE | {"patch": LARGE // 2}, "size": LARGE}
    encode(**options)
    assert (tensors().cached, list(decoded.values())) == (12, [1] * 12)
    cli("gc")
    encode(**options)
    assert decoded.total() == 12


def test_decoding_runs_ahead_of_the_encoder_but_not_far(decoded, monkeypatch):
    monkeypatch.setenv("LATENTRY_THREADS", "1")
    monkeypatch.setattr(tasks, "_CHUNK_BYTES", 1)
    monkeypatch.setattr(pixel_cache, "_IMAGES_AT_ONCE", 2)
    monkeypatch.setattr(tasks, "_QUEUE_BYTES", 20 * LARGE**2 * 3)
    photo_folder(count=60)
    ahead, encode_batch = [], latentry.encoders.batching.Encoder.encode

    def stalling(encoder, pixels, *prepared):
        if len(pixels) == 4 and not ahead:
            wait_for(lambda: decoded.total() >= 24, seconds=30)
            time.sleep(0.3)
            ahead.append((decoded.total(), threading.current_thread()))
        return encode_batch(encoder, pixels, *prepared)

    monkeypatch.setattr(latentry.encoders.batching.Encoder, "encode", stalling)
    encode(size=LARGE, batch_size=4)
    [(count, thread)] = ahead
    assert count < 45
    assert thread is threading.current_thread()  # a user's model may need that


def three_sets(monkeypatch):
    """The first and the last have one recipe."""
    monkeypatch.setattr(encoding, "MIN_SHARED", 1)
    photo_folder()
    numpy_project(size=LARGE)
    project = yaml.safe_load(Path("latentry.yaml").read_text())
    for name, preprocess in (("wider", {"size": LARGE + 2}), ("unit", {"normalize": "unit"})):
        preprocess = {"size": LARGE} | preprocess
        project["encoders"][f"{name}_enc"] = project["encoders"]["enc"] | {"preprocess": preprocess}
        project["latents"][name] = {"images": "pics", "encoder": f"{name}_enc"}
    Path("latentry.yaml").write_text(yaml.safe_dump(project, sort_keys=False))


def test_sets_that_run_together_decode_once_for_each_recipe(cli, decoded, monkeypatch):
    three_sets(monkeypatch)
    cli("run")
    assert list(decoded.values()) == [2] * 12
    assert cached("pixels/*/*") == []
    cli("run", "unit", "--store", "alone")
    assert list(Path("alone").rglob("*.h5")) == []
    assert_same(latentry.load("unit"), latentry.load("unit", store="alone"))


def test_gc_frees_the_pixels_of_a_set_that_never_ran(cli, monkeypatch):
    three_sets(monkeypatch)
    with followed_by(project := load_project(None, None), ["unit"]):
        run_set(project, "photos")
    assert cached("pixels/*/*.h5")
    cli("gc")
    assert cached("pixels/*") == []


@pytest.mark.extended
def test_the_sets_of_one_dagster_run_do_too(decoded, monkeypatch):
    import dagster as dg

    three_sets(monkeypatch)
    job = build_definitions().resolve_implicit_global_asset_job_def()
    releases = [dg.AssetKey([name, "release"]) for name in ("photos", "wider", "unit")]
    assert job.execute_in_process(asset_selection=releases).success
    assert list(decoded.values()) == [2] * 12
    assert cached("pixels/*/*") == []


def test_released_latents_leave_the_cache_but_other_sets_still_reuse_them(cli):
    photo_folder()
    first, _ = encode()
    assert cached("latents/*/*.tfrecord") == []
    twin, counts = encode(name="twin")
    assert counts.encoded == 0
    assert_same(twin, first)
    cli("retract", "photos", "--reason", "Faulty.")
    assert encode(name="third")[1].encoded == 12


def test_a_part_stays_while_it_has_a_row_that_no_release_has():
    photo_folder()
    Image.new("RGB", (16, 16), "white").save("photos/train/cat/white.png")
    blocking = {"block": {"class_imbalance": 1}}
    with pytest.raises(latentry.LatentryError, match="class_imbalance"):
        encode(validation=blocking)
    assert encode(exclude="white.png", validation=blocking)[1].encoded == 0
    assert len(cached("latents/*/*.tfrecord")) == 1
    assert encode(accept=True)[1].encoded == 0
    assert cached("latents/*/*.tfrecord") == []
