"""Reads indexed images back from their source."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa

from latentry.errors import LatentryError
from latentry.images.decode import Picture
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import LOCATOR, picture_digest
from latentry.sources.scan import source_root
from latentry.store.layout import Store

Fetch = Callable[[], Picture | str]  # the picture, or why there is none


def fetchers(store: Store, spec: ImagesSpec, rows: pa.Table) -> Iterator[Fetch]:
    """One for each row, in order. They may be called from other threads."""
    root = source_root(store, spec)
    for row in rows.select(LOCATOR).to_pylist():
        if row["problem"]:
            yield partial(str, row["problem"])
        else:
            yield partial(
                _unchanged, (root / os.fsdecode(row["file"])).read, row["id"], row["image"]
            )


def _unchanged(read: Callable[[], Picture], id_: str, digest: str) -> Picture:
    try:
        if picture_digest(picture := read()) == digest:
            return picture
    except FileNotFoundError:
        pass
    raise LatentryError(f"The image {id_} changed or vanished after it was indexed. Run again.")
