"""Read indexed images back from their source."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import LatentryError
from latentry.images.decode import Cutout, Picture
from latentry.images.isolation import Loaded, load_whole
from latentry.images.samples import PixelOptions
from latentry.images.video import DamagedVideoError, FrameReader, frame_pixels
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import (
    CONTENT,
    REGION,
    SEEKABLE_VIDEO,
    file_options,
    locators,
    picture_digest,
)
from latentry.sources.formats.archive import DAMAGE
from latentry.sources.formats.detection import FORMATS
from latentry.sources.listing import source_root
from latentry.store.fs import Location
from latentry.store.layout import Store
from latentry.support.arrow_ops import differs, positions_in, slices
from latentry.support.digests import digest_bytes

Fetch = Callable[[], Picture | Cutout | str]  # returns the image, or why it cannot be read
Row = dict[str, Any]


def fetchers(store: Store, spec: ImagesSpec, rows: pa.Table) -> Iterator[Fetch]:
    """Yield one function per row, in order, that returns its image and can run in any thread.

    Neighbouring rows that are regions of one file share the work of decoding it.
    """
    root, listed = source_root(store, spec), locators(rows).to_pylist()
    if REGION not in rows.column_names:
        yield from _file_fetchers(store, spec, root, listed)
        return
    # Of two identical files, only one may have a problem, such as boxes for another size.
    by_file = [list(group) for _, group in groupby(listed, itemgetter(CONTENT, "problem"))]
    if spec.frames:
        yield from chain.from_iterable(_frame_fetchers(root, group) for group in by_file)
        return
    files = [group[0] | {"image": group[0][CONTENT]} for group in by_file]
    for group, fetch in zip(by_file, _file_fetchers(store, spec, root, files), strict=True):
        image = _SharedImage(fetch, file_options(spec))
        yield from (partial(image.cut, row[REGION]) for row in group)


def by_whole_files(rows: pa.Table, size: int) -> Iterator[pa.Table]:
    """Slice rows into tasks of about this size, so that no two tasks decode the same pixels."""
    if REGION not in rows.column_names:
        yield from slices(rows, size)
        return
    may_start = np.append(True, differs(rows[CONTENT][1:], rows[CONTENT][:-1]))[: len(rows)]
    may_start |= positions_in(rows["reader"], pa.array([SEEKABLE_VIDEO])) == 0
    edges, start = np.append(np.flatnonzero(may_start), len(rows)), 0
    while start < len(rows):
        stop = int(edges[np.searchsorted(edges, min(start + size, len(rows)))])
        yield rows[start:stop]
        start = stop


class _SharedImage:
    """An image that is decoded when its first region is wanted, and freed with its last."""

    def __init__(self, fetch: Fetch, options: PixelOptions) -> None:
        self._fetch, self._options, self._lock = fetch, options, threading.Lock()
        self._loaded: Loaded | None = None

    def cut(self, region: str) -> Cutout | str:
        with self._lock:
            if not self._loaded:
                picture = self._fetch()
                assert not isinstance(picture, Cutout)
                self._loaded = load_whole(picture, self._options)
        image, note = self._loaded
        if image is None:
            return str(note)
        x, y, width, height = map(int, region.split(","))
        if x + width > image.width or y + height > image.height:
            return "its header gives another size than it has"
        return Cutout(image, (x, y, x + width, y + height), note)


def _frame_fetchers(root: Location, rows: list[Row]) -> Iterator[Fetch]:
    """Decode the frames of one video now, and leave only their conversion to other threads."""
    first, file = rows[0], root / os.fsdecode(rows[0]["file"])
    if first["problem"]:
        yield from (partial(_identity, first["problem"]) for _ in rows)
        return
    stat = file.stat()
    if not (
        stat and ((stat.stamp and stat.stamp == first["member"]) or file.digest() == first[CONTENT])
    ):
        raise _changed(first)
    with file.open() as stream, FrameReader(stream, first["reader"] == SEEKABLE_VIDEO) as video:
        for row in rows:
            try:
                frame, reason = video.read(row["position"]), "the video is damaged at this frame"
            except DamagedVideoError as error:
                frame, reason = None, str(error)
            yield partial(_identity, reason) if frame is None else partial(frame_pixels, frame)


def _file_fetchers(
    store: Store, spec: ImagesSpec, root: Location, rows: list[Row]
) -> Iterator[Fetch]:
    verified = partial(_read_verified, file_options(spec))
    for (path, reader), group in groupby(rows, itemgetter("file", "reader")):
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


def peek(store: Store, spec: ImagesSpec, root: Location, row: Row) -> Picture:
    """Read one image of a scan, which need not have its digest yet."""
    file = root / os.fsdecode(row["file"])
    if row["reader"] == "file":
        return file.read()
    with FORMATS[row["reader"]](store, file, spec) as container:
        return container.read(row["member"], row["position"], row["size"])


def _identity(picture: Picture | str) -> Picture | str:
    return picture


def _read_verified(options: PixelOptions, read: Callable[[], Picture], row: Row) -> Picture | str:
    """Read an image and check it against its digest, or return the row's known problem."""
    if row["problem"]:
        return str(row["problem"])
    with suppress(FileNotFoundError, LookupError, *DAMAGE):
        picture = read()
        # Few files have a correction in their digest, and looking for one holds the GIL.
        is_plain = isinstance(picture, bytes) and options.key(digest_bytes(picture)) == row["image"]
        if is_plain or picture_digest(picture, options) == row["image"]:
            return picture
    raise _changed(row)


def _changed(row: Row) -> LatentryError:
    return LatentryError(f"The image {row['id']} changed or was removed after indexing. Run again.")
