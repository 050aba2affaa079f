"""The IO managers of manifests, checkpoints and preprocessed tensors."""

from typing import Any

import dagster as dg

from latentry.encoders.backend import NewCheckpoint
from latentry.pipeline.encoder_checkpoint.commit import write_checkpoint
from latentry.resources.asset_metadata import asset_metadata
from latentry.resources.running_step import STORE, current_run
from latentry.resources.store import StoreResource
from latentry.schemas import Checkpoint
from latentry.schemas.base import Stored
from latentry.store.layout import Store
from latentry.store.outputs import load_output, save_output


class ManifestIOManager(dg.ConfigurableIOManager):
    """Stores an asset's pydantic model as JSON, and attaches its metadata to the run."""

    store: StoreResource

    def open_store(self) -> Store:
        return self.store.open()

    def serialise(self, context: dg.OutputContext, value: Any) -> Stored:
        """Write the value's data, and return the manifest that describes it."""
        assert isinstance(value, Stored)
        return value

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        store, manifest = self.open_store(), self.serialise(context, obj)
        save_output(store, context.asset_key.path, manifest, context.run_id)
        context.add_output_metadata(asset_metadata(manifest, store))

    def load_input(self, context: dg.InputContext) -> Any:
        model = context.dagster_type.typing_type
        return load_output(self._store_of(context), context.asset_key.path, model, current_run())

    def _store_of(self, context: dg.InputContext) -> Store:
        """Return the store of the upstream asset, whose project may not be the running asset's."""
        upstream = context.upstream_output
        url = upstream and (upstream.definition_metadata or {}).get(STORE)
        return self.store.open(url) if url and not self.store.url else self.open_store()


class CheckpointIOManager(ManifestIOManager):
    """Commits new weights under a version. Downstream assets get a `Checkpoint`."""

    def serialise(self, context: dg.OutputContext, value: NewCheckpoint | Checkpoint) -> Checkpoint:
        return write_checkpoint(self.open_store(), value)


class HDF5IOManager(ManifestIOManager):
    """Passes on `PreprocessedTensors`, whose pixels are in the store's HDF5 packs."""
