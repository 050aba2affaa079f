"""Run a set's Dagster job in this process, with the project's run history."""

import logging
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from uuid import uuid4

import dagster as dg

from latentry.api.history import open_instance
from latentry.assets import build_definitions, keys
from latentry.compute.cluster import open_compute
from latentry.errors import FULL_DISK, LatentryError, is_full_disk
from latentry.pipeline.dry_run import refuse_taken_version
from latentry.pipeline.raw_images import observe_images
from latentry.pipeline.release.publish import failure_message
from latentry.schemas import Project, Published, Report
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.store.outputs import find_in_run, forget_run, load_output

_QUIET = {"console": {"config": {"log_level": "CRITICAL"}}}


def run_set(project: Project, name: str) -> Published:
    """Run the set's job, and raise the underlying error instead of Dagster's wrapper."""
    job = build_definitions(project.only(name)).resolve_job_def(name)
    store, run = Store.at(project.store), str(uuid4())
    try:
        refuse_taken_version(project, name)
        with running(store), open_instance(store, project.history) as instance:
            # Dagster may load the encoder first, and a wrong path should not wait for that.
            with closing(open_compute(store, project.compute)) as compute:
                for images, spec in project.only(name).images.items():
                    observe_images(store, images, spec, run, compute)
            with _restoring_sigterm(), _without_warnings_of_skipped_checks():
                job.execute_in_process({"loggers": _QUIET}, instance=instance, run_id=run)
            return load_output(store, keys.release(name).path, Published, run)
    except (Exception, dg.DagsterExecutionInterruptedError) as error:
        for cause in _causes(error):
            if isinstance(cause, LatentryError):
                raise cause from cause.__cause__
            if isinstance(cause, dg.DagsterExecutionInterruptedError | KeyboardInterrupt):
                raise KeyboardInterrupt from None
            if is_full_disk(cause):
                raise LatentryError(FULL_DISK) from cause
            if isinstance(cause, OSError):
                raise LatentryError(f"{name} failed: {cause}") from cause
        report = find_in_run(store, keys.validation_report(name).path, Report, run)
        if report and report.verdict == "block":
            raise LatentryError(f"{failure_message(report)}\nSee: latentry report {name}") from None
        raise
    finally:
        forget_run(store, run)


@contextmanager
def _restoring_sigterm() -> Iterator[None]:
    """Dagster leaves SIGTERM with SIGINT's handler, which in a background job ignores it."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        # None is a handler from outside Python. Off the main thread, nothing has changed.
        if handler not in (None, signal.getsignal(signal.SIGTERM)):
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _without_warnings_of_skipped_checks() -> Iterator[None]:
    """Dagster warns that such a check has no result. The report says why it was skipped."""

    def keep(record: logging.LogRecord) -> bool:
        return "emitted no result" not in record.getMessage()

    logger = logging.getLogger("dagster._core.execution.plan.active")
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its chain of causes. Dagster wraps what resources raise."""
    seen = set()  # Dagster's chains can loop
    while error and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
