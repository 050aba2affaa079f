"""One run over a project, and what it has observed of the images and the weights."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Self
from uuid import uuid4

from latentry.compute.cluster import open_compute
from latentry.compute.local import IN_PROCESS, Compute
from latentry.encoders.backend import Observation
from latentry.encoders.backends import observe
from latentry.pipeline.raw_images import index_images
from latentry.schemas import ImageIndex, Project
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.store.outputs import find_in_run, forget_run, save_in_run
from latentry.support.progress import log

# Kept from one step of a run to the next, so that it loads the user's module once.
_observed: dict[tuple[str, str], Observation] = {}


@dataclass(frozen=True)
class Run:
    store: Store
    project: Project
    id: str
    compute: Compute = IN_PROCESS
    is_in_dagster: bool = False
    is_unattended: bool = False  # no person asked for it

    def images(self, name: str) -> ImageIndex:
        """Return a source's index. A run scans it once, however many of its steps ask."""
        if not (index := find_in_run(self.store, [name, "observed"], ImageIndex, self.id)):
            index = index_images(self.store, name, self.project.images[name], self.compute)
            save_in_run(self.store, [name, "observed"], index, self.id)
            for warning in index.warnings:
                log.warning(warning)
        return index

    def weights(self, name: str) -> Observation:
        """Identify an encoder's weights, unless this run has just done so."""
        if (self.id, name) not in _observed:
            self.forget_weights()
            _observed[self.id, name] = observe(self.store, name, self.project.encoders[name])
        return _observed[self.id, name]

    def forget_weights(self) -> None:
        _observed.clear()

    def with_keys(self, name: str, **keys: object) -> Self:
        """Return the run with other values for some keys of a set."""
        latents = self.project.latents
        latents = latents | {name: latents[name].model_copy(update=keys)}
        return replace(self, project=self.project.model_copy(update={"latents": latents}))


@contextmanager
def started(project: Project) -> Iterator[Run]:
    """Start a run, and keep `gc` out of its store until it ends."""
    store = Store.at(project.store)
    with running(store), closing(open_compute(store, project.compute)) as compute:
        run = Run(store, project, str(uuid4()), compute)
        try:
            yield run
        finally:
            run.forget_weights()
            forget_run(store, run.id)
