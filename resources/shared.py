"""The resources of every project's definitions. They are the same objects, so projects merge."""

from typing import Any

import dagster as dg

from latentry.resources.compute import ProjectCompute
from latentry.resources.io_managers import CheckpointIOManager, HDF5IOManager, ManifestIOManager
from latentry.resources.store import ProjectStore
from latentry.resources.tfrecord import TFRecordIOManager


def _with_run_store(manager: type[ManifestIOManager]) -> dg.IOManagerDefinition:
    """Give an IO manager the run's `store` resource, so that overriding it moves the whole run."""
    return dg.IOManagerDefinition(
        lambda context: manager(store=context.resources.store),
        required_resource_keys={"store"},
        description=manager.__doc__,
    )


RESOURCES: dict[str, Any] = {
    "store": ProjectStore(),
    "compute": ProjectCompute(),
    "manifest_io_manager": _with_run_store(ManifestIOManager),
    "checkpoint_io_manager": _with_run_store(CheckpointIOManager),
    "hdf5_io_manager": _with_run_store(HDF5IOManager),
    "tfrecord_io_manager": _with_run_store(TFRecordIOManager),
}
