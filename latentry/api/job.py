"""Execute a set's Dagster job in this process, with the project's run history."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from latentry.api.history import open_instance
from latentry.api.run import planned
from latentry.assets import build_definitions
from latentry.errors import causes
from latentry.schemas import Project, Published
from latentry.store.layout import Store
from latentry.store.outputs import load_output

_QUIET = {"console": {"config": {"log_level": "CRITICAL"}}}


def run_job(project: Project, name: str, accept: bool = False) -> Published:
    with planned(project, name, accept) as plan:
        run = plan.run
        run.compute.close()  # the job starts its own workers
        _execute(run.store, run.project, name, run.id, accept)
        return load_output(run.store, [name, "release"], Published, run.id)


def _execute(store: Store, project: Project, name: str, run: str, accept: bool) -> None:
    job = build_definitions(project).resolve_job_def(name)
    config = {"loggers": _QUIET, "ops": {f"{name}__release": {"config": {"accept": accept}}}}
    try:
        with (
            open_instance(store, project.history) as instance,
            _restoring_sigterm(),
            _without_warnings_of_skipped_checks(),
        ):
            job.execute_in_process(config, instance=instance, run_id=run)
    except BaseException as error:
        if any(isinstance(cause, dg.DagsterExecutionInterruptedError) for cause in causes(error)):
            raise KeyboardInterrupt from None
        raise


@contextmanager
def _restoring_sigterm() -> Iterator[None]:
    """Restore SIGTERM's handler. Dagster gives it SIGINT's, which a background job ignores."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        # None is a handler from outside Python. Off the main thread, nothing has changed.
        if handler not in (None, signal.getsignal(signal.SIGTERM)):
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _without_warnings_of_skipped_checks() -> Iterator[None]:
    """Hide Dagster's warning that a skipped check has no result. The report says why."""

    def keep(record: logging.LogRecord) -> bool:
        return "emitted no result" not in record.getMessage()

    logger = logging.getLogger("dagster._core.execution.plan.active")
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
