import dagster as dg

from latentry.resources.manifest import ManifestIOManager
from latentry.schemas import PreprocessedTensors
from latentry.stages.preprocess import LazyTensors, write_packs


class HDF5IOManager(ManifestIOManager):
    """Streams pixels into HDF5 packs. Downstream assets get `PreprocessedTensors`."""

    def serialise(self, context: dg.OutputContext, value: LazyTensors) -> PreprocessedTensors:
        return write_packs(self.open_store(), value)
