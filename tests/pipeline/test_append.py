"""`shards: append`: a release shares its unchanged shards, and has the rows of a fresh build."""

import json
import os
from pathlib import Path

import pytest

import latentry
from latentry.pipeline.latent_tfrecords import shard_plan
from latentry.store.fs import locate, remote
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.validation import readback
from support import (
    assert_same,
    assert_same_rows,
    bucket,
    encode,
    materialise,
    numpy_project,
    photo_folder,
    put,
)

ROW_BYTES = 48  # of the encoder `pooled`


@pytest.fixture(autouse=True)
def ids(monkeypatch):
    """Twelve training images in three shards, and six others in two."""
    monkeypatch.setattr("latentry.tfrecord.shards.SHARD_BYTES", 4 * ROW_BYTES)
    return photo_folder(count=18)


@pytest.fixture
def store(new_store):
    return new_store()


def append(**options):
    return encode(shards="append", **options)[0]


def files(latents):
    """What tells each shard's file from a copy of it, in order."""
    shards = latents._rows.files
    return [os.stat(f.url).st_ino if f.url.startswith("/") else f.url for f in shards]


def written(new, old):
    """The number of rows in each shard of `new` that is not a file of `old`."""
    pairs = zip(new._metadata.shards, files(new), strict=True)
    return [shard.rows for shard, file in pairs if file not in files(old)]


def assert_fresh(latents, **options):
    assert_same_rows(latents, encode(name="fresh", store="fresh", **options)[0])


@pytest.mark.extended
def test_only_new_rows_and_touched_shards_are_written(store, cli, tfds):
    first = append(store=store)
    assert_same(first, encode(store="fresh")[0])
    put("photos/train/cat/new.png", 50)
    second = append(store=store)
    assert (second.version, written(second, first)) == ("1.1.0", [1])
    assert second["train"][-1]["id"] == "train/cat/new.png"

    put(Path("photos", second["train"][0]["id"]), 51)
    Path("photos", second["val"][-1]["id"]).unlink()
    third = append(store=store)
    assert written(third, second) == [4, 2]
    assert_fresh(third)

    cli("pull", "photos", "copy", "--store", store)
    for split, rows in third.items():
        order = [row["id"] for row in rows]
        config = tfds.ReadConfig(interleave_cycle_length=1)
        stock = tfds.builder_from_directory("copy").as_dataset(split=split, read_config=config)
        for dataset in (stock, rows.to_tf(), latentry.load("./copy")[split].to_tf()):
            assert [row["id"].numpy().decode() for row in dataset] == order
        assert rows.to_arrow().read_all()["id"].to_pylist() == order


def test_rm_and_gc_free_all_but_what_a_release_uses(store, cli):
    def stored_shards():
        return [name for name, _ in (locate(store) / "releases").walk() if ".tfrecord" in name]

    first = append(store=store)
    Path("photos", first["val"][0]["id"]).unlink()
    append(store=store)
    put("photos/train/cat/new.png", 50)
    last = append(store=store)
    cli("retract", "photos@1.2.0", "--reason", "It still needs its files.", "--store", store)
    for version in ("1.0.0", "1.1.0"):
        cli("rm", f"photos@{version}", "--yes", "--store", store)
        cli("gc", "--store", store)
        cli("verify", "photos@1.2.0", "--store", store)
    assert len(stored_shards()) == len(files(last)) == 6
    cli("rm", "photos@1.2.0", "--yes", "--store", store)
    assert stored_shards() == []


@pytest.mark.extended
def test_rm_leaves_the_files_that_a_run_in_progress_may_link_to(s3, cli):
    first = append(store=(store := bucket().url))
    with running(Store.at(store)):
        assert "gc frees" in cli("rm", "photos", "--yes", "--store", store).out
    assert all(file.is_file() for file in first._rows.files)
    cli("gc", "--store", store)
    assert not any(file.is_file() for file in first._rows.files)


@pytest.mark.extended
def test_a_candidate_outlives_rm_of_the_release_that_it_shares_with(store, cli):
    numpy_project(shards="append", extra={"store": store})
    cli("run")
    put("photos/train/cat/new.png", 50)
    stages = ("pics/raw_images", "pics/enc/preprocessed_tensors", "photos/latent_tfrecords")
    materialise(*stages, "photos/validation_report")
    cli("rm", "photos@1.0.0", "--yes")
    materialise("photos/release")
    cli("verify", "photos@1.1.0")
    assert_fresh(latentry.load("photos"))


def test_a_commit_cannot_link_to_a_file_outside_its_set(s3):
    saved = latentry.save([1], name="photos", store=(store := bucket().url))
    shard, manifest = saved._rows.files[0], locate(saved.path).parent / "2.0.0" / remote.COMMIT
    manifest.parent.commit({"linked": shard})
    assert manifest.parent.committed() / "linked" == shard
    fields = json.loads(manifest.read())
    assert fields["format_version"] == 2
    fields["links"] = dict.fromkeys(fields["links"], "../../latentry-store.json")
    manifest.write(json.dumps(fields).encode())
    with pytest.raises(latentry.DamagedError, match="invalid link"):
        latentry.load("photos", store=store)


