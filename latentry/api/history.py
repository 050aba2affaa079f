"""Find, create, update and prune the history that Dagster keeps of a project."""

import os
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import dagster as dg

from latentry.assets.event_log import EventLog
from latentry.assets.graph import DESCRIPTIONS, Graph
from latentry.assets.store_events import unchecked_set
from latentry.errors import LatentryError, SpecError, causes, is_full_disk
from latentry.schemas import Project
from latentry.store.fs import Disk, locate, user_cache
from latentry.store.layout import Store
from latentry.support.digests import digest_values

_SETTINGS_FILE = "dagster.yaml"
_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false # the dialog that asks a new user for an email address
# Capturing would take the terminal away from the progress bars.
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
python_logs:
  python_log_level: INFO # or every event of a run is printed too
retention:
  sensor:
    purge_after_days: {skipped: 1}
"""
_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_OUR_STEPS = tuple(f"__{kind}" for kind in (*DESCRIPTIONS, "checks"))


class Pruned(NamedTuple):
    runs: int
    size: int


def history_folder(store: Store, chosen: str | None) -> Disk:
    """Return the chosen folder, or else the store's. SQLite needs a local disk."""
    if not chosen and isinstance(store.root, Disk):
        return store.root / "dagster"
    folder = locate(chosen or user_cache() / f"dagster-{digest_values(store.root.url)}")
    if not isinstance(folder, Disk) or folder.is_file():
        raise SpecError(
            f"history is {folder}, but Dagster's databases need a folder on a local disk."
        )
    return folder


def dagster_home(store: Store, chosen: str | None) -> Path:
    """Return the history's folder, ready to be a `DAGSTER_HOME`."""
    store.prepare()
    home = history_folder(store, chosen)
    if not home.is_dir():
        # Built elsewhere first, so that neither a kill nor a racing run leaves half a database.
        with home.scratch() as staged:
            staged.mkdir()
            (staged / _SETTINGS_FILE).write_text(_SETTINGS)
            dg.DagsterInstance.from_config(str(staged)).dispose()
            with suppress(OSError):
                staged.rename(home.path)
    elif not (home / _SETTINGS_FILE).is_file():
        (home / _SETTINGS_FILE).create(_SETTINGS.encode())
    _share_databases(home.path)
    return home.path


def _share_databases(home: Path) -> None:
    """Let those who may write to the folder write to its databases, which SQLite does not."""
    allowed = home.stat().st_mode & 0o666
    events = home / "history" / "runs"
    for file in (*home.glob("*/*.db"), events / "index.db", events / ".db"):  # for runless events
        with suppress(OSError):  # only its owner can
            if not file.exists():
                file.touch()
            file.chmod(file.stat().st_mode | allowed)
        if file.exists() and not os.access(file, os.W_OK, effective_ids=True):
            raise LatentryError(
                f"You may not write to Dagster's history, {file}. Ask its owner for chmod -R g+w "
                f"{home}, or keep your own with LATENTRY_HISTORY."
            )


def open_instance(store: Store, chosen: str | None) -> dg.DagsterInstance:
    home = dagster_home(store, chosen)
    try:
        return dg.DagsterInstance.from_config(str(home))
    except Exception as error:  # each kind of storage has errors of its own
        if is_full_disk(error):
            raise
        reason = " ".join(str(list(causes(error))[-1]).split())
        raise LatentryError(
            f"Cannot open Dagster's history with the settings in {home / _SETTINGS_FILE}: {reason}"
        ) from error


def record_releases(project: Project) -> None:
    """Add the releases that were made without this history, such as by `encode`."""
    store = Store.at(project.store)
    with open_instance(store, project.history) as instance:
        events = EventLog(instance, Graph(project))
        for name in project.latents:
            events.report(unchecked_set(events, store, name))


def prune_history(store: Store, chosen: str | None, days: float, dry_run: bool) -> Pruned:
    """Delete Latentry's older runs, except those that an asset's status comes from."""
    if not (home := history_folder(store, chosen)).is_dir():
        return Pruned(0, 0)
    with open_instance(store, chosen) as instance:
        runs = _old_runs(instance, datetime.now(UTC) - timedelta(days=days))
        # Dagster empties a deleted run's own database, but leaves the file.
        files = [f for run in runs for f in home.path.glob(f"history/runs/{run}.db*")]
        if dry_run or not runs:
            return Pruned(len(runs), sum(file.stat().st_size for file in files))
        before = home.size()
        for run in runs:
            instance.delete_run(run)
    for run in runs:
        for file in home.path.glob(f"history/runs/{run}.db*"):
            file.unlink()
    _compact(home.path / "history", runs)
    return Pruned(len(runs), max(before - home.size(), 0))


def _old_runs(instance: dg.DagsterInstance, cutoff: datetime) -> list[str]:
    needed = {
        record.run_id
        for key in instance.get_asset_keys()
        for fetch in (instance.fetch_materializations, instance.fetch_observations)
        for record in fetch(key, limit=1).records
    }
    old = instance.get_runs(dg.RunsFilter(statuses=_FINISHED, updated_before=cutoff))
    return [run.run_id for run in old if run.run_id not in needed and _is_ours(instance, run)]


def _is_ours(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Return whether all of a run's steps are Latentry's. The user's jobs may share the history."""
    if not run.execution_plan_snapshot_id:
        return False
    plan = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    return all(step.key.endswith(_OUR_STEPS) for step in plan.steps)


def _compact(folder: Path, runs: list[str]) -> None:
    """Delete the results of the runs' checks, which Dagster keeps, and shrink the files."""
    if (index := folder / "runs" / "index.db").is_file():  # it is not, with PostgreSQL
        with closing(sqlite3.connect(index, timeout=60)) as database:
            with database:
                delete = "DELETE FROM asset_check_executions WHERE run_id = ?"
                database.executemany(delete, [(run,) for run in runs])
            database.execute("VACUUM")
