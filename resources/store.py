from collections.abc import Generator
from contextlib import contextmanager
from typing import Self

import dagster as dg
from pydantic import Field

from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.support.progress import messages_to


class StoreResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The folder or bucket that holds releases, checkpoints and caches."""

    url: str = Field(default=".latentry", description="A folder, or a URL such as s3://bucket/a.")

    def open(self) -> Store:
        return Store.at(self.url)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Generator[Self]:
        logger = context.log or dg.get_dagster_logger()
        with messages_to(logger.log), running(self.open(), _has_several_processes(context)):
            yield self


def _has_several_processes(context: dg.InitResourceContext) -> bool:
    """Return whether the run's next step may start in another process, after this one has ended."""
    run, instance = context.run, context.instance
    if not (run and instance and run.execution_plan_snapshot_id):
        return False
    executor = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).executor_name
    if executor == "multi_or_in_process_executor":  # the default, which runs several unless told
        return "in_process" not in str(run.run_config.get("execution"))
    return executor not in (None, "in_process")  # `execute_in_process` names none
