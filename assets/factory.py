"""Build a project's Dagster definitions."""

from functools import cached_property
from typing import Any

import dagster as dg

from latentry.assets.checks import release_checks, report_checks
from latentry.assets.graph import Graph
from latentry.assets.release import release_asset
from latentry.assets.sensors import status_sensor, update_sensor
from latentry.assets.stages import source_asset, stage_asset
from latentry.assets.status import pending_asset
from latentry.project.file import AnyPath, project_file
from latentry.project.loading import load_project
from latentry.resources.executor import IN_PROCESS_BY_DEFAULT
from latentry.resources.shared import RESOURCES
from latentry.schemas import Project
from latentry.schemas.base import check_set_name
from latentry.store.fs import locate
from latentry.support.digests import digest_values

_ASSETS = {
    "image_source": source_asset,
    "weights_source": source_asset,
    "pending_changes": pending_asset,
    "release": release_asset,
}


def build_definitions(
    project: Project | AnyPath | None = None, *, store: AnyPath | None = None
) -> dg.Definitions:
    """Build a project's assets, checks and sensors, and one job for each set, named after the set.

    On their own they run in one process. Merged into other definitions, they use the executor of
    those. The definitions of several projects can be merged if their names differ.

    Args:
        project: A `Project`, or the path of a project file. Defaults to `LATENTRY_PROJECT`, then
            `./latentry.yaml`.
        store: A folder or URL to use instead of the project's store.
    """
    source = project if isinstance(project, Project) else project_file(project)
    url = store and locate(store).url

    def load() -> Project:
        if isinstance(source, Project):
            return source.model_copy(update={"store": url or locate(source.store).url})
        return load_project(source, url)

    graph = Graph(load())
    sets = graph.project.latents
    jobs = {name: _job(graph, name) for name in sets}
    sensors = [update_sensor(name, jobs[name], load) for name in sets if sets[name].auto_update]
    if sets:
        sensors.append(status_sensor(graph, load, _status_name(project, graph)))
    return _InProcessAlone(
        assets=[_ASSETS.get(stage[-1], stage_asset)(graph, stage) for stage in graph.specs],
        asset_checks=[
            *(report_checks(n, sets[n].validation) for n in sets),
            *map(release_checks, sets),
        ],
        jobs=list(jobs.values()),
        sensors=sensors,
        resources=dict(RESOURCES),
    )


class _InProcessAlone(dg.Definitions):
    """Definitions with a default executor. An `executor` would conflict with a host project's."""

    def get_repository_def(self) -> dg.RepositoryDefinition:
        return self._with_executor.get_repository_def()

    @cached_property
    def _with_executor(self) -> dg.Definitions:
        default = dg.Definitions(executor=self.executor or IN_PROCESS_BY_DEFAULT)
        return dg.Definitions.merge(self, default)


def _status_name(project: Project | AnyPath | None, graph: Graph) -> str:
    """Name the status sensor. Dagster keeps its state by name, and merged ones must differ."""
    if isinstance(project, Project):  # it has no path, so use the names of its sets
        first, *others = sorted(graph.project.latents)
        return f"status_of_{first}" + ("_and_others" if others else "")
    return "status_of_sets" + (f"_{digest_values(locate(project).url)[:8]}" if project else "")


def _job(graph: Graph, name: str) -> Any:
    selection = dg.AssetSelection.assets(*map(list, sorted(graph.job_assets(check_set_name(name)))))
    return dg.define_asset_job(name, selection, description=f"Update the latent set {name}.")
