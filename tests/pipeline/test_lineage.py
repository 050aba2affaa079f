"""Never stale and never redone: incremental runs, versions, and the commands around them."""

import io
import json
import os
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import latentry
from latentry import DamagedError, LatentryError, SpecError
from latentry.pipeline.release.publish import check_candidate
from latentry.schemas import Candidate, Report
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.store.outputs import find_output
from support import (
    assert_same,
    encode,
    flip_bit,
    materialise,
    numpy_project,
    photo_folder,
    picture,
    put,
    python,
)


@pytest.fixture
def run(cli):
    """Runs the project; returns the version and how many images were encoded."""
    photo_folder()
    numpy_project(notes="Mine.")

    def run_():
        summary = cli("run", "--json").json
        return summary["version"], summary["encoded"]

    assert run_() == ("1.0.0", 12)
    return run_


def assert_fresh(cli):
    shutil.rmtree("fresh", ignore_errors=True)
    cli("run", "--store", "fresh")
    assert_same(latentry.load("photos"), latentry.load("photos", store="fresh"))


def test_only_new_content_is_encoded(run, cli):
    put("photos/train/cat/new.png", 50)
    put("photos/train/cat/0.png", 51)
    forecast = cli("run", "--dry-run", "--json").json
    assert (forecast["version"], forecast["encode"]) == ("1.1.0", 2)
    assert forecast["reasons"] == ["1 image added.", "1 image edited."]
    assert run() == ("1.1.0", 2)
    shutil.copy("photos/train/cat/0.png", "photos/val/dog/copy.png")
    Path("photos/train/dog/1.png").rename("photos/train/cat/moved.png")
    Path("photos/train/dog/3.png").unlink()
    cli("gc")  # the rows then come from the last release
    assert run() == ("1.2.0", 0)
    assert cli("diff", "photos@1.1.0", "photos", "--json").json["ids"] == {
        "added": ["val/dog/copy.png"],
        "removed": ["train/dog/3.png"],
        "relabelled": ["train/cat/moved.png"],
    }
    notes = latentry.load("photos").release_notes["1.2.0"]
    assert notes.startswith("Mine.")
    assert "1 image relabelled. Encoded by enc@1.0.0: Four means." in notes
    assert_fresh(cli)


def test_unchanged_files_are_not_read_yet_a_disguised_edit_is_seen(run, monkeypatch):
    put(file := "photos/train/cat/a.bmp", 50)
    time.sleep(0.05)  # beyond the tick of the file system's clock
    run()
    with monkeypatch.context() as patch:
        patch.setattr("latentry.sources.image_files._digest", None)
        assert run() == ("1.1.0", 0)
    before = os.stat(file)
    put(file, 51)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat(file).st_size == before.st_size
    assert run() == ("1.2.0", 1)


def test_a_growing_hdf5_file():
    for rows, encoded in ((5, 5), (9, 4)):
        with h5py.File("a.h5", "w") as file:
            file["images"] = np.stack([picture(seed) for seed in range(rows)])
        latents, counts = encode("a.h5")
        assert (len(latents["train"]), counts.encoded) == (rows, encoded)


def test_what_raises_the_major_number(run, cli):
    numpy_project(size=8)
    assert run() == ("2.0.0", 12)
    np.save("scale.npy", 2.0)
    assert run() == ("3.0.0", 12)
    numpy_project(size=8, dtype="float16")
    assert run() == ("4.0.0", 12)
    assert cli("show", "enc@3.0.0", "--json").json["releases"] == ["photos@3.0.0", "photos@4.0.0"]
    assert "Dtype changed from float32 to float16" in cli("diff", "photos@3.0.0", "photos").out
    old = latentry.load("photos@1.0.0", checkpoint="enc@1.0.0").lineage.checkpoint
    for other in ("enc@1.0.0", old, old.digest[:8]):
        with pytest.raises(LatentryError, match=r"made by enc@3\.0\.0"):
            latentry.load("photos", checkpoint=other)


def test_taken_versions_are_refused_before_the_work(run, cli):
    numpy_project(version="1.0.0", encoder_version="1.0.0")
    assert run() == ("1.0.0", 0)
    put("photos/train/cat/new.png", 50)
    cached = set(Path(".latentry/cache").rglob("*"))
    assert "photos@1.0.0 exists with other content" in cli("run", code=2).err
    numpy_project(encoder_version="1.0.0", scale=3)
    assert "enc@1.0.0 exists with other weights" in cli("run", code=2).err
    assert set(Path(".latentry/cache").rglob("*")) == cached


