"""Every kind of derived state. Each can be rebuilt, so `gc` frees them all."""

from enum import Enum

import pyarrow as pa

from latentry.store.file_cache import CachedFile
from latentry.store.layout import Store
from latentry.store.row_cache import RowCache


class Cache(Enum):
    """The value is the kind's folder in the store."""

    # Rows by key
    PIXELS = "cache/pixels"  # decoded images, in HDF5 packs
    LATENTS = "cache/latents"  # encoded views and captions, until a release has them
    PREVIEWS = "cache/previews"  # the sketches, squares and thumbnails that validation needs
    RELATIONS = "cache/relations"  # whether two images are altered copies
    WARNINGS = "cache/warnings"  # from decoding
    FLOAT32 = "cache/float32"  # a sample of an int8 set, encoded in float32

    # Files by key
    SCANS = "scans"  # digests and listings of files, which hold while their stamps do
    DESCRIPTIONS = "cache/descriptions"  # what reading a model's files showed
    MODELS = "cache/models"  # converted for OpenVINO
    UNPACKED = "cache/unpacked"  # compressed archives
    SUMMARIES = "cache/summaries"  # what validation measured in each shard
    NEIGHBOURS = "cache/neighbours"  # each set's nearest-neighbour graph
    HISTORY = "cache/history"  # the images that have left each set
    SEARCH = "cache/search"  # search indexes
    TRAINING = "cache/training"  # snapshots to resume from

    def rows(self, store: Store, key: str, content: pa.Field | str) -> RowCache:
        return RowCache(store.root / self.value / key, content)

    def file(self, store: Store, *key: object) -> CachedFile:
        return CachedFile.of(store.root / self.value, *key)
