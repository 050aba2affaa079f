"""A release is unsynced exactly when a run would publish, and materialising it publishes."""

import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import dagster as dg
import pytest

import latentry
from latentry.api.job import run_job
from latentry.api.run import forecast_set, run_set
from latentry.assets import build_definitions
from latentry.project.loading import load_project
from latentry.store.cleanup import collect_garbage
from latentry.store.layout import Store
from support import (
    SCALE,
    TINY_MAE,
    encode,
    first_by_default,
    numpy_project,
    photo_folder,
    put,
    write_project,
)
from three_sets import (
    QUIET,
    SETS,
    Daemon,
    key,
    latest,
    launch,
    messages,
    observed,
    poison,
    set_weights,
    statuses,
    unsynced,
    write_three_sets,
)

SOURCES = [
    "pets/image_source",
    "birds/image_source",
    "color/weights_source",
    "edges/weights_source",
]


def materialize_all(instance):
    return launch(instance, *statuses(instance))


def version(name):
    return latentry.load(name).version


def checks(result, asset):
    results = result.get_asset_check_evaluations()
    return {each.check_name: each for each in results if each.asset_key == key(asset)}


@pytest.mark.extended
def test_observing_after_a_run_from_the_ui_changes_nothing(instance):
    assert materialize_all(instance).success
    assert observed(instance, "pets/image_source")
    assert unsynced(instance) == []
    assert launch(instance, *SOURCES).success
    assert unsynced(instance) == []


@pytest.mark.parametrize("button", first_by_default("release", "unsynced", "group"))
@pytest.mark.extended
def test_new_weights_and_images_are_published_by_any_button(instance, button):
    materialize_all(instance)
    set_weights("edges", 3)
    put("pets/cat/new.png", 50)
    launch(instance, "edges/weights_source")
    assert [name for name in unsynced(instance) if "release" in name] == ["pets_edges/release"]
    assert "1 image added" in observed(instance, "pets_edges/pending_changes")[0]["because"]
    group = [name for name in statuses(instance) if name.startswith("pets_edges/")]
    stale = [name for name in unsynced(instance) if not name.startswith("pets_color/")]
    selection = {"release": ["pets_edges/release"], "unsynced": stale, "group": group}[button]
    assert launch(instance, *selection).success
    latents = latentry.load("pets_edges", checkpoint="edges@2.0.0")
    assert (latents.version, latents.splits) == ("2.0.0", {"train": 13})
    assert [name for name in unsynced(instance) if "edges" in name] == []


@pytest.mark.extended
def test_an_edit_to_the_review_file_makes_the_release_unsynced():
    photo_folder()
    numpy_project()
    with dg.DagsterInstance.ephemeral() as history:
        assert launch(history, "photos/release").success
        for lines in (["train/cat/0.png,keep"], ["train/cat/0.png,keep", "train/dog/1.png,drop"]):
            (daemon := Daemon(history)).settle()
            assert unsynced(history) == []
            Path("pics.review.csv").write_text("\n".join(["id,action", *lines]))
            daemon.settle()
            assert "photos/release" in unsynced(history)
            assert launch(history, "photos/release").success
    assert latentry.load("photos").lineage.images.decisions == {"keep": 1, "drop": 1}


@pytest.mark.extended
def test_a_release_alone_trains_its_encoder():
    photo_folder()
    write_project({**TINY_MAE, "train_on": "pics"})
    with dg.DagsterInstance.ephemeral() as history:
        assert launch(history, "photos/release").success
        assert unsynced(history) == []
    with dg.DagsterInstance.ephemeral() as history:
        Daemon(history).settle()
        assert unsynced(history) == []
    assert latentry.load("photos").lineage.checkpoint.training.train_images == 8


@pytest.mark.extended
def test_a_run_that_publishes_nothing_is_not_a_version_in_the_history(instance):
    for _ in range(2):
        run_job(load_project(), "pets_color")
        launch(instance, "pets_color/release")
    assert [each["version"] for each in latest(instance, "pets_color/release")] == ["1.0.0"]
    outcomes = [each["outcome"] for each in observed(instance, "pets_color/release")]
    assert outcomes == ["Nothing to publish: pets_color@1.0.0 is up to date."] * 3


