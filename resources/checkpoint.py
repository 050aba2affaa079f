import dagster as dg

from latentry.pipeline.encoder_checkpoint.commit import NewCheckpoint, write_checkpoint
from latentry.resources.manifest import ManifestIOManager
from latentry.schemas import Checkpoint


class CheckpointIOManager(ManifestIOManager):
    """Commits new weights under a version. Downstream assets get a `Checkpoint`."""

    def serialise(self, context: dg.OutputContext, value: NewCheckpoint | Checkpoint) -> Checkpoint:
        return (
            value if isinstance(value, Checkpoint) else write_checkpoint(self.open_store(), value)
        )
