"""Notice that a set's inputs may have changed, from the sizes and times of their files."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Generic, TypeVar

from latentry.encoders.backends import backend_for
from latentry.errors import LatentryError
from latentry.pipeline.stages import spec_digest
from latentry.schemas.project import ImagesSpec, Project
from latentry.sources.listing import list_source
from latentry.sources.regions.annotation_files import find_annotations
from latentry.store.fs import locate
from latentry.store.layout import Store
from latentry.support.digests import Hasher, digest_values
from latentry.support.threads import chunked

T = TypeVar("T")

WAIT_SECONDS = 20  # Dagster gives a sensor 60

_QUICK_SECONDS = 1
_REST_FACTOR = 10


def input_stamps(store: Store, project: Project, names: list[str]) -> dict[str, str]:
    """Return for each set its `source_stamp`, and a digest of its spec and its weights' stamps.

    A space separates the two. No image is read.
    """

    @cache
    def images(name: str) -> str:
        return source_stamp(store, project.images[name])

    @cache
    def encoder(name: str) -> object:
        spec = project.encoders[name]
        return _or_error(lambda: backend_for(spec.kind).stamp(store, spec))

    def stamp(name: str) -> str:
        spec, keys = project.latents[name], spec_digest(project, (name, "pending_changes"))
        return f"{images(spec.images)} {digest_values(keys, *map(encoder, spec.encoders))}"

    return {name: stamp(name) for name in names}


def source_stamp(store: Store, spec: ImagesSpec) -> str:
    return digest_values(_or_error(lambda: _files_stamp(store, spec)))


def _files_stamp(store: Store, spec: ImagesSpec) -> str | None:
    if spec.builtin:
        return None
    listing = list_source(store, spec)
    files = listing.files | listing.stats(list(listing.nearby))
    lists = (spec.metadata, spec.files, spec.exclude_ids, spec.review)
    hasher = Hasher()
    hasher.update(ascii([locate(path).stat() for path in lists if path]).encode())
    if spec.boxes:
        hasher.update(ascii(find_annotations(spec.boxes, listing).stamp).encode())
    for paths in chunked(sorted(files), 65536):
        hasher.update(ascii([(path, *files[path]) for path in paths]).encode())
    return hasher.digest()


def _or_error(stamp: Callable[[], object]) -> object:
    """Return the stamp, or else the error's text. The run that this triggers reports the error."""
    try:
        return stamp()
    except (LatentryError, OSError) as error:
        return str(error)


class Poller(Generic[T]):
    """Repeats work that may take longer than its caller can wait, such as listing a bucket.

    Slow work continues in the background, and is followed by a rest ten times as long.
    """

    def __init__(self) -> None:
        self._running: Future[T] | None = None
        self._rest_until = 0.0

    def poll(self, work: Callable[[], T]) -> T | None:
        """Return a result that no earlier call has returned, or None if there is none yet."""
        if not self._running:
            if time.monotonic() < self._rest_until:
                return None
            self._running = Future()
            threading.Thread(target=self._run, args=(work, self._running), daemon=True).start()
        with suppress(TimeoutError):
            self._running.exception(WAIT_SECONDS)
            finished, self._running = self._running, None
            return finished.result()
        return None

    def _run(self, work: Callable[[], T], future: Future[T]) -> None:
        started = time.monotonic()
        try:
            result = work()
        except Exception as error:
            future.set_exception(error)
            return
        if (seconds := time.monotonic() - started) > _QUICK_SECONDS:
            self._rest_until = time.monotonic() + _REST_FACTOR * seconds
        future.set_result(result)