@pytest.mark.parametrize("step", ["latent_tfrecords", "release"])
@pytest.mark.parametrize("whole_job", first_by_default(False, True))
@pytest.mark.extended
def test_launchpad_notes_are_published_or_warned_of(instance, step, whole_job):
    def run(**config):
        stages = ["pets/raw_images", "color/encoder_checkpoint", "pets/color/preprocessed_tensors"]
        stages = [
            *stages,
            "pets_color/validation_report",
            "pets_color/latent_tfrecords",
        ] * whole_job
        ops = {f"pets_color__{step}": {"config": config}}
        selection = {*stages, f"pets_color/{step}", "pets_color/release"}
        result = launch(instance, *selection, run_config={"ops": ops}, raise_on_error=True)
        return [text for _, text in messages(instance, result) if "notes" in text]

    launch(instance, "pets_color/release")
    [warning] = run(version="", notes="For the paper.")
    assert "set version to 1.0.1" in warning
    assert observed(instance, "pets_color/release")[0]["outcome"] == warning
    for _ in range(2):
        assert run(version="1.0.1", notes="For the paper.") == []
    assert latentry.load("pets_color").release_notes["1.0.1"].startswith("For the paper.")


def test_a_waiting_candidate_keeps_its_notes_and_the_run_says_so(instance):
    write_three_sets(pets_color={"notes": "Old."})
    stages = "pets/raw_images", "color/encoder_checkpoint", "pets/color/preprocessed_tensors"
    launch(instance, *stages, "pets_color/latent_tfrecords")
    write_three_sets(pets_color={"notes": "New."})
    logged = messages(instance, launch(instance, "pets_color/release"))
    assert latentry.load("pets_color").release_notes["1.0.0"].startswith("Old.")
    assert [text for _, text in logged if "its own notes" in text]


@pytest.mark.extended
def test_a_retraction_shows_on_the_release_and_on_its_checkpoint(instance, cli):
    materialize_all(instance)
    listed = latest(instance, "color/encoder_checkpoint")[0]["releases"]
    assert listed == "birds_color@1.0.0, pets_color@1.0.0"
    (daemon := Daemon(instance)).settle()
    cli("retract", "pets_color", "--reason", "A bad GPU.")
    assert not checks(daemon.tick(), "pets_color/release")["not_retracted"].passed
    assert unsynced(instance) == ["pets_color/release"]
    assert latest(instance, "pets_color/release")[0]["outcome"].endswith("retracted: A bad GPU.")
    # A new data version is what makes the user's assets downstream unsynced.
    withdrawn, published = instance.fetch_materializations(
        key("pets_color/release"), limit=9
    ).records
    assert (
        len(
            {
                each.asset_materialization.tags["dagster/data_version"]
                for each in (withdrawn, published)
            }
        )
        == 2
    )
    assert checks(launch(instance, "pets_color/release"), "pets_color/release")[
        "not_retracted"
    ].passed
    daemon.settle()
    assert observed(instance, "pets_color/release") == [
        {"outcome": "pets_color@1.0.0 was retracted: A bad GPU."}
    ]
    listed = latest(instance, "color/encoder_checkpoint")[0]["releases"]
    assert listed == "birds_color@1.0.0, pets_color@1.0.0 (retracted), pets_color@1.1.0"
    assert unsynced(instance) == []


@pytest.mark.extended
def test_removing_the_only_release_makes_it_unsynced(instance, cli):
    materialize_all(instance)
    (daemon := Daemon(instance)).settle()
    cli("rm", "pets_color", "--yes")
    daemon.settle()
    assert unsynced(instance) == ["pets_color/release"]
    assert observed(instance, "pets_color/release") == [{"outcome": "pets_color@1.0.0 was removed"}]