def test_versions_that_differ_after_a_dot_do_not_meet():
    for number, version in enumerate(["1.0.1", "1.0.10", "1.0.2"]):
        latentry.save([number], name="a", version=version)
    assert [latentry.load(ref)["train"][0] for ref in ("a@1.0.1", "a", "a@1.0.2")] == [0, 1, 2]


def test_retract_and_rm(run, cli, monkeypatch):
    put("photos/train/cat/new.png", 50)
    run()
    cli("retract", "photos@1.1.0", "--reason", "A bad GPU.")
    assert latentry.load("photos").version == "1.0.0"
    for ref in ("photos@1.1.0", ".latentry/releases/photos/1.1.0"):
        with pytest.raises(LatentryError, match="retracted: A bad GPU"):
            latentry.load(ref)
    assert run() == ("1.2.0", 1)  # its row is not reused, not even from the cache

    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    cli("rm", "photos@1.2.0", code=1)
    assert latentry.load("photos").version == "1.2.0"
    cli("rm", "photos@1.2.0", "--yes")
    assert not Path(".latentry/releases/photos/1.2.0").exists()
    with pytest.raises(SpecError, match="was removed"):
        latentry.load("photos@1.2.0")
    assert run()[0] == "1.3.0"


def test_gc_spares_releases_runs_and_other_folders(run, cli):
    Path(".latentry/releases/photos/.unfinished-" + "1" * 32).mkdir()
    with running(Store.at(".latentry")):
        assert cli("gc", "--json").json["run_in_progress"]
    promised = cli("gc", "--dry-run", "--json").json["bytes"]
    assert cli("gc", "--json").json["bytes"] == promised > 0
    assert os.listdir(".latentry/releases/photos") == ["1.0.0"]
    cli("verify", "photos")
    Path("home/cache").mkdir(parents=True)
    assert "not a Latentry store" in cli("gc", "--store", "home", code=2).err


def test_a_copied_release_stands_alone_and_a_newer_format_is_refused(run, cli):
    shutil.copytree((original := latentry.load("photos")).path, "copy")
    shutil.rmtree(".latentry")
    digest = original.lineage.checkpoint.digest
    assert len(latentry.load("./copy", checkpoint=digest)["train"].to_numpy()["id"]) == 8
    cli("verify", "./copy")
    assert "Four means." in cli("show", "./copy").out
    fields = json.loads((file := Path("copy/metadata.json")).read_text())
    file.write_text(json.dumps({**fields, "description": "edited"}))
    with pytest.raises(DamagedError, match="checksum"):
        latentry.load("./copy")
    file.write_text(json.dumps({**fields, "format_version": 3}))
    with pytest.raises(LatentryError, match=r"newer.*Upgrade"):
        latentry.load("./copy")


def swap(first, second, _):
    first.rename("aside"), second.rename(first), Path("aside").rename(second)


@pytest.mark.parametrize(
    "damage",
    [
        lambda first, *_: flip_bit(first, 40),
        lambda first, *_: first.write_bytes(first.read_bytes()[:-1]),
        lambda first, *_: first.unlink(),
        swap,
        lambda first, second, _: shutil.copy(second, first),
        lambda first, _, foreign: shutil.copy(foreign, first),
    ],
    ids=["bit", "cut", "missing", "swapped", "duplicated", "foreign"],
)
def test_damaged_shards_are_caught_by_verify_and_by_the_readers(cli, monkeypatch, damage):
    import tensorflow as tf

    monkeypatch.setattr("latentry.tfrecord.shards.SHARD_BYTES", 100)
    values = np.arange(32, dtype="float32").reshape(8, 4)
    saved = latentry.save(values, name="a")
    values[1] = 0  # so the foreign shard differs only in the middle
    foreign = min(latentry.save(values, name="b").path.glob("*.tfrecord*"))
    first, second, *_ = sorted(saved.path.glob("*.tfrecord*"))
    damage(first, second, foreign)
    assert first.name in cli("verify", "a", "--json", code=1).json["problems"]
    with pytest.raises(DamagedError, match=first.name):
        latentry.load("a")["train"].to_numpy()
    with pytest.raises((DamagedError, tf.errors.DataLossError)):
        list(latentry.load("a")["train"].to_tf(2))


