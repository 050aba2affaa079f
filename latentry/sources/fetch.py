"""Reads indexed images back from their source."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa

from latentry.errors import LatentryError
from latentry.images.decode import Picture
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import LOCATOR, picture_digest
from latentry.sources.formats.archive import DAMAGE
from latentry.sources.formats.detection import FORMATS
from latentry.sources.scan import source_root
from latentry.store.layout import Store

Fetch = Callable[[], Picture | str]  # the picture, or why there is none


def fetchers(store: Store, spec: ImagesSpec, rows: pa.Table) -> Iterator[Fetch]:
    """One for each row, in order. They may be called from other threads."""
    root = source_root(store, spec)
    for (path, reader), group in groupby(
        rows.select(LOCATOR).to_pylist(), itemgetter("file", "reader")
    ):
        file = root / os.fsdecode(path)
        if reader == "file":
            yield from (partial(_unchanged, file.read, row) for row in group)
            continue
        with FORMATS[reader](store, file, spec) as container:
            for row in group:  # read here, since a container serves one thread
                try:
                    picture = _unchanged(
                        partial(container.read, row["member"], row["position"], row["size"]), row
                    )
                except LatentryError:
                    if container.copy:  # it may be the cached copy that is at fault
                        container.copy.remove()
                    raise
                yield partial(_identity, picture)


def _identity(picture: Picture | str) -> Picture | str:
    return picture


def _unchanged(read: Callable[[], Picture], row: dict[str, Any]) -> Picture | str:
    if row["problem"]:
        return str(row["problem"])
    with suppress(FileNotFoundError, LookupError, *DAMAGE):
        if picture_digest(picture := read()) == row["image"]:
            return picture
    raise LatentryError(
        f"The image {row['id']} changed or vanished after it was indexed. Run again."
    )
