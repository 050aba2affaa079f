import threading
import time
from pathlib import Path

import dagster as dg
import pytest

import latentry
from latentry.assets import build_definitions, sensors
from latentry.pipeline import watching
from latentry.store.fs.disk import Disk
from support import first_by_default, put
from three_sets import (
    SETS,
    Daemon,
    launch,
    observed,
    poison,
    set_weights,
    unsynced,
    write_three_sets,
)


@pytest.fixture
def updater(instance):
    assert [each.name for each in build_definitions().sensors if "auto" in each.name] == []
    write_three_sets(pets_color={"auto_update": True})
    daemon = Daemon(instance, "pets_color_auto_update")
    assert daemon.settle() == 1
    return daemon


def version():
    return latentry.load("pets_color").version


def test_auto_update_waits_until_the_files_stop_changing(updater):
    for seed in (50, 51, 52):
        put(f"pets/cat/{seed}.png", seed)
        assert not updater.tick()
        assert "stop changing" in updater.reason
    assert updater.tick().success
    assert (version(), len(latentry.load("pets_color")["train"])) == ("1.1.0", 15)
    assert updater.settle() == 0


@pytest.mark.parametrize(
    "change",
    first_by_default(
        lambda: set_weights("color", 5),
        lambda: Path("color.py").write_text(Path("color.py").read_text().replace("255", "256")),
        lambda: write_three_sets(pets_color={"auto_update": True, "dtype": "float16"}),
    ),
)
def test_auto_update_follows_the_weights_the_code_and_the_spec(updater, change):
    change()
    assert updater.settle() == 1
    assert version() == "2.0.0"


@pytest.mark.extended
def test_naming_another_function_of_the_module_is_a_change(updater, instance):
    with open("color.py", "a") as module:
        module.write("def large(images):\n    return encode(images) * 2\n")
    updater.settle()
    (status := Daemon(instance)).settle()
    assert "pets_color/release" not in unsynced(instance)
    project = Path("latentry.yaml")
    project.write_text(project.read_text().replace("color:encode", "color:large"))
    status.settle()
    assert {"color/encoder_checkpoint", "pets_color/release"} <= set(unsynced(instance))
    assert (updater.settle(), version()) == (1, "2.0.0")


def test_a_tick_reads_no_file_and_runs_no_encoder(updater, instance, monkeypatch):
    put("pets/cat/new.png", 50)
    Path("color.py").write_text("open('imported', 'w')")
    status, opened = Daemon(instance), []
    for method in ("open", "read"):
        original = getattr(Disk, method)
        monkeypatch.setattr(Disk, method, lambda f, call=original: opened.append(f.url) or call(f))
    assert [bool(each.evaluate()) for each in (updater, updater, status)] == [False, True, True]
    assert [url for url in opened if ".latentry" not in url] == []
    assert not Path("imported").exists()


@pytest.mark.extended
def test_a_failed_run_is_tried_three_times(updater):
    poison("pets/cat/black.png")
    assert updater.settle() == 3
    assert "3 runs have failed" in updater.reason
    put("pets/cat/black.png", 50)
    assert updater.settle() == 1
    assert version() == "1.1.0"


@pytest.mark.extended
def test_a_run_that_was_killed_counts_as_failed(updater, instance, monkeypatch):
    put("pets/cat/new.png", 50)
    assert [bool(updater.evaluate()) for _ in range(2)] == [False, True]
    tags = {"dagster/sensor_name": updater.sensor.name}
    instance.add_run(dg.DagsterRun("pets_color", tags=tags, status=dg.DagsterRunStatus.STARTED))
    assert not updater.tick()
    assert "has not finished" in updater.reason
    monkeypatch.setattr(sensors, "_SILENT_SECONDS", 0)
    assert updater.tick().success


