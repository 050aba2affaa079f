"""Recognise a run that would only repeat the last one, without running the job."""

from contextlib import suppress

from latentry.compute.local import IN_PROCESS
from latentry.errors import DamagedError
from latentry.pipeline.dry_run import describe_plan, plan_set
from latentry.pipeline.encoder_checkpoint.importing import observe_weights
from latentry.pipeline.latent_tfrecords.assemble import write_candidate
from latentry.pipeline.latent_tfrecords.encode import LazyLatents
from latentry.pipeline.release.publish import publish, unused_notes
from latentry.pipeline.validation_report.validate import validate
from latentry.schemas import Candidate, ImageIndex, Project, Published, Report
from latentry.schemas.report import ValidationSettings
from latentry.store.layout import Store
from latentry.store.outputs import find_output, save_output


def unchanged_release(
    store: Store, project: Project, name: str, index: ImageIndex, run: str
) -> Published | None:
    """Return what the job would, if it would neither compute nor publish anything."""
    with suppress(DamagedError):  # the job says what to do about it
        last = _last_outcome(store, project, name, index)
        if lazy := last and _same_plan(store, project, last, index, run):
            latents, candidate = lazy.latents, write_candidate(lazy, None)
            report = validate(store, IN_PROCESS, candidate, latents.spec, latents.encoder)
            if report.verdict != "block":
                save_output(store, [name, "validation_report"], report, run)
                return publish(store, candidate, report)
    return None


def _last_outcome(store: Store, project: Project, name: str, index: ImageIndex) -> Published | None:
    """Return the last run's result, if every stage's output is from a run on these images."""
    spec = project.latents[name]
    last = find_output(store, [name, "release"], Published)
    images = last and last.metadata.lineage.images
    # Rejected images are tried again, because a missing codec may have been installed since.
    if not (last and images) or images.digest != index.digest or images.rejected:
        return None
    scanned = find_output(store, [index.name, "raw_images"], ImageIndex)
    candidate = find_output(store, [name, "latent_tfrecords"], Candidate)
    report = find_output(store, [name, "validation_report"], Report)
    if not (scanned and candidate and report):
        return None
    is_repeat = (
        scanned.model_copy(update={"created": index.created}) == index
        and candidate.metadata.fingerprint == last.metadata.fingerprint
        and report.covers(last.metadata)
        and report.audited is not None
        and report.settings == ValidationSettings.of(spec.validation)
        and report.verdict != "block"
        and not store.rejections(index.name).is_file()
        and not unused_notes(store, spec.notes, last.metadata)
    )
    return last if is_repeat else None


def _same_plan(
    store: Store, project: Project, last: Published, index: ImageIndex, run: str
) -> LazyLatents | None:
    name, weights = last.metadata.name, []
    released = {checkpoint.digest for checkpoint in last.metadata.checkpoints}
    for encoder in project.latents[name].encoders:
        weights.append(observe_weights(store, encoder, project.encoders[encoder], run))
        if weights[-1].digest not in released:  # planning would load the new model
            return None
    lazy = plan_set(store, project, name, index, *weights)
    release, plan = lazy.place().existing, describe_plan(lazy)
    if not release or release.metadata != last.metadata or plan.decode or plan.reasons:
        return None
    return lazy
