"""The `weights_source` and `encoder_checkpoint` assets."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from latentry.assets import keys
from latentry.assets.event_log import EventLog
from latentry.assets.graph import Graph
from latentry.assets.status import statuses_after
from latentry.encoders.backend import NewCheckpoint
from latentry.pipeline.encoder_checkpoint.importing import import_checkpoint, observe_weights
from latentry.pipeline.encoder_checkpoint.training import train_checkpoint
from latentry.resources import StoreResource
from latentry.schemas import Checkpoint, PreprocessedTensors
from latentry.schemas.project import EncoderSpec, MaeSpec


def encoder_assets(graph: Graph, name: str) -> list[dg.AssetsDefinition]:
    spec = graph.project.encoders[name]
    return (
        _trained(graph, name, spec) if isinstance(spec, MaeSpec) else _imported(graph, name, spec)
    )


def _trained(graph: Graph, name: str, spec: MaeSpec) -> list[dg.AssetsDefinition]:
    ins = {"tensors": keys.preprocessed_tensors(spec.train_on, name)}

    @graph.asset(keys.encoder_checkpoint(name), ins, io_manager_key="checkpoint_io_manager")
    def encoder_checkpoint(
        store: StoreResource, tensors: PreprocessedTensors
    ) -> dg.MaterializeResult[Any]:
        checkpoint = train_checkpoint(store.open(), name, spec, tensors)
        return dg.MaterializeResult(value=checkpoint, data_version=_version(checkpoint))

    return [encoder_checkpoint]


def _imported(graph: Graph, name: str, spec: EncoderSpec) -> list[dg.AssetsDefinition]:
    source, key = keys.weights_source(name), keys.encoder_checkpoint(name)

    @graph.observable(source)
    def weights_source(context: dg.AssetExecutionContext, store: StoreResource) -> Iterator[Any]:
        digest = observe_weights(store.open(), name, spec, context.run.run_id).digest
        yield dg.ObserveResult(data_version=dg.DataVersion(digest))
        yield from statuses_after(source, context, graph, store.open())

    @graph.asset(key, io_manager_key="checkpoint_io_manager")
    def encoder_checkpoint(
        context: dg.AssetExecutionContext, store: StoreResource
    ) -> Iterator[Any]:
        checkpoint = import_checkpoint(store.open(), name, spec, context.run.run_id)
        events, version = EventLog(context.instance, graph), _version(checkpoint)
        yield from events.observe_if_changed(source, version.value)  # the UI's runs leave it out
        yield dg.MaterializeResult(
            value=checkpoint, data_version=version, tags=events.provenance(key)
        )

    return [weights_source, encoder_checkpoint]


def _version(value: Checkpoint | NewCheckpoint) -> dg.DataVersion:
    return dg.DataVersion(value.digest if isinstance(value, Checkpoint) else value.draft.digest)
