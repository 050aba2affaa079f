from collections.abc import Generator
from contextlib import contextmanager
from typing import Self

import dagster as dg
from pydantic import Field

from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.support.progress import messages_to


class StoreResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Where releases, checkpoints and caches live."""

    url: str = Field(default=".latentry", description="A folder, or a URL such as s3://bucket/a.")

    def open(self) -> Store:
        return Store.at(self.url)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Generator[Self]:
        execution = context.run.run_config.get("execution", {}) if context.run else {}
        many_processes = "multiprocess" in str(execution)
        with (
            messages_to((context.log or dg.get_dagster_logger()).log),
            running(self.open(), many_processes),
        ):
            yield self