@pytest.mark.extended
def test_checks_show_on_the_records_and_a_skipped_one_does_not_pass(instance):
    job = build_definitions().resolve_job_def("pets_color")
    passed = job.execute_in_process(QUIET, instance=instance)
    poison("pets/cat/black.png")
    blocked = job.execute_in_process(QUIET, instance=instance, raise_on_error=False)
    for asset in ("pets_color/latent_tfrecords", "pets_color/validation_report"):
        assert checks(passed, asset)["finite"].passed
        assert "split_leaks" not in checks(passed, asset)  # there is one split
        assert not checks(blocked, asset)["finite"].passed
        skipped = checks(blocked, asset)["split_leaks"]
        assert (skipped.passed, skipped.severity.value) == (False, "WARN")
    error = blocked.failure_data_for_node("pets_color__checks").error.message
    assert "NaN or infinity" in error
    assert "cat/black.png" in error
    # A new candidate does not inherit the last report's results.
    put("pets/cat/black.png", 50)
    stages = "pets/raw_images", "pets/color/preprocessed_tensors", "pets_color/latent_tfrecords"
    assert (result := launch(instance, *stages)).success
    assert checks(result, "pets_color/latent_tfrecords") == {}


def test_progress_is_logged_once_under_its_step(instance, monkeypatch):
    monkeypatch.setattr("latentry.support.progress.LOG_EVERY_SECONDS", 0)
    write_three_sets(pets_color={"batch_size": 6})
    job = build_definitions().resolve_job_def("pets_color")
    logged = messages(instance, job.execute_in_process(QUIET, instance=instance))
    assert [each for each in logged if "Encoding" in each[1]] == [
        ("pets_color__latent_tfrecords", "Encoding on CPU."),
        ("pets_color__latent_tfrecords", "Encoding: 6 of 12, about 1 second left"),
    ]


@pytest.mark.extended
def test_a_set_that_cannot_run_is_not_shown_as_in_sync(instance):
    materialize_all(instance)
    (daemon := Daemon(instance)).settle()
    os.rename("birds", "elsewhere")
    assert daemon.tick().success
    assert unsynced(instance) == ["birds_color/release"]
    assert "birds does not exist" in observed(instance, "birds_color/pending_changes")[0]["because"]
    os.rename("elsewhere", "birds")
    daemon.settle()
    assert unsynced(instance) == []


def test_a_set_made_with_the_users_own_function_follows_its_images():
    photo_folder()
    encode()
    with dg.DagsterInstance.ephemeral() as history:
        (daemon := Daemon(history)).settle()
        assert unsynced(history) == []
        put("photos/train/cat/new.png", 50)
        daemon.settle()
        assert "photos/release" in unsynced(history)
        assert "your own code" in observed(history, "photos/pending_changes")[0]["not_checked"]


def test_a_blocked_release_fails_with_its_reason_and_a_link_to_its_own_report(instance):
    launch(instance, "pets_color/release")
    poison("pets/cat/black.png")
    failure = launch(instance, "pets_color/release").failure_data_for_node("pets_color__release")
    assert failure.user_failure_data.description.startswith("pets_color failed its validation")
    link = latest(instance, "pets_color/validation_report")[0]["report"]
    assert failure.user_failure_data.metadata["report"].value == link
    assert observed(instance, "pets_color/release")[0]["report"] == link


def test_the_status_shows_a_hold_before_any_run_and_until_the_folder_is_back(instance):
    launch(instance, "pets_color/release")
    check = dg.AssetCheckKey(key("pets_color/release"), "not_held")
    for old, new, passed in (("pets/dog", "away", False), ("away", "pets/dog", True)):
        Path(old).rename(new)
        launch(instance, "pets_color/pending_changes")
        result = instance.get_latest_asset_check_evaluation_record(check).evaluation
        assert (result.passed, "dog is gone" in result.metadata["summary"].value) == (
            passed,
            not passed,
        )


def test_an_edit_during_a_run_leaves_the_release_unsynced(instance, monkeypatch):
    from latentry.pipeline import runner

    def edit_and_release(*arguments, publish=runner.publish):
        put("pets/cat/new.png", 50)
        launch(instance, "pets_color/pending_changes")
        return publish(*arguments)

    monkeypatch.setattr(runner, "publish", edit_and_release)
    assert launch(instance, "pets_color/release").success
    assert statuses(instance)["pets_color/release"] == "STALE"


