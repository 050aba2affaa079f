"""Bring a set up to date. Dagster is slow to import, so that waits until the job is needed."""

from contextlib import AbstractContextManager, closing, nullcontext, suppress
from uuid import uuid4

from latentry.compute.cluster import open_compute
from latentry.encoders.runtimes import is_converted, preloading
from latentry.errors import FULL_DISK, LatentryError, causes, is_full_disk
from latentry.pipeline.dry_run import refuse_taken_version
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.raw_images import observe_images
from latentry.pipeline.release.publish import failure_message
from latentry.pipeline.unchanged import unchanged_release
from latentry.schemas import Project, Published, Report
from latentry.schemas.project import ComputeSpec
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.store.outputs import find_in_run, forget_run, load_output


def run_set(project: Project, name: str, may_end_early: bool = False) -> Published:
    """Run the set's job, and raise the underlying error instead of Dagster's wrapper.

    With `may_end_early`, no job runs if it would only repeat the last one.
    """
    store, run = Store.at(project.store), str(uuid4())
    try:
        refuse_taken_version(project, name)
        with running(store):
            # Dagster may load the encoder first, and a wrong path should not wait for that.
            with closing(open_compute(store, project.compute)) as compute:
                indexes = {
                    images: observe_images(store, images, spec, run, compute)
                    for images, spec in project.only(name).images.items()
                }
            index = indexes[project.latents[name].images]
            if may_end_early and (same := unchanged_release(store, project, name, index, run)):
                return same
            with _preloading_model(store, project, name):
                from latentry.api.job import execute_job

                execute_job(store, project, name, run)
            return load_output(store, [name, "release"], Published, run)
    except Exception as error:
        for cause in causes(error):
            if isinstance(cause, LatentryError):
                raise cause from cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            if is_full_disk(cause):
                raise LatentryError(FULL_DISK) from cause
            if isinstance(cause, OSError):
                raise LatentryError(f"{name} failed: {cause}") from cause
        report = find_in_run(store, [name, "validation_report"], Report, run)
        if report and report.verdict == "block":
            raise LatentryError(f"{failure_message(report)}\nSee: latentry report {name}") from None
        raise
    finally:
        forget_run(store, run)


def _preloading_model(store: Store, project: Project, name: str) -> AbstractContextManager[None]:
    """Load the encoder's newest checkpoint while Dagster starts, if that needs no framework."""
    spec = project.latents[name]
    if project.compute == ComputeSpec() and spec.runtime != "native":
        with suppress(LatentryError):  # there is none yet, or the job says what is wrong
            checkpoint = store.checkpoints(spec.encoder).get(None)
            key = LatentSet.of(store, name, spec, checkpoint, project.encoders[spec.encoder]).key
            if is_converted(store, key):
                return preloading(store, key)
    return nullcontext()
