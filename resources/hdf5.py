import dagster as dg

from latentry.pipeline.preprocessed_tensors.decode import LazyTensors, write_packs
from latentry.resources.manifest import ManifestIOManager
from latentry.schemas import PreprocessedTensors


class HDF5IOManager(ManifestIOManager):
    """Streams pixels into HDF5 packs. Downstream assets get `PreprocessedTensors`."""

    def serialise(self, context: dg.OutputContext, value: LazyTensors) -> PreprocessedTensors:
        return write_packs(self.open_store(), value)
