"""Bring a set up to date, or forecast that, and raise the error that the user should see."""

from collections.abc import Iterator
from contextlib import contextmanager

from latentry.errors import FULL_DISK, SHARING_ADVICE, LatentryError, causes, is_full_disk
from latentry.pipeline.plan import Plan
from latentry.pipeline.release.publish import failure_message, unpublished_notes
from latentry.pipeline.run import started
from latentry.pipeline.runner import run_stages
from latentry.schemas import Project, Published, Report
from latentry.schemas.forecast import Forecast
from latentry.store.outputs import find_in_run
from latentry.support.process_state import restoring_random_state
from latentry.support.progress import log


def forecast_set(project: Project, name: str, accept: bool = False) -> Forecast:
    with planned(project, name, accept) as plan:
        forecast, release = plan.forecast(), plan.latents.place().existing
    spec = project.latents[name]
    if release and (warning := unpublished_notes(plan.run.store, spec, release.metadata)):
        log.warning(warning)
    return forecast


def run_set(project: Project, name: str, accept: bool = False) -> Published:
    """Run the set's stages in this process, without Dagster."""
    with planned(project, name, accept) as plan:
        *_, (_, published) = run_stages(plan)
    assert isinstance(published, Published)
    if warning := unpublished_notes(plan.run.store, project.latents[name], published.metadata):
        log.warning(warning)
    return published


@contextmanager
def planned(project: Project, name: str, accept: bool) -> Iterator[Plan]:
    """Start a run of one set. If it fails, raise the cause instead of any wrapper of Dagster's."""
    try:
        with restoring_random_state(), started(project, name, accept) as run:
            (plan := Plan(run, name)).check()
            try:
                yield plan
            except Exception:
                report = find_in_run(run.store, [name, "validation_report"], Report, run.id)
                if report and report.verdict == "block":
                    message = f"{failure_message(report)}\nSee: latentry report {name}"
                    raise LatentryError(message) from None
                raise
    except Exception as error:
        for cause in causes(error):
            if isinstance(cause, LatentryError):
                raise cause from cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            if is_full_disk(cause):
                raise LatentryError(FULL_DISK) from cause
            if isinstance(cause, PermissionError):
                raise LatentryError(f"{name} failed: {cause}. {SHARING_ADVICE}") from cause
            if isinstance(cause, OSError):
                raise LatentryError(f"{name} failed: {cause}") from cause
        raise
