"""Read the images behind a candidate's rows, by id."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from latentry.errors import LatentryError
from latentry.images.decode import Decoded, Pixels, decode
from latentry.images.pictures import data_uri, image_bytes
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import read_index
from latentry.schemas import PreprocessedTensors, Recipe
from latentry.sources.entries import LOCATOR
from latentry.sources.fetch import fetchers
from latentry.store.layout import Store
from latentry.support.arrow_ops import having
from latentry.support.threads import chunked, thread_map

_SMALL = 32
_THUMBNAIL = 88
_END_OF_JPEG = b"\xff\xd9"


class SetImages:
    def __init__(self, store: Store, tensors: PreprocessedTensors) -> None:
        self._store, self._index = store, tensors.index
        self._pixels = PixelSource(store, tensors.index.source, tensors.recipe)

    def from_source(self, ids: Sequence[str]) -> Iterator[Decoded]:
        return self._pixels.decode(self._rows(ids))

    def small(self, ids: Sequence[str]) -> Pixels:
        """Return the images downscaled to small squares. One that fails to decode is black."""
        side = min(_SMALL, *self._pixels.recipe.size)

        def shrink(group: list[tuple[str, Image.Image]]) -> dict[str, Pixels]:
            size, box = (side, side), Image.Resampling.BOX
            return {id_: np.asarray(image.resize(size, box)) for id_, image in group}

        groups = thread_map(shrink, chunked(self._read(ids), 64))
        by_id = {id_: pixels for group in groups for id_, pixels in group.items()}
        return np.stack([by_id.get(id_, np.zeros((side, side, 3), np.uint8)) for id_ in ids])

    def thumbnails(self, ids: Sequence[str]) -> dict[str, str]:
        return {id_: _thumbnail(image) for id_, image in self._read(ids)}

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
                        thumbnails[id_] = _thumbnail(Image.fromarray(pixels))
        return thumbnails

    @cached_property
    def _table(self) -> pa.Table:
        return read_index(self._store, self._index).select(LOCATOR)

    def _rows(self, ids: Sequence[str]) -> pa.Table:
        return self._table.take(pc.index_in(pa.array(ids, pa.string()), self._table["id"]))

    def _read(self, ids: Sequence[str]) -> Iterator[tuple[str, Image.Image]]:
        """Yield the images that decode, in source order, which is fastest to read."""
        rows = self._pixels.locate(having(self._table, "id", ids))
        for id_, decoded in zip(rows["id"].to_pylist(), self._pixels.read(rows), strict=True):
            if decoded.pixels is not None:
                yield id_, Image.fromarray(decoded.pixels)


def _thumbnail(image: Image.Image) -> str:
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return data_uri(image_bytes(image, "webp", quality=70, method=2), "webp")