class Steps:
    """What people do to a project. Each public method is one step of a random history."""

    def __init__(self, instance, chance):
        self._instance, self._chance, self._daemon = instance, chance, Daemon(instance)
        self._store = Store.at(".latentry")

    def _pick(self, options):
        return self._chance.choice(sorted(options))

    def _extra(self):
        return Path(self._pick(["pets/cat", "birds/jay"]), "extra.png")

    def add_or_edit_an_image(self):
        put(self._extra(), self._pick([50, 51]))

    def add_a_broken_image(self):
        put(path := self._extra(), self._pick([50, 51]))
        path.write_bytes(path.read_bytes()[:100])

    def add_an_image_that_blocks(self):
        poison(self._extra())

    def take_the_images_back(self):
        for path in Path().glob("*/*/extra.png"):
            path.unlink()

    def change_weights(self):
        set_weights(self._pick(["color", "edges"]), self._pick([1, -1, 2]))

    def edit_the_project_file(self):
        edits = [{}, {"dtype": "float16"}, {"notes": "New."}, {"validation": {"sample": 99}}]
        write_three_sets(**{self._pick(SETS): self._chance.choice(edits)})

    def withdraw_a_release(self):
        releases = self._store.releases(self._pick(SETS))
        for each in releases.usable()[-1:]:
            releases.remove(each) if self._chance.random() < 0.5 else releases.retract(each, "Bad.")

    def collect_garbage(self):
        collect_garbage(self._store, dry_run=False)

    def run_from_the_cli(self):
        with suppress(latentry.LatentryError):
            run_job(load_project(), self._pick(SETS))

    def run_without_dagster(self):
        with suppress(latentry.LatentryError):
            run_set(load_project(), self._pick(SETS))

    def run_with_another_history(self):
        job = build_definitions().resolve_job_def(self._pick(SETS))
        job.execute_in_process(QUIET, raise_on_error=False)

    def materialize_any_assets(self):
        launch(self._instance, *self._chance.sample(sorted(statuses(self._instance)), 4))

    def materialize_unsynced(self):
        if selection := unsynced(self._instance):
            launch(self._instance, *selection)

    def materialize_a_release(self):
        name = self._pick(SETS)
        if launch(self._instance, f"{name}/release").success:
            self._assert_agreement([name])
            assert forecast_set(load_project(), name).up_to_date
        else:
            assert "finite" in latest(self._instance, f"{name}/validation_report")[0]["problems"]

    def observe_the_sources(self):
        launch(self._instance, *SOURCES, raise_on_error=True)
        self._assert_agreement(SETS)

    def wait_for_the_sensor(self):
        self._daemon.settle()
        self._assert_agreement(SETS)

    def _assert_agreement(self, names):
        shown, project = statuses(self._instance), load_project()
        assert {name: shown[f"{name}/release"] == "FRESH" for name in names} == {
            name: forecast_set(project, name).up_to_date for name in names
        }


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(SCALE))
@pytest.mark.weekly
def test_the_status_agrees_with_a_dry_run_after_any_history(instance, seed):
    chance = random.Random(seed)
    steps = Steps(instance, chance)
    materialize_all(instance)
    names = [name for name in vars(Steps) if not name.startswith("_")]
    for name in [*chance.sample(names * 2, 2 * len(names)), "wait_for_the_sensor"]:
        print(name)
        getattr(steps, name)()


def test_each_release_shows_its_accuracy_as_a_number(instance):
    for seed in range(12, 24):
        put(f"pets/{'dog' if seed % 2 else 'cat'}/{seed}.png", seed)
    launch(instance, "pets_color/release")
    set_weights("color", 2)
    run_set(load_project(), "pets_color")  # outside Dagster, as in a training loop
    Daemon(instance).tick()
    shown = latest(instance, "pets_color/release")
    assert [each["version"] for each in shown] == ["2.0.0", "1.0.0"]
    for each in shown:
        accuracy = latentry.load(f"pets_color@{each['version']}").report.quality.latents
        assert (each["knn_accuracy"], each["linear_accuracy"]) == (accuracy.knn, accuracy.linear)


@pytest.mark.extended
def test_a_lost_history_is_rebuilt_from_the_store(instance):
    materialize_all(instance)
    put("birds/jay/new.png", 50)
    shutil.rmtree(".latentry/outputs")
    with dg.DagsterInstance.ephemeral() as history:
        Daemon(history).settle()
        shown = statuses(history)
        assert [shown[f"{name}/release"] for name in SETS] == ["FRESH", "FRESH", "STALE"]
        assert [name for name in unsynced(history) if "birds" not in name] == []
    assert version("birds_color") == "1.0.0"
