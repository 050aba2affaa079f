"""Read indexed images back from their source."""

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
from latentry.images.samples import PixelOptions
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import LOCATOR, file_options, picture_digest
from latentry.sources.formats.archive import DAMAGE
from latentry.sources.formats.detection import FORMATS
from latentry.sources.listing import source_root
from latentry.store.fs import Location
from latentry.store.layout import Store

Fetch = Callable[[], Picture | str]  # returns the image, or why it cannot be read


def fetchers(store: Store, spec: ImagesSpec, rows: pa.Table) -> Iterator[Fetch]:
    """Yield one function per row, in order, that returns its image and can run in any thread."""
    root = source_root(store, spec)
    verified = partial(_read_verified, file_options(spec))
    locators = rows.select(LOCATOR).to_pylist()
    for (path, reader), group in groupby(locators, itemgetter("file", "reader")):
        file = root / os.fsdecode(path)
        if reader == "file":
            yield from (partial(verified, file.read, row) for row in group)
            continue
        with FORMATS[reader](store, file, spec) as container:
            for row in group:  # read now, because a container is not thread-safe
                read = partial(container.read, row["member"], row["position"], row["size"])
                try:
                    picture = verified(read, row)
                except LatentryError:
                    if container.copy:  # the cached copy may be the damaged one
                        container.copy.remove()
                    raise
                yield partial(_identity, picture)


def peek(store: Store, spec: ImagesSpec, root: Location, row: dict[str, Any]) -> Picture:
    """Read one image of a scan, which need not have its digest yet."""
    file = root / os.fsdecode(row["file"])
    if row["reader"] == "file":
        return file.read()
    with FORMATS[row["reader"]](store, file, spec) as container:
        return container.read(row["member"], row["position"], row["size"])


def _identity(picture: Picture | str) -> Picture | str:
    return picture


def _read_verified(
    options: PixelOptions, read: Callable[[], Picture], row: dict[str, Any]
) -> Picture | str:
    """Read an image and check it against its digest, or return the row's known problem."""
    if row["problem"]:
        return str(row["problem"])
    with suppress(FileNotFoundError, LookupError, *DAMAGE):
        if picture_digest(picture := read(), options) == row["image"]:
            return picture
    raise LatentryError(f"The image {row['id']} changed or was removed after indexing. Run again.")
