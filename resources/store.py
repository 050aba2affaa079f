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
        execution = context.run.run_config.get("execution", {}) if context.run else {}
        multiprocess = "multiprocess" in str(execution)
        logger = context.log or dg.get_dagster_logger()
        with messages_to(logger.log), running(self.open(), multiprocess):
            yield self
