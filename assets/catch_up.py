"""Do the stages before a release that its run left out, so that the button on it publishes.

Dagster runs only the assets that were selected, on whatever their parents last stored.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import TypeVar

import dagster as dg

from latentry.assets import keys
from latentry.assets.event_log import FOUND, Event, EventLog, data_version
from latentry.assets.latents import ReleaseConfig
from latentry.compute.local import Compute
from latentry.pipeline.encoder_checkpoint.commit import write_checkpoint
from latentry.pipeline.encoder_checkpoint.importing import import_checkpoint
from latentry.pipeline.encoder_checkpoint.training import train_checkpoint
from latentry.pipeline.latent_tfrecords.assemble import write_candidate
from latentry.pipeline.latent_tfrecords.encode import encode_latents
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.preprocessed_tensors.decode import (
    encoding_tensors,
    tensors_recipe,
    training_tensors,
)
from latentry.pipeline.raw_images import observe_images
from latentry.pipeline.release.publish import awaits_release
from latentry.pipeline.validation_report.validate import validate
from latentry.schemas import Candidate, Checkpoint, PreprocessedTensors, Report
from latentry.schemas.base import Stored
from latentry.schemas.project import LatentsSpec, MaeSpec
from latentry.schemas.report import ValidationSettings
from latentry.store.layout import Store
from latentry.store.outputs import find_in_run, is_in_run, latest_output, save_output
from latentry.support.progress import log

S = TypeVar("S", bound=Stored)
Stage = Generator[Event, None, S]  # yields Dagster's events, and returns a manifest


@dataclass(frozen=True)
class CatchUp:
    events: EventLog
    store: Store
    compute: Compute
    run: str

    def validated(
        self, name: str, config: ReleaseConfig
    ) -> Generator[Event, None, tuple[Candidate, Report]]:
        """Return a candidate that has the set's current content, and its report."""
        project, store = self.events.graph.project, self.store
        spec, records_key = project.latents[name], keys.latent_tfrecords(name)
        encoder, report_key = project.encoders[spec.encoder], keys.validation_report(name)
        candidate = latest_output(store, records_key.path, Candidate, self.run)
        report = latest_output(store, report_key.path, Report, self.run)
        if not (candidate and report and report.covers(candidate.metadata)):
            report = None
        if candidate and report and self._made_everything(name) and config == ReleaseConfig():
            return candidate, report

        if candidate and is_in_run(store, records_key.path, self.run):  # with its own overrides
            spec = spec.model_copy(
                update={"version": candidate.given_version, "notes": candidate.notes}
            )
        checkpoint = yield from self._checkpoint(spec.encoder)
        text = (yield from self._checkpoint(spec.text.encoder)) if spec.text else None
        tensors = yield from self._tensors(spec.images, spec.encoder, checkpoint)
        latents = LatentSet.of(store, name, config.applied_to(spec), checkpoint, encoder, text)
        lazy = encode_latents(self.compute, latents, tensors)
        is_blocked = report and report.verdict == "block"
        if (
            candidate
            and not is_blocked
            and awaits_release(store, candidate, lazy.contents.fingerprint)
        ):
            candidate = _with_overrides(candidate, config, latents.spec)
            yield from self._record(records_key, candidate)
        else:
            candidate, report = write_candidate(lazy, self.run), None
            yield from self._record(records_key, candidate, is_new=True)
        if report and report.settings == ValidationSettings.of(spec.validation):
            yield from self._record(report_key, report)
        else:
            report = validate(store, self.compute, candidate, spec, encoder)
            yield from self._record(report_key, report, is_new=True)
        return candidate, report

    def _made_everything(self, name: str) -> bool:
        graph = self.events.graph
        stages = [key for key in graph.stages(name) - {keys.release(name)} if graph.parents(key)]
        return all(is_in_run(self.store, key.path, self.run) for key in stages)

    def _checkpoint(self, name: str) -> Stage[Checkpoint]:
        key, spec = keys.encoder_checkpoint(name), self.events.graph.project.encoders[name]
        if made := find_in_run(self.store, key.path, Checkpoint, self.run):
            return made
        if isinstance(spec, MaeSpec):
            tensors = yield from self._tensors(spec.train_on, name, None)
            weights = train_checkpoint(self.store, name, spec, tensors)
        else:
            weights = import_checkpoint(self.store, name, spec, self.run)
        checkpoint = write_checkpoint(self.store, weights)
        if not spec.trained_on:
            yield from self.events.observe_if_changed(keys.weights_source(name), checkpoint.digest)
        yield from self._record(key, checkpoint)
        return checkpoint

    def _tensors(
        self, images: str, encoder: str, checkpoint: Checkpoint | None
    ) -> Stage[PreprocessedTensors]:
        """Without a checkpoint, they are for training the encoder."""
        project, key = self.events.graph.project, keys.preprocessed_tensors(images, encoder)
        index = observe_images(self.store, images, project.images[images], self.run, self.compute)
        yield from self.events.observe_if_changed(keys.image_source(images), index.digest)
        yield from self._record(keys.raw_images(images), index)
        tensors = find_in_run(self.store, key.path, PreprocessedTensors, self.run)
        inputs = self.store, self.compute, project, index, encoder
        if checkpoint:
            recipe = tensors_recipe(project, images, encoder, checkpoint.recipe).for_pixels()
            if not (tensors and tensors.index == index and tensors.recipe == recipe):
                tensors = encoding_tensors(*inputs, checkpoint)
        elif not (tensors and tensors.index == index):
            tensors = training_tensors(*inputs)
        yield from self._record(key, tensors)
        return tensors

    def _record(self, key: dg.AssetKey, manifest: Stored, is_new: bool = False) -> Iterator[Event]:
        """Do for an asset what its own step and IO manager would have done."""
        stored = latest_output(self.store, key.path, type(manifest), self.run)
        if is_new or not stored or data_version(stored) != data_version(manifest):
            save_output(self.store, key.path, manifest, self.run)
            yield from self.events.materialized(key, manifest, self.store)
        elif not self.events.shows(key, stored):  # another run made it, so it is not this one's
            self.events.report(self.events.materialized(key, stored, self.store, FOUND))


def _with_overrides(candidate: Candidate, config: ReleaseConfig, spec: LatentsSpec) -> Candidate:
    """Apply this run's version and notes. The candidate's own may be from an earlier launchpad."""
    version, notes = config.version or candidate.given_version, config.notes or candidate.notes
    for key, used, declared in (("version", version, spec.version), ("notes", notes, spec.notes)):
        if declared and declared != used:
            log.warning(f"An earlier run's candidate keeps its own {key}, not the project file's.")
    return candidate.model_copy(update={"given_version": version, "notes": notes})
