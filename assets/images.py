"""The `image_source`, `raw_images` and `preprocessed_tensors` assets."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from latentry.assets import keys
from latentry.assets.event_log import EventLog, data_version
from latentry.assets.graph import Graph
from latentry.assets.status import statuses_after
from latentry.pipeline.preprocessed_tensors.decode import encoding_tensors, training_tensors
from latentry.pipeline.raw_images import observe_images
from latentry.resources import ComputeResource, StoreResource
from latentry.schemas import Checkpoint, ImageIndex, PreprocessedTensors
from latentry.schemas.project import MaeSpec


def image_assets(graph: Graph, name: str) -> list[dg.AssetsDefinition]:
    source, key, spec = keys.image_source(name), keys.raw_images(name), graph.project.images[name]

    @graph.observable(source)
    def image_source(
        context: dg.AssetExecutionContext, store: StoreResource, compute: ComputeResource
    ) -> Iterator[Any]:
        index = observe_images(store.open(), name, spec, context.run.run_id, compute.open(store))
        yield dg.ObserveResult(data_version=data_version(index), metadata={"images": index.count})
        yield from statuses_after(source, context, graph, store.open())

    @graph.asset(key, io_manager_key="manifest_io_manager")
    def raw_images(
        context: dg.AssetExecutionContext, store: StoreResource, compute: ComputeResource
    ) -> Iterator[Any]:
        index = observe_images(store.open(), name, spec, context.run.run_id, compute.open(store))
        events = EventLog(context.instance, graph)
        yield from events.observe_if_changed(source, index.digest)  # the UI's runs leave it out
        yield dg.MaterializeResult(
            value=index, data_version=data_version(index), tags=events.provenance(key)
        )

    return [image_source, raw_images]


def tensors_asset(graph: Graph, images: str, encoder: str) -> dg.AssetsDefinition:
    key, spec = keys.preprocessed_tensors(images, encoder), graph.project.encoders[encoder]
    ins = {"index": keys.raw_images(images)}

    if isinstance(spec, MaeSpec) and spec.train_on == images:

        @graph.asset(key, ins, io_manager_key="hdf5_io_manager")
        def for_training(
            store: StoreResource, compute: ComputeResource, index: ImageIndex
        ) -> dg.MaterializeResult[PreprocessedTensors]:
            opened = store.open(), compute.open(store)
            tensors = training_tensors(*opened, graph.project, index, encoder)
            return dg.MaterializeResult(value=tensors, data_version=data_version(tensors))

        return for_training

    ins["checkpoint"] = keys.encoder_checkpoint(encoder)

    @graph.asset(key, ins, io_manager_key="hdf5_io_manager")
    def for_encoding(
        store: StoreResource, compute: ComputeResource, index: ImageIndex, checkpoint: Checkpoint
    ) -> dg.MaterializeResult[PreprocessedTensors]:
        opened = store.open(), compute.open(store)
        tensors = encoding_tensors(*opened, graph.project, index, encoder, checkpoint)
        return dg.MaterializeResult(value=tensors, data_version=data_version(tensors))

    return for_encoding
