"""Find the step that is running, and the settings of the project that it belongs to.

Dagster merges definitions only if each resource key has the very same object in all of them. So
projects share their resources, and each asset carries its project's settings as metadata.
"""

from collections.abc import Iterable, Iterator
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
    for assets in _asset_scopes(step):
        values = sorted({asset.metadata[key] for asset in assets if key in asset.metadata})
        if len(values) > 1:
            raise SpecError(
                f"{step.op_def.name} is among projects that differ in {key}: {some(values)}. "
                "Choose one in its metadata, under that key."
            )
        if values:
            return str(values[0])
    return None


def _asset_scopes(step: dg.OpExecutionContext) -> Iterator[Iterable[Any]]:
    """Yield asset scopes, from this step out to the whole graph."""
    graph: Any = step.job_def.asset_layer.asset_graph
    if step.has_assets_def:
        checked = {check.asset_key for check in step.assets_def.check_keys}
        yield map(graph.get, step.assets_def.keys | checked)
        yield map(graph.get, step.assets_def.dependency_keys)
    while graph:
        yield graph.asset_nodes
        graph = getattr(graph, "source_asset_graph", None)
