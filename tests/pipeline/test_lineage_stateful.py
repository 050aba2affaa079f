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
from latentry.project.loading import load_project
from latentry.store.cleanup import collect_garbage
from latentry.store.layout import Store
from support import assert_same, numpy_project, photo_folder, put

SCALE = int(os.environ.get("LATENTRY_TEST_SCALE", "1"))
paths = st.builds(
    "photos/{}/{}/{}.png".format,
    st.sampled_from(["train", "val"]),
    st.sampled_from("ab"),
    st.integers(0, 2),
)


def files():
    return sorted(Path("photos").rglob("*.png"))


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        os.chdir(tempfile.mkdtemp(dir="."))
        photo_folder(count=4)
        numpy_project()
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
        numpy_project(scale=scale)

    @rule()
    def clean_up(self):
        collect_garbage(Store.at(".latentry"), dry_run=False)

    @rule()
    def run(self):
        run_set(load_project(), "photos")

    def teardown(self):
        self.run()
        run_set(load_project(store="fresh"), "photos")
        assert_same(latentry.load("photos"), latentry.load("photos", store="fresh"))
        os.chdir("..")


@pytest.mark.extended
def test_any_history_gives_a_fresh_build():
    run_state_machine_as_test(
        History, settings=settings(max_examples=4 * SCALE, stateful_step_count=14)
    )
