"""Whatever has happened before, the release equals a fresh build."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import latentry
from latentry.api.run import run_set
from latentry.dataset.latents import Latents
from latentry.pipeline.latent_tfrecords import shard_plan
from latentry.project.loading import load_project
from latentry.store.cleanup import collect_garbage, remove_release
from latentry.store.layout import Store
from latentry.store.verification import verify
from support import SCALE, assert_same, assert_same_rows, bucket, numpy_project, photo_folder, put

paths = st.builds(
    "photos/{}/{}/{}.png".format,
    st.sampled_from(["train", "val"]),
    st.sampled_from("ab"),
    st.integers(0, 2),
)


def files():
    return sorted(Path("photos").rglob("*.png"))


def rows_of(release):
    return [
        (row["id"], row["latent"].tolist()) for rows in Latents(release).values() for row in rows
    ]


class History(RuleBasedStateMachine):
    def __init__(self, store, shards):
        super().__init__()
        os.chdir(tempfile.mkdtemp(dir="."))
        self.store, self.released = Store.at(store), {}
        self.options = {"shards": shards, "extra": {"store": store}}
        self.releases = self.store.releases("photos")
        photo_folder(count=6)
        numpy_project(**self.options)
        self.run()

    @rule(path=paths, seed=st.integers(0, 8))
    def add(self, path, seed):
        put(path, seed)

    @rule(which=st.integers(0, 99), seed=st.integers(0, 8))
    def edit(self, which, seed):
        put(files()[which % len(files())], seed)

    @precondition(lambda _: len(files()) > 2)
    @rule(which=st.integers(0, 99), to=st.none() | paths)
    def delete_or_rename(self, which, to):
        file = files()[which % len(files())]
        os.renames(file, to) if to else file.unlink()

    @rule(scale=st.integers(1, 3))
    def change_weights(self, scale):
        numpy_project(scale=scale, **self.options)

    @rule()
    def clean_up(self):
        collect_garbage(self.store, dry_run=False)

    @precondition(lambda self: self.releases.versions())
    @rule(which=st.integers(0, 99), retract=st.booleans())
    def withdraw(self, which, retract):
        version = (versions := self.releases.versions())[which % len(versions)]
        if retract and version in self.releases.usable():
            self.releases.retract(version, "Faulty.")
        else:
            remove_release(self.releases, version)

    @rule(path=paths, seed=st.integers(0, 8))
    def add_and_run(self, path, seed):
        self.add(path, seed)
        self.run()

    @rule()
    def run(self):
        version = run_set(load_project(), "photos", accept=True).metadata.version
        self.released.setdefault(version, rows_of(self.releases.get(version)))

    def teardown(self):
        self.run()
        classes = list(self.releases.latest().metadata.classes)  # which follow the history
        numpy_project(images={"path": "photos", "classes": classes}, **self.options)
        run_set(load_project(store="fresh"), "photos")
        same = assert_same_rows if self.options["shards"] == "append" else assert_same
        same(latentry.load("photos"), latentry.load("photos", store="fresh"))
        self.clean_up()
        for release in map(self.releases.get, self.releases.versions()):
            assert verify(release) == {}
            assert rows_of(release) == self.released[release.metadata.version]
        os.chdir("..")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("shards", "on_s3", "examples"),
    [("sorted", False, 4), ("append", False, 2), ("append", True, 1)],
)
def test_any_history_gives_a_fresh_build(request, monkeypatch, shards, on_s3, examples):
    monkeypatch.setattr("latentry.tfrecord.shards.SHARD_BYTES", 3 * 48)
    monkeypatch.setattr(shard_plan, "MAX_SMALL_SHARDS", 2)
    if on_s3:
        request.getfixturevalue("s3")
    run_state_machine_as_test(
        lambda: History(bucket().url if on_s3 else ".latentry", shards),
        settings=settings(max_examples=examples * SCALE, stateful_step_count=14),
    )
