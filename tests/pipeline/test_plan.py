"""A dry run says what the run then does, and `encode` runs without Dagster."""

import json
import os
import shutil
from pathlib import Path

import dagster as dg
import pytest

import latentry
from latentry.images import decode
from latentry.pipeline import plan
from latentry.project.loading import load_project
from latentry.schemas import Project
from latentry.schemas.base import RESERVED_NAMES
from support import encode, flip_bit, numpy_project, onnx_model, photo_folder, pooled, put, python
from three_sets import write_three_sets

LENIENT = {"path": "photos", "max_rejected": 0.5}
ENCODE = "encode", "photos", "--encoder", "model.onnx", "--name"


@pytest.fixture(autouse=True)
def _project():
    photo_folder(count=6)
    numpy_project(images=LENIENT)


def corrupt(path="photos/train/cat/bad.png", seed=50):
    put(path, seed)
    Path(path).write_bytes(Path(path).read_bytes()[:100])


def agreed(cli, *flags):
    """Return the run's summary, after checking that a dry run predicted it."""
    dry, run = (cli("run", *dry, "--json", *flags).json for dry in (["--dry-run"], []))
    predicted = dry["version"], not dry["up_to_date"], dry["encode"], dry["rejected"]
    assert predicted == (run["version"], run["published"], run["encoded"], run["rejected"])
    return run


def test_a_lower_max_rejected_fails_both(cli):
    corrupt()
    assert agreed(cli)["rejected"] == 1
    numpy_project(images=LENIENT | {"max_rejected": 0.1})
    assert "max_rejected" in cli("run", "--dry-run", code=1).err
    assert cli("flagged", "photos", "--json").json  # the release's list: nothing was recorded
    assert not list(Path(".latentry").rglob("rejections.json"))
    assert "max_rejected" in cli("run", code=1).err


@pytest.mark.usefixtures("decoding_here")
def test_an_image_that_failed_once_and_now_decodes(cli, monkeypatch):
    put("photos/train/cat/new.webp", 50)
    with monkeypatch.context() as without_codec:
        without_codec.setitem(decode.Image.OPEN, "WEBP", (None, lambda _: False))
        assert agreed(cli)["rejected"] == 1
    assert agreed(cli)["version"] == "1.1.0"


def test_a_corrupt_image_after_the_outputs_are_lost(cli):
    corrupt()
    cli("run")
    shutil.rmtree(".latentry/outputs")
    assert not agreed(cli)["published"]


def test_a_dry_run_says_how_many_images_it_did_not_try(cli, monkeypatch):
    monkeypatch.setattr(plan, "TRIAL_IMAGES", 2)
    assert "4 images, which may be unreadable" in cli("run", "--dry-run").out
    corrupt()
    cli("run")
    monkeypatch.setattr(plan, "TRIAL_IMAGES", 0)  # it still tries as many as were rejected
    assert not agreed(cli)["published"]


def test_a_damaged_release_and_a_stricter_threshold_fail_both(cli):
    cli("run")
    numpy_project(images=LENIENT, validation={"block": {"storage_error": -1}})
    for flags in (["--dry-run"], []):
        assert "storage_error" in cli("run", *flags, code=1).err
    numpy_project(images=LENIENT)
    flip_bit(next(Path(".latentry/releases").rglob("*train.tfrecord*")), 30)
    for flags in (["--dry-run"], []):
        assert "changed after it was released" in cli("run", *flags, code=1).err


@pytest.mark.parametrize("keys", [{}, {"views": {"flip": True}}])
@pytest.mark.extended
def test_the_rows_of_a_damaged_shard_count_as_work(cli, keys):
    cli("run")
    flip_bit(next(Path(".latentry/releases").rglob("*train.tfrecord*")), 30)
    put("photos/train/cat/new.png", 50)
    numpy_project(images=LENIENT, **keys)
    assert "damaged" in cli("run", "--dry-run").err
    assert agreed(cli)["encoded"] > 1


@pytest.mark.parametrize("finding", ["exact_duplicates", "removed_images"])
@pytest.mark.extended
def test_a_finding_that_needs_no_latents_blocks_both(cli, finding):
    cli("run")
    first, second, *_ = sorted(Path("photos").rglob("*.png"))
    shutil.copy(first, first.with_name("copy.png"))
    second.unlink()
    numpy_project(images=LENIENT, validation={"block": {finding: 0}})
    for flags in (["--dry-run"], []):
        assert finding in cli("run", *flags, code=1).err
    numpy_project(images=LENIENT, validation={"block": {finding: 1}})
    assert agreed(cli, "--accept")["published"]