@pytest.mark.extended
def test_a_shard_is_shared_only_if_its_records_would_be_the_same(ids, capfd):
    def describe(**ages):
        rows = "".join(f"{id_},{ages.get(Path(id_).stem, 1)}\n" for id_ in ids)
        Path("photos/metadata.csv").write_text(f"file_name,age\n{rows}")

    def rewritten(**options):
        before = latentry.load("photos")
        assert_fresh(after := append(**options), **options)
        return sum(written(after, before))

    describe()
    append()
    describe(**{"0": 2})
    assert rewritten() == 4
    assert "0 removed, 1 with changed metadata" in capfd.readouterr().err
    describe(**{"0": 2.5})  # every record now has a float
    assert rewritten() == 18
    assert "because the column age has another type" in capfd.readouterr().err
    describe(**{"0": 2.5, "1": ""})
    assert rewritten() == 18
    assert "because the column age now has missing values" in capfd.readouterr().err
    assert rewritten(classes=["cat", "dog", "emu"]) == 0
    assert rewritten(classes=["dog", "cat"]) == 18
    assert rewritten(classes=["dog", "cat"], dtype="float16") == 18


def test_turning_it_on_shares_and_turning_it_off_sorts(capfd):
    plain, _ = encode()
    put("photos/train/cat/new.png", 50)
    shared = append()
    assert written(shared, plain) == [1]
    assert "Shards changed from sorted to append" in shared.release_notes["1.1.0"]
    with pytest.raises(latentry.SpecError, match="shards=append"):
        encode()
    again, counts = encode(accept=True)
    assert (again.version, counts.encoded) == ("1.1.1", 0)
    assert "shards: append -> sorted" in capfd.readouterr().err
    assert_same(again, encode(store="fresh")[0])


@pytest.mark.extended
def test_small_shards_are_merged(monkeypatch):
    monkeypatch.setattr("latentry.tfrecord.shards.SHARD_BYTES", 100 * ROW_BYTES)
    monkeypatch.setattr(shard_plan, "MAX_SMALL_SHARDS", 3)
    first, history = append(), []
    for number in range(4):
        put(f"photos/train/cat/new_{number}.png", 50 + number)
        latents = append()
        history.append([each.rows for each in latents._metadata.shards if each.split == "train"])
    assert history == [[12, 1], [12, 1, 1], [12, 3], [12, 3, 1]]
    assert files(latents)[0] == files(first)[0]
    assert_fresh(latents)


@pytest.mark.extended
def test_a_damaged_shard_is_traced_to_every_release_and_not_shared_further(cli):
    numpy_project(shards="append")
    for seed in (50, 51):
        cli("run")
        put(f"photos/val/cat/{seed}.png", seed)
    with open(latentry.load("photos")._rows.files[0].url, "r+b") as shared:
        shared.write(b"damage")
    assert "These versions share the damage: 1.0.0." in cli("verify", "photos", code=1).err
    assert cli("run", "--dry-run", "--json").json["encode"] == 5
    run = cli("run", "--json")
    assert (run.json["encoded"], run.err.count("is damaged, so it is written again")) == (5, 1)
    cli("verify", "photos")
    assert_fresh(latentry.load("photos"))


def test_a_shared_shard_is_not_read_again_and_the_report_is_that_of_a_fresh_build(monkeypatch):
    append()
    read, summarize = [], readback._summarize_shard

    def counting(context, index, advance):
        read.append(len(index))
        return summarize(context, index, advance)

    monkeypatch.setattr(readback, "_summarize_shard", counting)
    for number in range(20):
        put(f"photos/train/dog/new_{number}.png", 50 + number)
    ours = append(validation={"sample": 16}).report
    assert sum(read) == 20
    assert "The other 18 are in unchanged shards" in str(ours)
    fresh = encode(store="fresh", validation={"sample": 16})[0].report
    assert ours.quality == fresh.quality
    for name in ("count", "minimum", "maximum", "mean", "std"):
        values = [getattr(report.stats["latent"], name) for report in (ours, fresh)]
        assert values[0] == pytest.approx(values[1], rel=1e-5)


def test_the_audit_reads_no_shared_shard_of_large_latents(monkeypatch):
    from latentry.pipeline.validation_report import shard_results

    def tokens(images):
        return images.reshape(len(images), -1, 32).repeat(4, axis=1)

    def counting(rows, chosen):
        read.append(len(chosen))
        return read_vectors(rows, chosen)

    read, read_vectors = [], shard_results.read_vectors
    monkeypatch.setattr(shard_results, "read_vectors", counting)
    append(encoder=tokens)
    read.clear()
    put("photos/val/cat/copy.bmp", 0)
    report = append(encoder=tokens).report
    assert read == [1]
    assert report.flagged("split_leaks") == ["train/cat/0.png"]


def test_a_dry_run_counts_only_what_would_be_written(cli):
    numpy_project(shards="append")
    whole = cli("run", "--dry-run", "--json").json
    cli("run")
    put("photos/train/cat/new.png", 50)
    plan = cli("run", "--dry-run", "--json").json
    assert plan["bytes"]["release"] * 18 == whole["bytes"]["release"]


def test_a_large_rewrite_for_a_small_change_suggests_it(cli, monkeypatch):
    numpy_project()
    cli("run")
    put("photos/train/cat/a.png", 50)
    assert "shards: append" not in cli("run").err
    monkeypatch.setattr(shard_plan, "LARGE_REWRITE_BYTES", 1000)
    put("photos/train/cat/b.png", 51)
    assert "for a change to 1 row. With shards: append" in cli("run").err
    numpy_project(scale=2)
    assert "shards: append" not in cli("run").err