def invert_first_image(pack):
    with h5py.File(pack, "r+") as opened:
        opened["pixels"][0] = 255 - opened["pixels"][0]


@pytest.mark.parametrize(
    "pattern", ["cache/pixels/*/*.h5", "cache/*/*/*.tfrecord", "cache/*/*/*.parquet", "scans/**/*"]
)
@pytest.mark.extended
def test_a_damaged_cache_file_is_rebuilt(run, cli, pattern):
    expected = latentry.load(shutil.move(".latentry/releases/photos/1.0.0", "./expected"))
    if "pixels" not in pattern:  # latents are in the cache only until they are released
        materialise("photos/latent_tfrecords")
    files = [path for path in Path(".latentry").glob(pattern) if path.is_file()]
    assert files
    for file in files:
        if "pixels" in pattern:
            invert_first_image(file)
        else:
            flip_bit(file, -30)
    run()
    assert_same(latentry.load("photos"), expected)


def test_rows_of_a_damaged_release_are_not_reused(run, cli):
    cli("gc")
    flip_bit(next(latentry.load("photos").path.glob("*val.tfrecord*")), 40)
    put("photos/train/cat/new.png", 50)
    assert run() == ("1.1.0", 5)
    assert_fresh(cli)


@pytest.mark.extended
def test_a_run_with_nothing_to_do_imports_no_tensorflow(run):
    code = "from latentry.cli import app; import sys; app(['run'], standalone_mode=False)"
    assert python("-c", f"{code}; print('tensorflow' in sys.modules)").out.endswith("False\n")
    assert os.listdir(".latentry/releases/photos") == ["1.0.0"]


def test_an_edit_to_a_module_that_the_encoder_imports_is_seen():
    photo_folder()
    Path("outer.py").write_text("from inner import K\ndef f(x): return x.mean((1, 2)) * K")
    for factor, version in (("1", "1.0.0"), ("10", "2.0.0")):
        Path("inner.py").write_text(f"K = {factor}")
        assert encode(encoder="py:outer:f")[0].version == version


def test_a_failed_call_leaves_the_spec_that_worked():
    photo_folder()
    encode()
    spec = (file := Path(".latentry/specs/photos.json")).read_text()
    with pytest.raises(LatentryError, match="one row for each image"):
        encode(encoder=lambda images: images[:1], size=8)
    assert file.read_text() == spec


def test_a_given_version_that_misleads_is_warned_of(caplog):
    for data, version in (([1], "1.1.0"), ([2], "1.0.0"), (["text"], "1.2.0")):
        latentry.save(data, name="a", version=version)
    assert "a@1.0.0 is below 1.1.0" in caplog.text
    assert "a@1.2.0 cannot be compared with 1.1.0" in caplog.text


@pytest.mark.extended
def test_a_retraction_stops_a_candidate_that_was_made_before_it(run, cli):
    put("photos/train/cat/new.png", 50)
    materialise("pics/raw_images", "pics/enc/preprocessed_tensors", "photos/latent_tfrecords")
    materialise("photos/validation_report")
    cli("retract", "photos", "--reason", "A bad GPU.")
    store = Store.at(".latentry")
    candidate = find_output(store, ["photos", "latent_tfrecords"], Candidate)
    report = find_output(store, ["photos", "validation_report"], Report)
    with pytest.raises(LatentryError, match="retracted since"):
        check_candidate(store, candidate, report)
    published = materialise("photos/release").output_for_node("photos__release")
    assert (published.metadata.version, published.counts.encoded) == ("1.1.0", 13)


def test_a_damaged_newest_release_says_how_to_go_on(run, cli):
    Path(".latentry/releases/photos/1.0.0/metadata.json").write_text("{")
    assert "latentry retract photos@1.0.0" in cli("run", code=1).err
    cli("retract", "photos@1.0.0", "--reason", "damaged")
    assert run()[0] == "2.0.0"


def test_pulling_into_the_working_directory(cli, monkeypatch):
    saved = latentry.save([1], name="a")
    Path("here").mkdir()
    monkeypatch.chdir("here")
    cli("pull", saved.path, ".")
    assert latentry.load(".")["train"][0] == 1
