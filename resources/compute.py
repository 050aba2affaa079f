import dagster as dg

from latentry.stages.compute import Compute


class ComputeResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Where the decode, encode and assemble tasks run."""

    def open(self) -> Compute:
        return Compute()
