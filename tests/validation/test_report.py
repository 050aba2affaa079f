"""Each check and finding meets its fault, and stays quiet on clean data."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import latentry
from browser import open_page
from latentry import LatentryError
from latentry.images.pictures import image_bytes
from latentry.pipeline.latent_tfrecords import assemble
from latentry.pipeline.latent_tfrecords import latent_set as contents
from latentry.schemas import Report
from support import encode, numpy_project, photo_folder, picture, pooled, put, python

TINTS = {"red": (150, 0, 0), "blue": (0, 0, 150)}


def put_tinted(path, seed, tint):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(picture(seed, 32)) // 3 + np.uint8(TINTS[tint])).save(path)


@pytest.fixture
def clean():
    for seed in range(60):
        tint = list(TINTS)[seed % 2]
        put_tinted(f"photos/{'val' if seed % 3 == 0 else 'train'}/{tint}/{seed}.png", seed, tint)


def report_of(latents):
    return Report.model_validate_json((latents.path / "report.json").read_bytes())


def warned(**options):
    return {
        each.name: each
        for each in report_of(encode(**options)[0]).findings
        if each.status == "warn"
    }


def failed_checks(cli, **options):
    with pytest.raises(LatentryError, match="failed its validation"):
        encode(**options)
    report = cli("report", "photos", "--json").json
    assert "Blocked" in Path(report["path"]).read_text()
    assert not Path(".latentry/releases").exists()
    return {check["name"]: check for check in report["checks"] if not check["passed"]}


def test_clean_data_is_quiet_and_measured(clean):
    latents, _ = encode()
    report = report_of(latents)
    assert (report.verdict, len(report.checks), len(report.findings)) == ("pass", 6, 14)
    assert (report.quality.latents.knn, report.quality.latents.linear, report.quality.chance) == (
        1,
        1,
        0.5,
    )
    values = latents["train"].to_numpy()["latent"]
    np.testing.assert_allclose(latents.stats["latent"].mean, values.mean(0), rtol=1e-5)
    train = latents["train"].normalized()
    for normalised in (train.to_numpy()["latent"], next(iter(train.to_tf(99)))["latent"]):
        np.testing.assert_allclose(normalised, (values - values.mean(0)) / values.std(0), atol=1e-4)


def test_a_lost_row(clean, cli, monkeypatch):
    monkeypatch.setattr(contents, "without", lambda table, *_: table.slice(1))
    assert failed_checks(cli)["counts"]["summary"] == "60 images is not 59 rows + 0 rejected."


def test_a_repeated_id(clean, cli, monkeypatch):
    def twice(table, *_):
        return pa.concat_tables(
            [table.slice(1), table.filter(pa.compute.equal(table["id"], "val/red/0.png"))]
        )

    monkeypatch.setattr(contents, "without", twice)
    assert failed_checks(cli)["unique_ids"]["ids"] == ["val/red/0.png"]


def test_a_record_in_the_wrong_place(clean, cli, monkeypatch):
    write = assemble.write_records
    monkeypatch.setattr(
        assemble, "write_records", lambda path, blocks: write(path, (b[::-1] for b in blocks))
    )
    assert "val/red/0.png" in failed_checks(cli)["integrity"]["ids"]


def test_one_latent_for_all(clean, cli):
    assert len(failed_checks(cli, encoder=lambda x: np.ones((len(x), 4)))["distinct"]["ids"]) > 1


@pytest.mark.parametrize(
    "encoder",
    [lambda x: pooled(x)[::-1], lambda x: pooled(x) - pooled(x).mean(0)],
    ids=["mixed", "training"],
)
def test_wrong_ids_and_training_mode_fail_every_time(clean, cli, encoder):
    for _ in range(2):
        assert len(failed_checks(cli, encoder=encoder)["reproducible"]["ids"]) > 8


def test_a_run_that_encoded_nothing_runs_only_the_probe(clean):
    sizes = []

    def encoder(images):
        sizes.append(len(images))
        return pooled(images)

    encode(encoder=encoder)
    assert sum(sizes) == 2 + 2 + 60 + 16
    sizes.clear()
    Path("photos/val/red/0.png").unlink()
    latents, counts = encode(encoder=encoder)
    assert (sizes, counts.encoded) == ([2, 2], 0)
    assert "compared with the stored rows" in report_of(latents).checks[-1].summary


def test_dead_dimensions_low_rank_and_storage_error(clean):
    found = warned(
        encoder=lambda x: np.pad(pooled(x)[:, :1], ((0, 0), (0, 39))) * 1e-6, dtype="float16"
    )
    assert {"dead_dimensions", "effective_rank", "storage_error"} <= found.keys()
    assert "39 of 40 channels never vary: latent[1]" in found["dead_dimensions"].summary


def test_duplicates_leaks_outliers_and_labels(clean):
    shutil.copy("photos/train/red/2.png", "photos/train/red/copy.png")
    Image.open("photos/train/red/4.png").resize((48, 48)).save(
        "photos/val/red/leak.jpg", quality=95, subsampling=0
    )
    put_tinted("photos/train/red/wrong.png", 100, "blue")
    Image.new("RGB", (8, 8), "lime").save("photos/train/red/odd.png")
    found = {name: [set(flag.ids) for flag in each.flags] for name, each in warned().items()}
    assert found.pop("exact_duplicates") == [{"train/red/2.png", "train/red/copy.png"}]
    assert (
        found.pop("split_leaks")
        == found.pop("near_duplicates")
        == [{"train/red/4.png", "val/red/leak.jpg"}]
    )
    assert found.pop("outliers") == [{"train/red/odd.png"}]
    assert {"train/red/wrong.png"} in found.pop("label_conflicts")
    assert not found


@pytest.mark.extended
def test_a_threshold_makes_a_finding_block_the_dagster_job(clean):
    put_tinted("photos/train/rare/a.png", 100, "red")
    found = warned(store="lenient")
    assert (found["class_imbalance"].value, found["missing_classes"].summary) == (
        30,
        "Missing: rare from val.",
    )
    numpy_project(validation={"block": {"class_imbalance": 20}})
    log = python(
        "-m", "dagster", "job", "execute", "-m", "latentry.definitions", "-j", "photos", code=1
    ).err
    assert "failed its validation, so nothing was published.\n  class_imbalance: " in log
    assert not Path(".latentry/releases").exists()


def test_running_again_does_not_get_past_a_blocking_storage_error(clean):
    for _ in range(2):
        with pytest.raises(LatentryError, match="storage_error"):
            encode(dtype="bfloat16", validation={"block": {"storage_error": 1e-5}})


def test_rows_that_a_passing_fault_made_nan_are_encoded_again(clean, cli):
    faulty = [True]

    def encoder(images):
        return pooled(images) * (np.nan if faulty and len(images) > 3 else 1)

    assert failed_checks(cli, encoder=encoder)["finite"]["ids"]
    faulty.clear()
    assert encode(encoder=encoder)[1].encoded == 60


def test_comparison_with_the_previous_release(clean):
    encode()
    scaled = report_of(encode(encoder=lambda x: pooled(x) * 1.5)[0]).comparison
    assert (scaled.drift, scaled.neighbours_kept) == (
        pytest.approx(0.5),
        pytest.approx(1, abs=0.01),
    )
    narrower = report_of(encode(encoder=lambda x: pooled(x)[:, :3])[0]).comparison
    assert narrower.drift is None
    assert 0.3 < narrower.neighbours_kept < 0.9


@pytest.mark.parametrize("count", [1, 2, 30])
def test_sets_without_labels_or_splits(count):
    for seed in range(count):
        put(f"photos/{seed}.png", seed)
    report = report_of(encode()[0])
    assert (report.verdict, report.quality, report.sampled) == ("pass", None, count)


def test_a_sample_is_stated_and_thumbnails_can_be_left_out(clean):
    page = (encode(validation={"sample": 40}, thumbnails=False)[0].path / "report.html").read_text()
    assert "a sample of 40 of the 60 rows" in page
    assert "image/webp" not in page


def test_saved_data_keeps_its_nan_and_gets_statistics():
    saved = latentry.save({"x": np.array([[1, 1e9], [3, 1e9 + 2], [np.nan, 1e9 + 4]])}, name="a")
    assert np.isnan(saved["train"][2]["x"][0])
    stats = saved.stats["x"]
    assert (stats.mean, stats.std[0], stats.not_finite) == ((2, 1e9 + 2), 1, 1)
    assert "1 NaN or infinite value" in report_of(saved).warnings[0]


def test_markup_stays_text(cli):
    markup = "<img src=x onerror=alert(1)>[red]\x1b[31m"
    photo_folder()
    put(f"photos/train/{markup}/{markup}.png", 0)
    Path(f"photos/train/cat/{markup}.jpg").write_bytes(image_bytes(picture(0, 200), "jpeg")[:-300])
    numpy_project(notes=markup, images={"path": "photos", "max_rejected": 0.5})
    printed = "".join(
        "".join(cli(*each)) for each in (["run"], ["show", "photos"], ["ls"], ["report", "photos"])
    )
    assert "[red]\\x1b[31m" in printed
    assert "\x1b" not in printed
    with open_page(width=380) as page:
        page.goto((latentry.load("photos").path / "report.html").as_uri())
        assert page.get_by_text("<img src=x onerror=alert(1)>").count() >= 4
        assert page.evaluate(
            "[...document.images].every(i => i.src.startsWith('data:') && i.naturalWidth)"
        )
        assert page.locator("figure", has_text="truncated").locator("img").count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.slow
def test_imagenette_with_dinov2(real_data):
    options = {"name": "a", "encoder": "hf:facebook/dinov2-small"}
    latents = latentry.encode(real_data / "imagenette", **options)
    train, val = (latents[split].to_numpy() for split in ("train", "val"))

    def first_20(split):
        order = np.argsort(split["id"])
        rows = np.concatenate([order[split["label"][order] == n][:20] for n in range(10)])
        vectors = split["latent"][rows]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), split["label"][rows]

    (keys, known), (queries, truth) = first_20(train), first_20(val)
    accuracy = (known[(queries @ keys.T).argmax(1)] == truth).mean()

    table = real_data / "noisy_imagenette.csv"
    noisy = latentry.encode(
        real_data / "imagenette", metadata=table, label_column="noisy_labels_5", **options
    )
    rows = csv.DictReader(table.read_text().splitlines())
    wrong = {r["path"] for r in rows if r["noisy_labels_5"] != r["noisy_labels_0"]} & {
        *train["id"],
        *val["id"],
    }
    flagged = {flag.ids[0] for flag in report_of(noisy).lists["label_conflicts"][:72]}

    shutil.copytree(real_data / "imagenette", "photos", copy_function=os.symlink)
    planted = {frozenset({id_, id_.replace("train/", "val/") + ".jpg"}) for id_ in train["id"][:20]}
    for number, (original, copy) in enumerate(sorted(map(sorted, planted))):
        image, scale = Image.open(f"photos/{original}"), (0.5, 0.7, 0.85, 1.3)[number % 4]
        image.resize([round(side * scale) for side in image.size]).save(
            f"photos/{copy}", quality=60
        )
    findings = {
        each.name: each for each in report_of(latentry.encode("photos", **options)).findings
    }
    leaks = {frozenset(flag.ids) for flag in findings["split_leaks"].flags}

    print(
        json.dumps(
            [
                accuracy,
                len(wrong),
                len(flagged),
                len(wrong & flagged),
                len(leaks),
                len(leaks & planted),
            ]
        )
    )
    assert accuracy == pytest.approx(0.965, abs=0.01)
    assert len(wrong & flagged) >= 0.95 * len(wrong)
    assert len(leaks & planted) >= 19
    assert len(leaks - planted) <= 3
