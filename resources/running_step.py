"""Find the step that is running, and the settings of the project that it belongs to.

Dagster merges definitions only if each resource key has the very same object in all of them. So
projects share their resources, and each asset carries its project's settings as metadata.
"""

from typing import Any

import dagster as dg

from latentry.errors import SpecError
from latentry.support.messages import some

STORE = "latentry/store"
COMPUTE = "latentry/compute"


def current_step() -> dg.OpExecutionContext | None:
    try:
        return dg.OpExecutionContext.get()
    except dg.DagsterInvariantViolationError:
        return None


def current_run() -> str:
    step = current_step()
    return step.run.run_id if step else ""


def project_setting(key: str) -> str | None:
    """Return the running asset's setting. For a user's asset or op, that of the project nearby."""
    if not (step := current_step()):
        return None
    graph: Any = step.job_def.asset_layer.asset_graph
    own = step.assets_def.keys or step.assets_def.dependency_keys if step.has_assets_def else ()
    values = _values(key, map(graph.get, own))
    while not values and graph:  # the job's assets, and then all that it was selected from
        values = _values(key, graph.asset_nodes)
        graph = getattr(graph, "source_asset_graph", None)
    if len(values) > 1:
        raise SpecError(
            f"{step.op_def.name} is among projects that differ in {key}: {some(sorted(values))}. "
            f"Choose one in its metadata, under that key."
        )
    return values.pop() if values else None


def _values(key: str, assets: Any) -> set[str]:
    return {asset.metadata[key] for asset in assets if key in asset.metadata}
