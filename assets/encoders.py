"""The assets that hold weights."""

from typing import Any

import dagster as dg

from latentry.assets import keys
from latentry.digests import digest_values
from latentry.resources import StoreResource
from latentry.schemas import Checkpoint, PreprocessedTensors
from latentry.schemas.project import MaeSpec
from latentry.stages.checkpoint import NewCheckpoint
from latentry.stages.train import spec_digest, train_checkpoint


def trained_checkpoint(name: str, spec: MaeSpec) -> dg.AssetsDefinition:
    @dg.asset(
        key=keys.encoder_checkpoint(name),
        ins={"tensors": dg.AssetIn(keys.preprocessed_tensors(spec.train_on, name))},
        group_name=keys.GROUP,
        kinds={"tensorflow"},
        code_version=digest_values(spec_digest(spec), spec.version),
        io_manager_key="checkpoint_io_manager",
    )
    def encoder_checkpoint(
        store: StoreResource, tensors: PreprocessedTensors
    ) -> dg.MaterializeResult[Any]:
        """A masked autoencoder's weights, architecture, recipe, version, notes and digest."""
        return _versioned(train_checkpoint(store.open(), name, spec, tensors))

    return encoder_checkpoint


def _versioned(value: Checkpoint | NewCheckpoint) -> dg.MaterializeResult[Any]:
    digest = value.digest if isinstance(value, Checkpoint) else value.draft.digest
    return dg.MaterializeResult(value=value, data_version=dg.DataVersion(digest))