def test_a_damaged_probe_is_named_and_its_checkpoint_replaced(cli):
    cli("run")
    next(Path(".latentry/checkpoints").rglob("probe.safetensors")).write_bytes(b"")
    with pytest.raises(latentry.DamagedError, match="probe"):
        latentry.load("photos").embed("photos/train/cat/0.png", encoder=pooled)
    assert "probe.safetensors" in cli("run", "--dry-run").err
    assert agreed(cli)["version"] == "2.0.0"
    assert not agreed(cli)["published"]


def test_notes_that_would_not_be_published_are_pointed_out(cli):
    cli("run")
    numpy_project(images=LENIENT, notes="New.")
    for flags in (["--dry-run"], []):
        assert "not published" in cli("run", *flags).err
    numpy_project(images=LENIENT, version="1.0.1", notes="New.")
    assert "not published" not in cli("run").err + cli("run").err
    numpy_project(images=LENIENT, version="1.0.2", notes="Newer.")
    cli("run")
    numpy_project(images=LENIENT, notes="New.")  # an earlier release has these
    assert "not published" not in cli("run").err


def test_empty_outputs_are_made_again(cli):
    cli("run")
    for file in Path(".latentry/outputs").rglob("*.json"):
        file.write_bytes(b"")
    cli("gc")
    assert not agreed(cli)["published"]
    assert all(map(os.path.getsize, Path(".latentry/outputs").rglob("*.json")))


def test_an_empty_spec_fails_only_its_set(cli):
    onnx_model("model.onnx")
    cli(*ENCODE, "other")
    Path(".latentry/specs/other.json").write_bytes(b"")
    result = cli("run", "--json", code=1)
    assert result.json["name"] == "photos"
    assert "Repeat the encode command of other" in result.err
    cli("gc")
    assert not cli(*ENCODE, "other", "--json").json["published"]
    cli("run", "other")


def test_a_dumped_project_is_the_same_project():
    project = load_project()
    assert (again := Project(**project.model_dump())) == project
    assert again.model_dump(exclude_defaults=True) == project.model_dump(exclude_defaults=True)
    assert again.images["pics"].keep_tensors is again.latents["photos"].validation.sample is None


def test_gc_frees_every_cache_of_many_updates(cli):
    for seed in range(50, 54):
        put(f"photos/train/cat/{seed}.png", seed)
        encode(name="other", size=128)
    assert list(Path(".latentry/scans").iterdir())
    cli("gc")
    left = [file for name in ("scans", "cache") for file in Path(".latentry", name).rglob("*.*")]
    assert left == []
    assert encode(name="other", size=128)[1].encoded == 0


def test_a_run_with_nothing_to_do_does_not_claim_to_have_repeated_a_check(cli):
    def reproducible():
        checks = json.loads(Path(".latentry/outputs/photos/validation_report.json").read_text())
        return next(check for check in checks["checks"] if check["name"] == "reproducible")

    cli("run")
    assert "encoded again" in reproducible()["summary"]
    cli("run")
    assert "Not repeated" in reproducible()["summary"]


@pytest.mark.parametrize("flags", [["--dry-run"], []])
def test_one_set_that_fails_does_not_hide_the_others(cli, flags):
    write_three_sets()
    shutil.rmtree("birds")
    result = cli("run", "--json", *flags, code=2)
    shown = [json.loads(line) for line in result.out.splitlines()]
    assert [each["name"] for each in shown if "error" not in each] == ["pets_color", "pets_edges"]
    assert "birds_color" in result.err


def test_encode_has_a_dry_run_that_stores_no_set(cli):
    onnx_model("model.onnx")
    assert "Would release other@1.0.0" in cli(*ENCODE, "other", "--dry-run").out
    forecast = latentry.encode("photos", name="own", encoder=pooled, size=16, dry_run=True)
    assert (forecast.version, forecast.encode, forecast.up_to_date) == ("1.0.0", 6, False)
    assert not {"specs", "releases", "checkpoints", "outputs"} & set(os.listdir(".latentry"))


@pytest.mark.extended
def test_encode_imports_no_dagster_and_adds_no_history():
    onnx_model("model.onnx")
    script = (
        "import atexit, sys; from latentry.cli import main\n"
        "atexit.register(lambda: print('dagster' in sys.modules, file=sys.stderr)); main()"
    )
    assert python("-c", script, *ENCODE, "other").err.endswith("False\n")
    assert latentry.load("other").lineage.dagster_run is None
    assert not Path(".latentry/dagster").exists()


@pytest.mark.parametrize("name", [*RESERVED_NAMES, "class"])
def test_encode_refuses_the_names_that_dagster_would(name):
    with pytest.raises(dg.DagsterInvalidDefinitionError):
        dg.GraphDefinition(name)
    with pytest.raises(latentry.SpecError, match="reserves"):
        encode(name=name)
