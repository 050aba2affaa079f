"""The assets before a release. Each observes one source, or makes one stage."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from latentry.assets.event_log import EventLog, data_version
from latentry.assets.graph import Graph
from latentry.assets.status import statuses_after
from latentry.pipeline.run import Run
from latentry.pipeline.runner import make
from latentry.pipeline.stages import Stage, inputs
from latentry.project.parsing import parse_spec
from latentry.resources import ComputeResource, StoreResource
from latentry.schemas.project import LatentsSpec

_IO_MANAGERS = {
    "preprocessed_tensors": "hdf5_io_manager",
    "encoder_checkpoint": "checkpoint_io_manager",
    "latent_tfrecords": "tfrecord_io_manager",
}


class RecordsConfig(dg.Config):
    """Overrides of the project file's keys for one run."""

    # The launchpad offers only the fields that have a default other than None.
    version: str | None = Field(default="", description="x.y.z. Chosen automatically if empty.")
    notes: str | None = Field(default="", description="Release notes.")

    def overrides(self, spec: LatentsSpec) -> dict[str, str]:
        given = {key: value for key in RecordsConfig.model_fields if (value := getattr(self, key))}
        parse_spec(LatentsSpec, dict(spec) | given)
        return given


class ReleaseConfig(RecordsConfig):
    accept: bool = Field(default=False, description="Publish a change that was held.")


def source_asset(graph: Graph, source: Stage) -> dg.AssetsDefinition:
    @graph.observable(source)
    def observe(
        context: dg.AssetExecutionContext, store: StoreResource, compute: ComputeResource
    ) -> Iterator[Any]:
        run, (name, kind) = graph.run(context, store, compute), source
        if kind == "image_source":
            digest, metadata = run.images(name).digest, {"images": run.images(name).count}
        else:
            digest, metadata = run.weights(name).digest, {}
        yield dg.ObserveResult(data_version=dg.DataVersion(digest), metadata=metadata)
        yield from statuses_after(source, context, graph, run)

    return observe


def stage_asset(graph: Graph, stage: Stage) -> dg.AssetsDefinition:
    ins = {"__".join(parent): parent for parent in inputs(graph.project, stage)}
    asset = graph.asset(
        stage, ins, io_manager_key=_IO_MANAGERS.get(stage[-1], "manifest_io_manager")
    )

    def materialize(
        context: dg.AssetExecutionContext, run: Run, loaded: dict[str, Any]
    ) -> Iterator[Any]:
        made = make(run, stage, *(loaded[argument] for argument in ins))
        events, version = EventLog(context.instance, graph), data_version(made)
        yield from events.observe_source(stage, version)  # the UI's runs leave the source out
        tags = None if ins else events.provenance(stage)
        yield dg.MaterializeResult(value=made, data_version=dg.DataVersion(version), tags=tags)

    def step(
        context: dg.AssetExecutionContext,
        store: StoreResource,
        compute: ComputeResource,
        **loaded: Any,
    ) -> Iterator[Any]:
        yield from materialize(context, graph.run(context, store, compute), loaded)

    def configurable_step(
        context: dg.AssetExecutionContext,
        config: RecordsConfig,
        store: StoreResource,
        compute: ComputeResource,
        **loaded: Any,
    ) -> Iterator[Any]:
        run, name = graph.run(context, store, compute), stage[0]
        run = run.with_keys(name, **config.overrides(graph.project.latents[name]))
        yield from materialize(context, run, loaded)

    return asset(configurable_step if stage[-1] == "latent_tfrecords" else step)
