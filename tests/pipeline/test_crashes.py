"""Kills, races, a full disk and Ctrl-C, with real processes."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

import latentry
from latentry.store.fs import locate
from support import (
    ROOT,
    assert_same,
    assert_same_rows,
    background,
    numpy_project,
    photo_folder,
    put,
    python,
    wait_for,
)

FAULTY = ROOT / "tests/faulty_run.py"
RUN = ("-m", "latentry", "run", "--json")


def restore():
    shutil.rmtree(".latentry")
    shutil.copytree("before", ".latentry")


def survive(cli, fault, points):
    """One release exists, and new weights and images are about to make a second."""
    photo_folder()
    numpy_project(batch_size=4)
    cli("run")
    shutil.copytree(".latentry", "before")
    put("photos/train/cat/new.png", 50)
    numpy_project(batch_size=4, scale=2)
    restore()
    moments = int(python(FAULTY, fault, 0).err.split()[-1])
    expected = latentry.load(shutil.copytree(latentry.load("photos").path, "./expected"))
    outcomes = []
    for stretch in np.array_split(np.arange(1, moments), points):  # a seeded point in each
        restore()
        point = np.random.default_rng(stretch[0]).choice(stretch)
        stopped = python(FAULTY, fault, point, code=-signal.SIGKILL if fault == "kill" else 1)
        versions = [release["version"] for release in cli("ls", "--json").json]
        assert versions in (["1.0.0"], ["1.0.0", "2.0.0"])
        for version in versions:
            cli("verify", f"photos@{version}")
        rerun = cli("run", "--json").json
        assert rerun["version"] == "2.0.0"
        assert_same(latentry.load("photos"), expected)
        assert not cli("gc", "--json").json["run_in_progress"]
        outcomes.append((len(versions), rerun["encoded"], stopped.err))
    print(sorted(outcome[:2] for outcome in outcomes))
    return outcomes


@pytest.mark.parametrize(
    "points",
    [pytest.param(5, marks=pytest.mark.extended), pytest.param(50, marks=pytest.mark.slow)],
)
def test_sigkill_anywhere(cli, points):
    encoded_again = {encoded for _, encoded, _ in survive(cli, "kill", points)}
    assert {0, 13} <= encoded_again


def copy_of(store, target):
    """On a disk, files that were hard links to each other become separate."""
    for name, _ in locate(store).walk():
        (locate(target) / name).copy_from(locate(store) / name)
    return target


def two_releases_and_a_change(cli, store):
    photo_folder()
    numpy_project(shards="append")
    for seed in (50, 51):
        cli("run", "--store", store)
        put(f"photos/train/cat/{seed}.png", seed)
    cli("run", "--store", "fresh")


def assert_recovers(cli, store):
    for _ in range(2):
        for release in cli("ls", "--json", "--store", store).json:
            cli("verify", f"photos@{release['version']}", "--store", store)
        cli("run", "--store", store)
        assert not cli("gc", "--json", "--store", store).json["run_in_progress"]
    assert_same_rows(latentry.load("photos", store=store), latentry.load("photos", store="fresh"))


@pytest.mark.parametrize(
    "points",
    [pytest.param(1, marks=pytest.mark.extended), pytest.param(12, marks=pytest.mark.slow)],
)
def test_sigkill_while_appending_removing_or_cleaning_up(cli, new_store, points):
    two_releases_and_a_change(cli, before := new_store())
    for command in (["run"], ["rm", "photos@1.0.0", "--yes"], ["gc"]):
        after = copy_of(before, new_store())
        moments = int(python(FAULTY, "kill", 0, *command, "--store", after).err.split()[-1])
        for point in np.linspace(1, moments, points + 2)[1:-1].round():
            store = copy_of(before, new_store())
            python(FAULTY, "kill", int(point), *command, "--store", store, code=-signal.SIGKILL)
            assert_recovers(cli, store)
        before = after


@pytest.mark.extended
def test_appending_runs_race_each_other_and_rm_retract_and_gc(cli, new_store):
    two_releases_and_a_change(cli, store := new_store())
    # Each run stops once it has chosen the shards to share, until the others have had their turn.
    pausing = (
        "import os, time; from latentry.cli import main\n"
        "from latentry.pipeline.latent_tfrecords import assemble as a; plain = a._write_shard\n"
        "def write(*arguments):\n"
        "    open(f'waiting/{os.getpid()}', 'w').close()\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
        "    return plain(*arguments)\n"
        "a._write_shard = write; main()"
    )
    Path("waiting").mkdir()
    command, pipe = ("-c", pausing, "run", "--json", "--store", store), {"stdout": subprocess.PIPE}
    with background(*command, **pipe) as a, background(*command, **pipe) as b:
        wait_for(lambda: len(os.listdir("waiting")) == 2)
        for version in ("1.0.0", "1.1.0"):
            cli("rm", f"photos@{version}", "--yes", "--store", store)
        assert cli("gc", "--json", "--store", store).json["run_in_progress"]
        Path("go").touch()
        summaries = [json.loads(each.communicate(timeout=200)[0]) for each in (a, b)]
    assert sorted(each["published"] for each in summaries) == [False, True]
    assert_recovers(cli, store)

    put("photos/val/cat/late.png", 52)
    Path("go").unlink()
    with background(*command, stderr=subprocess.PIPE, text=True) as late:
        wait_for(lambda: len(os.listdir("waiting")) == 3)
        cli("retract", "photos", "--reason", "Faulty.", "--store", store)
        Path("go").touch()
        assert "has been retracted since" in late.communicate(timeout=200)[1]
    assert cli("run", "--json", "--store", store).json["encoded"] == 15


@pytest.mark.extended
def test_a_full_disk(cli):
    for *_, error in survive(cli, "full", 2):
        assert "is full" in error
        assert "Traceback" not in error


@pytest.mark.extended
def test_racing_runs_and_a_shared_encoder(cli):
    photo_folder()
    numpy_project()
    project = yaml.safe_load(Path("latentry.yaml").read_text())
    project["latents"]["twin"] = dict(project["latents"]["photos"])
    Path("latentry.yaml").write_text(yaml.safe_dump(project))
    Path("meet").mkdir()
    with Path("model.py").open("a") as module:  # so that the three really overlap
        module.write("import os, time\nopen(f'meet/{os.getpid()}', 'w').close()\n")
        module.write("while len(os.listdir('meet')) < 3: time.sleep(0.001)\n")
    pipe = {"stdout": subprocess.PIPE}
    with (
        background(*RUN, "photos", **pipe) as a,
        background(*RUN, "photos", **pipe) as b,
        background(*RUN, "twin", **pipe) as c,
    ):
        summaries = [json.loads(each.communicate(timeout=120)[0]) for each in (a, b, c)]
    assert [each["version"] for each in summaries] == ["1.0.0"] * 3
    assert sorted(each["published"] for each in summaries[:2]) == [False, True]
    assert os.listdir(".latentry/checkpoints/enc") == ["1.0.0"]
    cli("run", "photos", "--store", "fresh")
    for name in ("photos", "twin"):
        assert_same(latentry.load(name), latentry.load("photos", store="fresh"))


@pytest.mark.extended
def test_ctrl_c_stops_an_encoder_that_would_never_end(cli):
    photo_folder()
    numpy_project()
    Path("model.py").write_text(
        "import time\n"
        "def encode(images):\n"
        "    if len(images) > 2:\n"
        "        open('started', 'w').close()\n"
        "        time.sleep(3600)\n"
        "    return images.mean((1, 2))\n"
    )
    with background(*RUN, stderr=subprocess.PIPE, text=True) as process:
        wait_for(Path("started").exists)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert cli("ls", "--json").json == []


def test_a_run_leaves_the_programs_sigterm_handler_in_place():
    photo_folder()
    before = signal.signal(signal.SIGTERM, handler := lambda *_: None)
    try:
        latentry.encode("photos", name="photos", encoder=lambda x: x.mean((1, 2)), size=16)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)
