"""The resource that says where a run's tasks are executed."""

import json
from typing import Any

import dagster as dg
from pydantic import Field, PrivateAttr

from latentry.compute.cluster import open_compute
from latentry.compute.local import Compute
from latentry.project.parsing import parse_spec
from latentry.resources.running_step import COMPUTE, project_setting
from latentry.resources.store import StoreResource
from latentry.schemas.project import ComputeSpec
from latentry.store.layout import Store


class ComputeResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Where the tasks run, from listing to validating. With neither field, in this process."""

    workers: int | None = Field(default=None, description="Start this many local Dask workers.")
    scheduler: str | None = Field(default=None, description="The address of a Dask scheduler.")

    _opened: dict[tuple[Store, ComputeSpec], Compute] = PrivateAttr(default_factory=dict)

    def open(self, store: StoreResource) -> Compute:
        """Return the run's executor. It is shared, so that workers load the model once."""
        key = opened, spec = store.open(), parse_spec(ComputeSpec, self._settings())
        if key not in self._opened:
            self._opened[key] = open_compute(opened, spec)
        return self._opened[key]

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        while self._opened:
            self._opened.popitem()[1].close()

    def _settings(self) -> dict[str, Any]:
        return {"workers": self.workers, "scheduler": self.scheduler}


class ProjectCompute(ComputeResource):
    """Where the tasks run. With neither field, where the project file says."""

    def _settings(self) -> dict[str, Any]:
        if self.workers is None and self.scheduler is None:
            return dict(json.loads(project_setting(COMPUTE) or "{}"))
        return super()._settings()
