"""Dagster resources: the store, where tasks run, and an IO manager for each kind of data."""

from latentry.resources.compute import ComputeResource
from latentry.resources.io_managers import CheckpointIOManager, HDF5IOManager, ManifestIOManager
from latentry.resources.store import StoreResource
from latentry.resources.tfrecord import TFRecordIOManager

__all__ = [
    "CheckpointIOManager",
    "ComputeResource",
    "HDF5IOManager",
    "ManifestIOManager",
    "StoreResource",
    "TFRecordIOManager",
]
