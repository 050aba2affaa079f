"""Run a set's stages. A Dagster asset makes one of them, and its IO manager commits the result."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from latentry.dataset.index import IndexedRows
from latentry.encoders.backend import NewCheckpoint
from latentry.errors import HeldError
from latentry.pipeline.encoder_checkpoint.commit import write_checkpoint
from latentry.pipeline.encoder_checkpoint.input_checks import checked_checkpoint
from latentry.pipeline.encoder_checkpoint.training import train_checkpoint
from latentry.pipeline.latent_tfrecords.assemble import write_candidate
from latentry.pipeline.latent_tfrecords.encode import LazyLatents, encode_latents
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.latent_tfrecords.stored_latents import drop_released_parts
from latentry.pipeline.plan import Plan
from latentry.pipeline.preprocessed_tensors.decode import encoding_tensors, training_tensors
from latentry.pipeline.release.hold import harmful_changes, last_settings
from latentry.pipeline.release.publish import awaits_release, check_candidate, publish
from latentry.pipeline.run import Run
from latentry.pipeline.sharing import needed_by_others
from latentry.pipeline.stages import Stage, inputs, run_order
from latentry.pipeline.validation_report.quantization import quantization_holds
from latentry.pipeline.validation_report.validate import validate, write_page
from latentry.schemas import Candidate, Published, Report
from latentry.schemas.base import Stored
from latentry.schemas.project import MaeSpec
from latentry.schemas.report import ValidationSettings
from latentry.schemas.settings import SettingChanges, setting_changes, settings_of
from latentry.sources.history import ROWS
from latentry.store.outputs import latest_output, save_output
from latentry.store.releases import Release
from latentry.support.helpers import keeping_helpers
from latentry.support.progress import log

Made = Stored | NewCheckpoint | LazyLatents  # a manifest, or data that is not yet in the store


class Resume(NamedTuple):
    """The state of a partial Dagster run when it reaches `release`."""

    done: Mapping[Stage, Stored]
    overrides: Mapping[str, str]  # the version and the notes, if this run was given any


def run_stages(plan: Plan, resume: Resume | None = None) -> Iterator[tuple[Stage, Stored]]:
    """Run a set's stages in order, and yield each one's manifest.

    With `resume`, a stage is skipped if it and all its inputs are done, and a candidate that an
    earlier run left waiting is released as it is.
    """
    run, name = plan.run, plan.name
    done, outputs = dict(resume.done if resume else {}), dict[Stage, Stored]()
    if isinstance(own := done.get((name, "latent_tfrecords")), Candidate):
        run = run.with_keys(name, version=own.given_version, notes=own.notes)
    if resume and resume.overrides:
        run = run.with_keys(name, **resume.overrides)
        done.pop((name, "latent_tfrecords"), None)
    for stage in run_order(run.project, (name, "release")):
        parents = inputs(run.project, stage)
        if stage in done and all(outputs[parent] is done.get(parent) for parent in parents):
            outputs[stage] = done[stage]
        else:
            made = make(run, stage, *(outputs[parent] for parent in parents))
            if resume and isinstance(made, LazyLatents):
                done |= (waiting := _waiting(run, made, resume.overrides))
                made = waiting.get(stage, made)
            outputs[stage] = _commit(run, made)
            save_output(run.store, stage, outputs[stage], run.id)
        yield stage, outputs[stage]


@keeping_helpers()
def make(run: Run, stage: Stage, *given: Any) -> Made:
    """Do the work of one stage, given the manifests of its `inputs`."""
    store, compute, project = run.store, run.compute, run.project
    match stage, given:
        case (images, "raw_images"), ():
            return run.images(images)
        case (_, encoder, "preprocessed_tensors"), (index,):
            return training_tensors(store, compute, project, index, encoder)
        case (_, encoder, "preprocessed_tensors"), (index, checkpoint):
            return encoding_tensors(store, compute, project, index, encoder, checkpoint)
        case (encoder, "encoder_checkpoint"), ():
            weights = run.weights(encoder)
            run.forget_weights()
            return checked_checkpoint(run, encoder, weights)
        case (encoder, "encoder_checkpoint"), (tensors,):
            mae = project.encoders[encoder]
            assert isinstance(mae, MaeSpec)
            return train_checkpoint(store, encoder, mae, tensors)
        case (name, "latent_tfrecords"), (tensors, checkpoint, *text):
            spec = project.latents[name]
            declared = project.encoders[spec.encoder]
            latents = LatentSet.of(store, name, spec, checkpoint, declared, *text)
            return encode_latents(compute, latents, tensors, partial(needed_by_others, run))
        case (name, "validation_report"), (candidate,):
            spec = project.latents[name]
            return validate(store, compute, candidate, spec, project.encoders[spec.encoder])
    return _release(run, *given)


def _commit(run: Run, made: Made) -> Stored:
    if isinstance(made, LazyLatents):
        return write_candidate(made, run.id if run.is_in_dagster else None)
    return write_checkpoint(run.store, made) if isinstance(made, NewCheckpoint) else made


def _release(run: Run, candidate: Candidate, report: Report) -> Published:
    store, name = run.store, report.name
    settings = settings_of(run.project, name)
    changes = setting_changes(last_settings(store, name, settings), settings)
    if draft := check_candidate(store, candidate, report):
        report = _unless_held(run, candidate, draft, report, changes)
    published = publish(store, candidate, report)
    drop_released_parts(store, store.releases(name).get(published.metadata.version))
    return published.model_copy(update={"settings": settings, "changed_settings": changes})


def _unless_held(
    run: Run, candidate: Candidate, draft: Release, report: Report, changes: SettingChanges
) -> Report:
    """Return the report to publish, or raise `HeldError`.

    This waits until now because the latest release may have changed since the validation.
    """
    assert candidate.tensors
    store, name, rows = run.store, report.name, IndexedRows(draft).columns(ROWS.names)
    reasons = harmful_changes(store, name, candidate.tensors, rows, changes)
    reasons += quantization_holds(draft.metadata.lineage, report.quantization)
    if run.settled:  # no person asked for this run
        reasons += filter(
            None, [store.releases(name).repeats_retraction(draft.metadata.fingerprint)]
        )
    update = {"held": (), "accepted": (), "accepted" if run.accept else "held": tuple(reasons)}
    if (judged := report.model_copy(update=update)) != report:
        save_output(store, (name, "validation_report"), judged, run.id)
        write_page(store, draft, judged)
    if judged.held:
        raise HeldError(f"{name} is held. Nothing was published, and the work is kept.", reasons)
    return judged


def _waiting(run: Run, lazy: LazyLatents, overrides: Mapping[str, str]) -> dict[Stage, Stored]:
    """Return an unpublished candidate with this content, and its report if still valid."""
    name, spec = lazy.latents.name, lazy.latents.spec
    records, validation = (name, "latent_tfrecords"), (name, "validation_report")
    candidate = latest_output(run.store, records, Candidate, run.id)
    if not (candidate and awaits_release(run.store, candidate, lazy.content)):
        return {}
    report = latest_output(run.store, validation, Report, run.id)
    report = report if report and report.covers(candidate.metadata) else None
    if report and report.verdict == "block":
        return {}
    # The candidate's version and notes may have been set in an earlier run's launchpad.
    keys = {"version": candidate.given_version, "notes": candidate.notes, **overrides}
    for key in (key for key in keys if getattr(spec, key) and getattr(spec, key) != keys[key]):
        log.warning(f"An earlier run's candidate keeps its own {key}, not the project file's.")
    update = {"given_version": keys["version"], "notes": keys["notes"], "tensors": lazy.tensors}
    waiting: dict[Stage, Stored] = {records: candidate.model_copy(update=update)}
    if report and report.settings == ValidationSettings.of(spec.validation):
        waiting[validation] = report
    return waiting
