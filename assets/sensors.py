"""The sensors that keep each release's status current, and that update sets with `auto_update`.

A tick only lists files. Hashing them and loading models is left to the runs that it requests.
"""

import time
from collections.abc import Callable
from typing import Any

import dagster as dg
from pydantic import BaseModel

from latentry.assets.event_log import EventLog
from latentry.assets.graph import SETTLED, Graph
from latentry.assets.status import invalid_project, shows_invalid_project
from latentry.errors import SpecError
from latentry.pipeline.watching import Poller, input_stamps
from latentry.resources.shared import RESOURCES
from latentry.schemas import Project, Report
from latentry.store.layout import Store
from latentry.store.leases import holders
from latentry.store.outputs import find_in_run
from latentry.support.digests import digest_values

_MAX_ATTEMPTS = 3

_SENSOR_TAG = "dagster/sensor_name"
_SILENT_SECONDS = 300

Stamps = dict[str, str]  # by set


class _Cursor(BaseModel):
    seen: Stamps = {}  # by the last tick
    changing: set[str] = set()  # the sets whose stamps that tick found changed
    requested: Stamps = {}
    last_request: list[str] = []
    attempts: int = 0

    @classmethod
    def of(cls, context: dg.SensorEvaluationContext) -> "_Cursor":
        return cls.model_validate_json(context.cursor or "{}")

    def observe(self, stamps: Stamps) -> None:
        self.changing = {name for name in stamps if stamps[name] != self.seen.get(name)}
        self.seen = stamps

    def request(self, names: list[str]) -> None:
        is_retry = all(self.requested.get(name) == self.seen[name] for name in names)
        self.attempts = self.attempts + 1 if is_retry else 1
        self.requested |= {name: self.seen[name] for name in names}
        self.last_request = names

    def unrequested(self, failed: bool) -> list[str]:
        """Return the sets that have changed, and those of a failed run that may be tried again."""
        retry = self.last_request if failed and self.attempts < _MAX_ATTEMPTS else []
        return [n for n, stamp in self.seen.items() if stamp != self.requested.get(n) or n in retry]


def status_sensor(graph: Graph, reload: Callable[[], Project], sensor: str) -> dg.SensorDefinition:
    """`reload` reads the project again, since the sensor outlives edits to the project file."""
    sets = sorted(graph.project.latents)
    poller: Poller[Stamps] = Poller()

    @dg.sensor(
        name=sensor,
        asset_selection=[dg.AssetKey([name, "pending_changes"]) for name in sets],
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def status(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Check whether a set has something to publish, when its files or releases change."""
        events = EventLog(context.instance, graph)
        try:
            project, cursor = reload(), _Cursor.of(context)
        except SpecError as error:
            events.report(invalid_project(events, error))
            return _skip(_Cursor(), str(error))  # so that every set is checked once it is fixed
        store, was_changing = _store(context, project), cursor.changing
        # A set that was never released shows as such, without a scan.
        names = [
            name
            for name in sets
            if name in project.latents
            and (
                events.version((name, "release"))
                or store.releases(name).versions()
                or shows_invalid_project(events, name)
            )
        ]
        if (stamps := poller.poll(lambda: input_stamps(store, project, names))) is None:
            return dg.SensorResult(skip_reason="Waiting for a listing of the files.")
        cursor.observe({n: digest_values(s, _outputs(events, store, n)) for n, s in stamps.items()})
        outcome = _last_outcome(context.instance, sensor, store) if cursor.attempts else None
        due = cursor.unrequested(failed=outcome in ("failed", "canceled"))
        # While files keep changing, one check at the start and one at the end are enough.
        due = [name for name in due if name not in was_changing & cursor.changing]
        if outcome == "running" or not due:
            return _skip(cursor, "A check is running." if due else "Nothing has changed.")
        selection = [dg.AssetKey([name, "pending_changes"]) for name in due]
        return _request(cursor, due, dg.RunRequest(asset_selection=selection))

    return status


def update_sensor(name: str, job: Any, reload: Callable[[], Project]) -> dg.SensorDefinition:
    sensor = f"{name}_auto_update"
    poller: Poller[Stamps] = Poller()

    @dg.sensor(
        name=sensor,
        job=job,
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def auto_update(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Run the set's job when its images, weights or spec have changed, and then settled."""
        try:
            project, cursor = reload(), _Cursor.of(context)
        except SpecError as error:
            return dg.SensorResult(skip_reason=str(error))
        store = _store(context, project)
        if not (name in project.latents and project.latents[name].auto_update):
            return dg.SensorResult(skip_reason="The project file no longer sets auto_update.")
        if (stamps := poller.poll(lambda: input_stamps(store, project, [name]))) is None:
            return dg.SensorResult(skip_reason="Waiting for a listing of the files.")
        cursor.observe(stamps)
        outcome = _last_outcome(context.instance, sensor, store) if cursor.attempts else None
        if cursor.changing:
            return _skip(cursor, "Waiting for the files to stop changing.")
        if outcome == "running":
            return _skip(cursor, "The last run has not finished.")
        if cursor.unrequested(failed=outcome == "failed"):
            tags = {SETTLED: f"{project.latents[name].images}:{stamps[name].split()[0]}"}
            return _request(cursor, [name], dg.RunRequest(tags=tags))
        if outcome == "held":
            return _skip(cursor, f"The release is held. See the check not_held of {name}/release.")
        if outcome == "failed":
            return _skip(
                cursor, f"{_MAX_ATTEMPTS} runs have failed. Waiting for the files to change."
            )
        return _skip(cursor, "Nothing has changed.")

    return auto_update


def _store(context: dg.SensorEvaluationContext, project: Project) -> Store:
    """Return the store that the runs will use: the project's, unless `store` is overridden."""
    resources = context.repository_def.get_top_level_resources() if context.repository_def else {}
    store = resources.get("store", RESOURCES["store"])
    with dg.build_resources({"store": store}, context.instance) as built:
        return Store.at(built.store.url or project.store)


def _outputs(events: EventLog, store: Store, name: str) -> object:
    """Return what the store and Dagster each hold of a set."""
    releases = store.releases(name)
    stages = ((name, kind) for kind in ("latent_tfrecords", "validation_report", "release"))
    return releases.versions(), releases.withdrawn(), list(map(events.version, stages))


def _last_outcome(instance: dg.DagsterInstance, sensor: str, store: Store) -> str | None:
    """Return the state of the sensor's last run: succeeded, held, failed, canceled or running."""
    own_runs = dg.RunsFilter(tags={_SENSOR_TAG: sensor})
    for record in instance.get_run_records(own_runs, limit=1):
        run = record.dagster_run
        report = find_in_run(store, [run.job_name, "validation_report"], Report, run.run_id)
        if run.is_failure and report and report.held:
            return "held"
        if run.is_finished:
            return "succeeded" if run.is_success else "failed" if run.is_failure else "canceled"
        # Dagster never learns that a run's process was killed, but the store's leases tell.
        is_silent = time.time() - record.update_timestamp.timestamp() > _SILENT_SECONDS
        is_queued = run.status == dg.DagsterRunStatus.QUEUED
        return "failed" if is_silent and not (is_queued or holders(store, "run")) else "running"
    return None


def _skip(cursor: _Cursor, reason: str) -> dg.SensorResult:
    return dg.SensorResult(skip_reason=reason, cursor=cursor.model_dump_json())


def _request(cursor: _Cursor, names: list[str], run: dg.RunRequest) -> dg.SensorResult:
    cursor.request(names)
    return dg.SensorResult(run_requests=[run], cursor=cursor.model_dump_json())
