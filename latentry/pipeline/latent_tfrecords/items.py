"""Work items: one view of an image, or one caption. Each is encoded once, and cached by name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.dataset.index_files import TEXT
from latentry.encoders.batching import Outputs
from latentry.schemas.features import Schema, Tensor
from latentry.schemas.framing import PLAIN
from latentry.schemas.release import ReleaseMetadata
from latentry.store.caches import Cache
from latentry.store.layout import Store
from latentry.store.releases import Release
from latentry.store.row_cache import RowCache, with_urls
from latentry.support.digests import digest_bytes
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.shards import block_rows, write_records
from latentry.tfrecord.shred import Columns

ITEM = "image"  # the column that names an item. A plain view is named by its image's digest


def view_items(images: Any, view: str) -> Any:
    """Name one view of each image, given a column of their digests."""
    return images if view == PLAIN else pc.binary_join_element_wise(images, view, " ")


def view_item(image: str, view: str) -> str:
    return image if view == PLAIN else f"{image} {view}"


def text_item(caption: str) -> str:
    return digest_bytes(caption.encode())


EMPTY_CAPTION = text_item("")


@dataclass(frozen=True)
class Items:
    """The items of one kind whose results are interchangeable, whichever set asked for them."""

    store: Store
    digest: str
    tensors: dict[str, Tensor]  # of one item, by key in a record

    @property
    def parts(self) -> RowCache:
        """The items' cache. A retraction changes its folder, so retracted rows are not reused."""
        retractions = self.store.retractions(self.digest)
        return Cache.LATENTS.rows(self.store, f"{self.digest}-{retractions}", ".tfrecord")

    @property
    def schema(self) -> Schema:
        return Schema(features=self.tensors)

    def commit(self, parts: RowCache, names: list[str], outputs: Outputs) -> None:
        """Write the results of some items to their cache, as one part."""
        codec, batch = Codec(self.schema), Columns(outputs)
        step = block_rows(sum(array[0].nbytes for array in outputs.values()))
        blocks = (codec.encode(batch[start : start + step]) for start in range(0, len(names), step))
        with (parts.folder / "part").scratch() as path:
            written = write_records(path, blocks)
            parts.add_file(path, written.rows.append_column(ITEM, pa.array(names)))

    def are_in(self, metadata: ReleaseMetadata) -> bool:
        key = metadata.lineage.key
        is_current = key and metadata.lineage.images and key.digest == metadata.fingerprint.key
        return bool(is_current) and self.digest in metadata.cache_digests

    def of_release(
        self, release: Release, index: pa.Table, shards: Sequence[int] | None = None
    ) -> pa.Table:
        """List the items in the index of a release, or of some of its shards.

        Each has its index row, its name, its `view` number and the URL that it is `stored_in`.
        """
        every = release.metadata.shards
        chosen = every if shards is None else [every[number] for number in shards]
        urls = pa.array([(release.directory / shard.name).url for shard in chosen])
        counts = [shard.rows for shard in chosen]
        numbers = np.repeat(np.arange(len(chosen), dtype=np.int32), counts)
        return pa.concat_tables(
            with_urls(index.drop_columns(ITEM), urls, numbers)
            .append_column(ITEM, names)
            .append_column("view", pa.repeat(pa.scalar(number, pa.int16()), len(names)))
            for number, names in enumerate(self._names(release.metadata, index))
        )

    def _names(self, metadata: ReleaseMetadata, index: pa.Table) -> Iterator[Any]:
        key = metadata.lineage.key
        assert key
        if self.digest == key.view_digest:
            yield from (view_items(index["image"], view) for view in key.view_names)
        else:
            yield index[TEXT]
