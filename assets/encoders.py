"""The `weights_source` and `encoder_checkpoint` assets."""

from typing import Any

import dagster as dg

from latentry.assets import keys
from latentry.encoders.backend import NewCheckpoint
from latentry.encoders.backends.mae import spec_digest
from latentry.pipeline.encoder_checkpoint.importing import import_checkpoint, observe_weights
from latentry.pipeline.encoder_checkpoint.training import train_checkpoint
from latentry.resources import StoreResource
from latentry.schemas import Checkpoint, PreprocessedTensors
from latentry.schemas.project import EncoderSpec, MaeSpec
from latentry.support.digests import digest_values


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
        return _result(train_checkpoint(store.open(), name, spec, tensors))

    return encoder_checkpoint


def imported_checkpoint(name: str, spec: EncoderSpec) -> list[dg.SourceAsset | dg.AssetsDefinition]:
    settings = spec.model_dump(exclude={"path", "weights", "notes"}, exclude_defaults=True)

    @dg.observable_source_asset(key=keys.weights_source(name), group_name=keys.GROUP)
    def weights_source(context: dg.OpExecutionContext, store: StoreResource) -> dg.ObserveResult:
        """The user's weights, at their source. The data version is a digest of their content."""
        digest = observe_weights(store.open(), name, spec, context.run_id)
        return dg.ObserveResult(data_version=dg.DataVersion(digest))

    @dg.asset(
        key=keys.encoder_checkpoint(name),
        deps=[weights_source],
        group_name=keys.GROUP,
        code_version=digest_values(settings),
        io_manager_key="checkpoint_io_manager",
    )
    def encoder_checkpoint(
        context: dg.AssetExecutionContext, store: StoreResource
    ) -> dg.MaterializeResult[Any]:
        """The store's own copy of the weights, with their recipe, version, notes and digest."""
        return _result(import_checkpoint(store.open(), name, spec, context.run.run_id))

    return [weights_source, encoder_checkpoint]


def _result(value: Checkpoint | NewCheckpoint) -> dg.MaterializeResult[Any]:
    digest = value.digest if isinstance(value, Checkpoint) else value.draft.digest
    return dg.MaterializeResult(value=value, data_version=dg.DataVersion(digest))
