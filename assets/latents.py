"""A set's `latent_tfrecords` and `validation_report` assets."""

import dagster as dg
from pydantic import Field

from latentry.assets import keys
from latentry.assets.event_log import data_version
from latentry.assets.graph import Graph
from latentry.pipeline.latent_tfrecords.encode import LazyLatents, encode_latents
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.validation_report.validate import validate
from latentry.project.parsing import parse_spec
from latentry.resources import ComputeResource, StoreResource
from latentry.resources.running_step import current_run
from latentry.schemas import Candidate, Checkpoint, PreprocessedTensors, Report
from latentry.schemas.project import LatentsSpec
from latentry.store.outputs import load_output


class ReleaseConfig(dg.Config):
    """Overrides of the project file's keys for one run."""

    # The launchpad offers only the fields that have a default other than None.
    version: str | None = Field(default="", description="x.y.z. Chosen automatically if empty.")
    notes: str | None = Field(default="", description="Release notes.")

    def applied_to(self, spec: LatentsSpec) -> LatentsSpec:
        return parse_spec(LatentsSpec, dict(spec) | {key: value for key, value in self if value})


def latent_assets(graph: Graph, name: str) -> list[dg.AssetsDefinition]:
    spec = graph.project.latents[name]
    encoder = graph.project.encoders[spec.encoder]
    ins = {
        "tensors": keys.preprocessed_tensors(spec.images, spec.encoder),
        "checkpoint": keys.encoder_checkpoint(spec.encoder),
    }

    @graph.asset(keys.latent_tfrecords(name), ins, io_manager_key="tfrecord_io_manager")
    def latent_tfrecords(
        config: ReleaseConfig,
        store: StoreResource,
        compute: ComputeResource,
        tensors: PreprocessedTensors,
        checkpoint: Checkpoint,
    ) -> dg.MaterializeResult[LazyLatents]:
        opened, text_keys = store.open(), map(keys.encoder_checkpoint, spec.encoders[1:])
        text = (load_output(opened, key.path, Checkpoint, current_run()) for key in text_keys)
        latents = LatentSet.of(opened, name, config.applied_to(spec), checkpoint, encoder, *text)
        lazy = encode_latents(compute.open(store), latents, tensors)
        version = dg.DataVersion(lazy.contents.fingerprint.content)
        return dg.MaterializeResult(value=lazy, data_version=version)

    @graph.asset(
        keys.validation_report(name),
        {"candidate": keys.latent_tfrecords(name)},
        io_manager_key="manifest_io_manager",
    )
    def validation_report(
        store: StoreResource, compute: ComputeResource, candidate: Candidate
    ) -> dg.MaterializeResult[Report]:
        report = validate(store.open(), compute.open(store), candidate, spec, encoder)
        return dg.MaterializeResult(value=report, data_version=data_version(report))

    return [latent_tfrecords, validation_report]
