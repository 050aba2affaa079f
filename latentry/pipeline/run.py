"""One run over a project, and what it has observed of the images and the weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Self
from uuid import uuid4

from latentry.compute.cluster import open_compute
from latentry.compute.local import IN_PROCESS, Compute
from latentry.encoders.backend import Observation
from latentry.encoders.backends import observe
from latentry.errors import LatentryError
from latentry.pipeline.raw_images import index_images
from latentry.pipeline.watching import source_stamp
from latentry.schemas import ImageIndex, Project
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.store.outputs import find_in_run, forget_run, save_in_run
from latentry.support.helpers import keeping_helpers
from latentry.support.progress import log

# Kept from one step of a run to the next, so that it loads the user's module once.
_observed: dict[tuple[str, str], Observation] = {}

Together = tuple[Project, Sequence[str]]  # a whole project, and the sets that run together
_together: ContextVar[Together | None] = ContextVar("together", default=None)


@contextmanager
def followed_by(project: Project, names: Sequence[str]) -> Iterator[None]:
    """Tell the runs in this block which sets come next, each in a run of its own."""
    token = _together.set((project, names))
    try:
        yield
    finally:
        _together.reset(token)


@dataclass(frozen=True)
class Run:
    store: Store
    project: Project
    id: str
    sets_by_images: Mapping[str, Sequence[str]]  # of the whole project, if `project` is a part
    compute: Compute = IN_PROCESS
    is_in_dagster: bool = False
    accept: bool = False  # publish what would be held
    # If a sensor asked for the run: the stamp at which it found each source to have settled.
    settled: Mapping[str, str] = field(default_factory=dict)
    together: Together | None = field(default_factory=_together.get)

    def images(self, name: str) -> ImageIndex:
        """Return a source's index. A run scans it once, however many of its steps ask."""
        if not (index := find_in_run(self.store, [name, "observed"], ImageIndex, self.id)):
            spec, sets = self.project.images[name], self.sets_by_images[name]
            index = index_images(self.store, name, spec, self.compute, sets)
            if name in self.settled and source_stamp(self.store, spec) != self.settled[name]:
                raise LatentryError(
                    f"The files of {name} changed after this run was requested, so nothing was "
                    "published. auto_update starts another run once they have settled."
                )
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
def started(project: Project, name: str, accept: bool) -> Iterator[Run]:
    """Start a run of one set, and keep `gc` out of its store until it ends."""
    store = Store.at(project.store)
    with (
        running(store),
        keeping_helpers(),
        closing(open_compute(store, project.compute)) as compute,
    ):
        run = Run(
            store, project.only(name), str(uuid4()), project.sets_by_images, compute, accept=accept
        )
        try:
            yield run
        finally:
            run.forget_weights()
            forget_run(store, run.id)
