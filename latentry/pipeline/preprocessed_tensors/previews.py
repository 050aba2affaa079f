"""Keep the little that validation needs of an image's pixels, so that it is decoded only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from latentry.images.decode import Pixels
from latentry.images.pictures import thumbnail_uri
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.store.caches import Cache
from latentry.store.row_cache import RowCache
from latentry.support.digests import digest_values
from latentry.validation.copies import shrink, sketches

# The audit needs every image's sketch, the report's sample its squares, and its map thumbnails.
Kind = Literal["sketch", "square", "thumbnail"]

MAPPED_ROWS = 2000
THUMBNAIL_SIDE = 72

_SQUARE_SIDE = 32


@dataclass(frozen=True)
class Previews:
    pixels: PixelSource

    @property
    def square_side(self) -> int:
        return min(_SQUARE_SIDE, *self.pixels.recipe.size)

    def cache(self, kind: Kind) -> RowCache:
        key = digest_values(self.pixels.key, kind)
        return Cache.PREVIEWS.rows(self.pixels.store, key, pa.field("preview", pa.binary()))

    def make(self, kind: Kind, images: Sequence[Pixels]) -> list[bytes]:
        """Make a preview of each image. For all but thumbnails, its square will do as well."""
        if kind == "thumbnail" or not images:
            return [thumbnail_uri(pixels, THUMBNAIL_SIDE).encode() for pixels in images]
        squares = self.squares(images)
        return [
            preview.tobytes() for preview in (sketches(squares) if kind == "sketch" else squares)
        ]

    def squares(self, images: Sequence[Pixels]) -> Pixels:
        return shrink(np.stack(images), self.square_side)