def test_auto_update_holds_a_release_once_and_the_launchpad_accepts_it(updater, instance):
    Path("pets/cat/0.png").unlink()
    Path("pets/cat/2.png").unlink()
    assert updater.settle() == 1
    assert (version(), "not_held" in updater.reason) == ("1.0.0", True)
    assert not launch(instance, "pets_color/release").success
    config = {"ops": {"pets_color__release": {"config": {"accept": True}}}}
    assert launch(instance, "pets_color/release", run_config=config).success
    assert "accepted: 2 of the 12 images" in latentry.load("pets_color").release_notes["1.1.0"]


def test_auto_update_publishes_nothing_if_files_arrive_after_its_request(updater, monkeypatch):
    put("pets/cat/50.png", 50)
    updater.tick()

    def then_a_file_arrives(evaluate=updater.evaluate):
        requests = evaluate()
        put("pets/cat/51.png", 51)
        return requests

    with monkeypatch.context() as patch:
        patch.setattr(updater, "evaluate", then_a_file_arrives)
        assert not updater.tick().success
    assert version() == "1.0.0"
    assert updater.settle() == 1
    assert (version(), len(latentry.load("pets_color")["train"])) == ("1.1.0", 14)


@pytest.mark.extended
def test_the_status_is_checked_when_a_long_copy_starts_and_when_it_ends(instance):
    assert Daemon(instance).settle() == 0  # nothing was released yet
    launch(instance, "pets_color/release", "birds_color/release")
    (daemon := Daemon(instance)).settle()
    requested = []
    for seed in (50, 51, 52, None, None):
        if seed:
            put(f"birds/jay/{seed}.png", seed)
        result = daemon.tick()
        requested.append(result and [key.path[0] for key in result.dagster_run.asset_selection])
    assert requested == [["birds_color"], None, None, ["birds_color"], None]
    assert "birds_color/release" in unsynced(instance)


def test_a_listing_that_outlasts_a_tick_goes_on_in_the_background(monkeypatch):
    monkeypatch.setattr(watching, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(watching, "_QUICK_SECONDS", 0)
    poller, finished, calls = watching.Poller(), threading.Event(), []

    def listing():
        calls.append(finished.wait())
        return "stamps"

    assert [poller.poll(listing), poller.poll(listing)] == [None, None]
    finished.set()
    time.sleep(0.05)
    assert [poller.poll(listing), poller.poll(listing)] == ["stamps", None]  # and then it rests
    assert len(calls) == 1


@pytest.mark.extended
def test_auto_update_does_not_repeat_a_retracted_release(updater, instance, cli):
    put("pets/cat/wrong.png", 50)
    updater.settle()
    cli("retract", "pets_color", "--reason", "Not a cat.")
    assert (
        "content of pets_color@1.1.0, which was retracted: Not a cat."
        in cli("run", "pets_color", "--dry-run").out
    )
    Path("unrelated.py").touch()
    updater.settle()
    assert version() == "1.0.0"
    Path("pets/cat/wrong.png").rename("pets/dog/right.png")
    updater.settle()
    assert version() == "1.2.0"


def test_an_invalid_project_file_shows_on_every_set_until_it_is_fixed(updater, instance):
    (status := Daemon(instance)).settle()
    write_three_sets(pets_color={"dtpye": "float16"})
    for daemon in (updater, status, status):
        assert not daemon.tick()
        assert "Did you mean dtype?" in daemon.reason
    write_three_sets()
    assert "pets_color/release" in unsynced(instance)
    for name in SETS:
        shown = [each.get("because", "") for each in observed(instance, f"{name}/pending_changes")]
        assert [text for text in shown if "dtpye" in text] == shown[:1]
    status.settle()
    assert "pets_color/release" not in unsynced(instance)
    assert not any("dtpye" in str(observed(instance, f"{n}/pending_changes")[0]) for n in SETS)


@pytest.mark.parametrize("file", [None, "latentry.yaml"])
def test_the_status_sensor_keeps_its_name_when_sets_come_and_go(file):
    """Dagster keeps whether a sensor is stopped under its name."""
    write_three_sets()
    names = {sensor.name for sensor in build_definitions(file).sensors}
    write_three_sets({"latents": {"aardvarks": SETS["pets_color"]}})
    assert {sensor.name for sensor in build_definitions(file).sensors} == names
