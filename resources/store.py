"""The resource that opens the store, and keeps `gc` out of it during a run."""

from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import dagster as dg
from pydantic import Field, PrivateAttr

from latentry.project.file import find_store
from latentry.resources.executor import IN_PROCESS_BY_DEFAULT
from latentry.resources.running_step import STORE, current_step, project_setting
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.support.progress import messages_to


class StoreResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The folder or bucket that holds releases, checkpoints and caches."""

    url: str = Field(default=".latentry", description="A folder, or a URL such as s3://bucket/a.")

    _run: "_Leases | None" = PrivateAttr(default=None)

    def open(self, default: str | None = None) -> Store:
        """Return the store. If `url` is empty, that is `default`, or the running asset's."""
        store = find_store(self.url or default or project_setting(STORE))
        if self._run:
            self._run.hold(store)
        return store

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Generator[Self]:
        with messages_to(_log_under_step), _Leases(_has_several_processes(context)) as self._run:
            yield self
        self._run = None


class ProjectStore(StoreResource):
    """Each asset uses the store of its own project, unless `url` names one for the whole run."""

    url: str = Field(default="", description="A folder or URL to use instead of the project's.")


class _Leases(ExitStack[Any]):
    """Keeps `gc` out of each store that a run opens, until the run ends."""

    def __init__(self, outlives_process: bool) -> None:
        super().__init__()
        self._outlives_process = outlives_process
        self._held: set[Store] = set()

    def hold(self, store: Store) -> None:
        if store not in self._held:
            self.enter_context(running(store, self._outlives_process))
            self._held.add(store)


def _log_under_step(level: int, message: str) -> None:
    step = current_step()  # other threads have none
    (step.log if step else dg.get_dagster_logger()).log(level, message)


def _has_several_processes(context: dg.InitResourceContext) -> bool:
    """Return whether the run's next step may start in another process, after this one has ended."""
    run, instance = context.run, context.instance
    if not (run and instance and run.execution_plan_snapshot_id):
        return False
    executor = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).executor_name
    if executor == IN_PROCESS_BY_DEFAULT.name:
        return "multiprocess" in str(run.run_config.get("execution"))
    if executor == "multi_or_in_process_executor":  # the default, which runs several unless told
        return "in_process" not in str(run.run_config.get("execution"))
    return executor not in (None, "in_process")  # `execute_in_process` names none
