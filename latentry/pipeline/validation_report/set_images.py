"""Read the images behind a candidate's rows, by id."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import LatentryError
from latentry.images.decode import Pixels, decode
from latentry.images.pictures import thumbnail_uri
from latentry.images.views import Frame
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import read_index
from latentry.schemas import ImageIndex, Recipe
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.manifests import ImageNote
from latentry.sources.entries import LOCATOR
from latentry.sources.fetch import fetchers
from latentry.store.layout import Store
from latentry.support.arrow_ops import positions_in
from latentry.support.threads import chunked, thread_map
from latentry.tfrecord.spans import Ints
from latentry.validation.copies import shrink

_SMALL = 32
_THUMBNAIL = 72
_BLOCK_BYTES = 4 << 20
_END_OF_JPEG = b"\xff\xd9"


class SetImages:
    def __init__(self, store: Store, index: ImageIndex, recipe: Recipe) -> None:
        self._store, self._index = store, index
        self._pixels = PixelSource(store, index.source, recipe.for_pixels())

    def views(self, ids: Sequence[str], key: LatentKey, views: Sequence[str]) -> list[Frame]:
        """Decode one view of each image from the source, as its encoder was given it."""
        decoded = self._pixels.decode_views(self._rows(ids), key, [[view] for view in views])
        frames = []
        for id_, (found, _) in zip(ids, decoded, strict=True):
            if not found:
                raise LatentryError(
                    f"{id_} was decoded earlier but fails now. Check its file and codec."
                )
            frames += found
        return frames

    def small(self, ids: Any) -> Pixels:
        """Return the images as small squares, in the order of `ids`."""
        places, pixels = map(np.concatenate, zip(*self.small_blocks(ids), strict=True))
        return np.asarray(pixels[np.argsort(places)])

    def small_blocks(self, ids: Any) -> Iterator[tuple[Ints, Pixels]]:
        """Yield positions in `ids`, and those images as small squares."""
        size = self._pixels.recipe.size

        def shrunk(block: list[tuple[int, Pixels | None]]) -> tuple[Ints, Pixels]:
            # Noise stands in for an image that no longer decodes, since it is a copy of nothing.
            images = [
                np.random.default_rng(place).integers(256, size=(*size, 3), dtype=np.uint8)
                if pixels is None
                else pixels
                for place, pixels in block
            ]
            places = np.array([place for place, _ in block])
            return places, shrink(np.stack(images), min(_SMALL, *size))

        rows = int(np.clip(_BLOCK_BYTES // self._pixels.image_bytes, 1, 2048))
        return thread_map(shrunk, chunked(self._read(ids), rows))

    def thumbnails(self, ids: Sequence[str], side: int = _THUMBNAIL) -> dict[str, str]:
        def encode(block: list[tuple[int, Pixels | None]]) -> dict[str, str]:
            return {
                ids[n]: thumbnail_uri(pixels, side) for n, pixels in block if pixels is not None
            }

        blocks = thread_map(encode, chunked(self._read(ids), 32))
        return {id_: uri for block in blocks for id_, uri in block.items()}

    def rejected_thumbnails(self, ids: Sequence[str]) -> dict[str, str]:
        """Return thumbnails of the rejected images that can be partly decoded.

        A truncated JPEG decodes as far as its data goes once an end marker is appended.
        """
        thumbnails, recipe = {}, Recipe(size=(_THUMBNAIL, _THUMBNAIL))
        with suppress(LatentryError):
            fetches = fetchers(self._store, self._index.source, self._rows(ids))
            for id_, fetch in zip(ids, fetches, strict=True):
                if isinstance(data := fetch(), bytes):
                    pixels = decode(data + _END_OF_JPEG, recipe).pixels
                    if pixels is not None:
                        thumbnails[id_] = thumbnail_uri(pixels, _THUMBNAIL)
        return thumbnails

    def source_warnings(self) -> list[ImageNote]:
        """Return the images that reading the source warned about."""
        if "warning" not in self.table.column_names:
            return []
        rows = self.table.select(["id", "warning"]).drop_null().to_pylist()
        return [ImageNote(id=row["id"], reason=row["warning"]) for row in rows]

    @cached_property
    def table(self) -> pa.Table:
        """The source's index, without its metadata."""
        table = read_index(self._store, self._index)
        return table.select([name for name in table.column_names if name in (*LOCATOR, "warning")])

    def _rows(self, ids: Sequence[str]) -> pa.Table:
        return self.table.take(self._positions(ids))

    def _positions(self, ids: Any) -> Ints:
        wanted = ids if isinstance(ids, pa.ChunkedArray) else pa.array(ids, pa.string())
        return np.asarray(positions_in(wanted, self.table["id"]))

    def _read(self, ids: Any) -> Iterator[tuple[int, Pixels | None]]:
        """Yield each position in `ids` with its pixels, in source order, which reads fastest."""
        positions = self._positions(ids)
        order = np.argsort(positions)
        located = self._pixels.locate(self.table.take(positions[order]))
        for place, decoded in zip(map(int, order), self._pixels.read(located), strict=True):
            yield place, decoded.pixels
