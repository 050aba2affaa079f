"""Where Dagster's history is kept, and how `gc` prunes it. These runs are real processes."""

import os
from pathlib import Path

import dagster as dg
import pytest
from sqlalchemy import Engine, event

from latentry.store.fs import locate
from support import numpy_project, photo_folder, put, python
from three_sets import unsynced, write_three_sets


@dg.asset
def mine():
    return 1


@pytest.mark.extended
@pytest.mark.job
@pytest.mark.weekly
def test_the_history_lives_where_the_project_says_and_gc_prunes_it(cli):
    write_three_sets({"history": "local/history"})
    run = (  # not through the CLI, which starts no job when there is nothing to do
        "from latentry.api.job import run_job; from latentry.project.loading import load_project\n"
        "for _ in range(3): run_job(load_project(), 'pets_color')"
    )
    python("-c", run)
    put("pets/cat/new.png", 50)
    python("-c", run)
    assert not Path(".latentry/dagster").exists()
    home = locate("local/history")
    with dg.DagsterInstance.from_config(home.url) as instance:
        for _ in range(2):
            dg.materialize([mine], instance=instance)
        runs, shown = (
            [each.run_id for each in instance.get_runs(ascending=True)],
            unsynced(instance),
        )
    before = home.size()

    assert cli("gc", "--json").json["runs"] == 0
    assert cli("gc", "--runs-older-than", 1, "--json").json["runs"] == 0
    assert cli("gc", "--runs-older-than", 0, "--dry-run", "--json").json["runs"] == 4
    freed = cli("gc", "--runs-older-than", 0, "--json").json["by_kind"]["run history"]
    assert home.size() < 0.6 * before
    assert freed == pytest.approx(before - home.size(), rel=0.1)
    with dg.DagsterInstance.from_config(home.url) as instance:
        # The run that published the current release, the last one, and the user's own.
        assert [each.run_id for each in instance.get_runs(ascending=True)] == [runs[3], *runs[5:]]
        assert unsynced(instance) == shown


@pytest.mark.extended
@pytest.mark.job
def test_the_variable_overrides_the_project_file(cli, monkeypatch):
    write_three_sets({"history": "s3://bucket/history"})
    assert "need a folder on a local disk" in cli("init", code=2).err
    monkeypatch.setenv("LATENTRY_HISTORY", "elsewhere")
    python("-m", "latentry", "run", "pets_color")
    assert "history" in os.listdir("elsewhere")


@pytest.mark.parametrize(
    ("storage", "cause"),
    [
        ("sqlite: {base_dir: {env: NOT_SET}}", '"NOT_SET" which is not set'),
        ("custom: {module: not_installed, class: Storage}", "not_installed"),
    ],
)
@pytest.mark.job
def test_settings_that_dagster_cannot_use_give_one_line(cli, storage, cause):
    write_three_sets({"history": "history"})
    Path("history").mkdir()
    Path("history/dagster.yaml").write_text(f"storage:\n  {storage}")
    [line] = cli("gc", "--runs-older-than", 1, code=1).err.splitlines()
    assert "history/dagster.yaml" in line
    assert cause in line


@pytest.mark.job
@pytest.mark.extended
def test_a_disk_that_fills_under_the_history_gives_the_plain_message(cli):
    def limit_pages(connection, _):
        connection.execute("PRAGMA max_page_count = 1")  # no more than it has

    photo_folder()
    numpy_project()
    cli("run")
    put("photos/train/cat/new.png", 50)
    event.listen(Engine, "connect", limit_pages)
    try:
        error = cli("run", code=1).err
    finally:
        event.remove(Engine, "connect", limit_pages)
    assert "disk is full" in error
    assert "Traceback" not in error
