"""A command with nothing to do ends before Dagster starts, but only then."""

import os
import shutil
from pathlib import Path

import pytest

from latentry.api import job
from support import flip_bit, numpy_project, photo_folder, put, python


@pytest.fixture
def jobs(cli, monkeypatch):
    """The jobs that have run since the set was released."""
    photo_folder(count=6)
    numpy_project()
    cli("run")
    started, execute = [], job.execute_job
    monkeypatch.setattr(job, "execute_job", lambda *given: started.append(1) or execute(*given))
    return started


def test_it_prints_what_the_job_would_without_importing_dagster(cli, jobs):
    script = (
        "import atexit, sys; from latentry.cli import main\n"
        "atexit.register(lambda: print('dagster' in sys.modules, file=sys.stderr)); main()"
    )
    early = python("-c", script, "run")
    assert early.err.endswith("False\n")
    early_fields = cli("run", "--json").json
    assert not jobs
    shutil.rmtree(".latentry/outputs")
    assert cli("run").out == early.out
    shutil.rmtree(".latentry/outputs")
    assert cli("run", "--json").json == early_fields
    assert len(jobs) == 2


def edit_in_place(_):
    path = Path("photos/train/cat/0.png")
    before = path.stat()
    put(path, 70)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def fail_and_undo(cli):
    numpy_project(validation={"block": {"class_imbalance": 0.5}})
    cli("run", code=1)
    numpy_project()


CHANGES = {
    "an image": edit_in_place,
    "the weights": lambda _: numpy_project(scale=2),
    "the dtype": lambda _: numpy_project(dtype="float16"),
    "the shards": lambda _: numpy_project(shards="append"),
    "the version": lambda _: numpy_project(version="3.0.0"),
    "the notes": lambda _: numpy_project(notes="New."),
    "the checkpoint's version": lambda _: numpy_project(encoder_version="2.0.0"),
    "the validation": lambda _: numpy_project(validation={"thumbnails": False}),
    "the pixels to keep": lambda cli: (
        cli("gc"),
        numpy_project(images={"path": "photos", "keep_tensors": True}),
    ),
    "a retraction": lambda cli: cli("retract", "photos@1.0.0", "--reason", "wrong"),
    "a blocked run": fail_and_undo,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_runs_the_job(cli, jobs, change):
    CHANGES[change](cli)
    jobs.clear()
    cli("run")
    assert jobs


def test_a_damaged_shard_is_still_found(cli, jobs):
    flip_bit(next(Path(".latentry/releases").rglob("*train.tfrecord*")), 30)
    assert "changed after it was released" in cli("run", code=1).err


def test_rejected_images_are_tried_again(cli, jobs):
    Path("photos/train/cat/bad.png").write_bytes(Path("photos/train/cat/0.png").read_bytes()[:60])
    numpy_project(images={"path": "photos", "max_rejected": 0.5})
    cli("run")
    assert cli("run", "--json").json["rejected"] == 1
    assert len(jobs) == 2
