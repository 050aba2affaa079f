import dagster as dg

from latentry.resources.compute import ComputeResource
from latentry.resources.manifest import ManifestIOManager
from latentry.schemas import Candidate
from latentry.stages.assemble import write_candidate
from latentry.stages.encode import LazyLatents


class TFRecordIOManager(ManifestIOManager):
    """Streams latents into TFRecord shards. Downstream assets get a `Candidate`."""

    compute: ComputeResource

    def serialise(self, context: dg.OutputContext, value: LazyLatents) -> Candidate:
        return write_candidate(self.compute.open(), value, context.run_id)
