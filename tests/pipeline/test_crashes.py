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
from support import (
    ROOT,
    assert_same,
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


@pytest.mark.extended
def test_a_full_disk(cli):
    for *_, error in survive(cli, "full", 2):
        assert "is full" in error
        assert "Traceback" not in error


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
