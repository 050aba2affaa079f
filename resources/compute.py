import dagster as dg
from pydantic import Field, PrivateAttr

from latentry.compute.cluster import Cluster
from latentry.compute.local import Compute
from latentry.project.parsing import parse_spec
from latentry.resources.store import StoreResource
from latentry.schemas.project import ComputeSpec


class ComputeResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Where the decode, encode and assemble tasks run. With neither field, in this process."""

    workers: int | None = Field(default=None, description="Start this many local Dask workers.")
    scheduler: str | None = Field(default=None, description="The address of a Dask scheduler.")

    _opened: Compute | None = PrivateAttr(default=None)

    def open(self, store: StoreResource) -> Compute:
        """Return the run's executor. It is shared, so that workers load the model once."""
        if not self._opened:
            spec = parse_spec(ComputeSpec, {"workers": self.workers, "scheduler": self.scheduler})
            self._opened = Compute() if spec == ComputeSpec() else Cluster(store.open(), spec)
        return self._opened

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        if self._opened:
            self._opened.close()
            self._opened = None
