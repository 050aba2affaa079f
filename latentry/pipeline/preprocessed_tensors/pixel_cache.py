"""Read an indexed image's pixels from a cached HDF5 pack, or else decode them from the source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, repeat
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.images.decode import Decoded, Pixels, decode
from latentry.images.isolation import decode_each, made_from_whole
from latentry.images.previews import Kind
from latentry.images.views import Frames, decode_views, oriented_views, views_with_previews
from latentry.pipeline.preprocessed_tensors import rejections
from latentry.schemas.formats import current_version
from latentry.schemas.latent_key import OUTPUT_REVISION, LatentKey
from latentry.schemas.manifests import ImageNote
from latentry.schemas.project import ImagesSpec
from latentry.schemas.recipe import Recipe
from latentry.sources.entries import CONTENT, file_options, locators
from latentry.sources.fetch import Fetch, fetchers
from latentry.store.caches import Cache
from latentry.store.layout import Store
from latentry.store.row_cache import RowCache
from latentry.support.arrow_ops import left_join, slices
from latentry.support.digests import digest_values
from latentry.support.helpers import keeping_helpers
from latentry.support.threads import chunked, thread_map
from latentry.tfrecord.framing import checksums
from latentry.tfrecord.shards import DamagedRowError, Places, read_places

T = TypeVar("T")

_PACK_BYTES = 32 << 20
_MAX_IMAGES_PER_PACK = 8192
_IMAGES_AT_ONCE, _TINY_IMAGES_AT_ONCE = 32, 256
_REGIONS_AT_ONCE = 16
_BYTES_AT_ONCE = 4 << 20


@dataclass(frozen=True)
class PixelSource:
    store: Store
    source: ImagesSpec
    recipe: Recipe
    is_shared: bool = False  # its packs last only until the other sets of a run have read them

    @property
    def key(self) -> str:
        return digest_values(self.recipe.for_pixels(), OUTPUT_REVISION)

    @property
    def packs(self) -> RowCache:
        return Cache.PIXELS.rows(self.store, "shared-" * self.is_shared + self.key, ".h5")

    @property
    def warning_notes(self) -> RowCache:
        return Cache.WARNINGS.rows(self.store, self.key, rejections.NOTES.field("note"))

    def previews(self, kind: Kind) -> RowCache:
        key = digest_values(self.key, kind)
        return Cache.PREVIEWS.rows(self.store, key, pa.field("preview", pa.binary()))

    @property
    def image_bytes(self) -> int:
        return self.recipe.size[0] * self.recipe.size[1] * 3

    @property
    def images_per_pack(self) -> int:
        return min(max(_PACK_BYTES // self.image_bytes, 1), _MAX_IMAGES_PER_PACK)

    def locate(self, rows: pa.Table) -> pa.Table:
        """Join index rows with their locations in the packs, as `read` expects them."""
        return left_join(locators(rows), self.packs.read(), "image")

    def decode(self, rows: pa.Table) -> Iterator[Decoded]:
        """Decode the rows from the source, ignoring the packs."""
        return self._from_source(rows, decode, repeat((self.recipe, file_options(self.source))))

    def decode_whole(
        self, rows: pa.Table, side: int, use: Callable[[Pixels], T]
    ) -> Iterator[T | None]:
        """Yield what `use` makes of each uncropped image, or None if it cannot be decoded."""
        return self.measure(rows, made_from_whole, side, file_options(self.source), use)

    def measure(self, rows: pa.Table, function: Callable[..., Any], *options: Any) -> Iterator[Any]:
        """Yield the result of `function(image, *options)` for each row, without its note."""
        return (result for result, _ in self._from_source(rows, function, repeat(options)))

    def decode_views(
        self, rows: pa.Table, key: LatentKey, views: Sequence[Sequence[str]]
    ) -> Iterator[Frames]:
        """Decode the rows from the source, and cut the `views` of each."""
        digests, options = rows["image"].to_pylist(), file_options(self.source)
        arguments = zip(digests, repeat(key), views, repeat(options))
        return self._from_source(rows, decode_views, arguments)

    def read_views(
        self,
        located: pa.Table,
        key: LatentKey,
        views: Sequence[Sequence[str]],
        previews: Iterable[int] = repeat(0),
    ) -> Iterator[Frames]:
        """Read the views from the packs if possible, or else decode them and make previews too."""
        if key.has_plain_pixels and located["stored_in"].null_count < len(located):
            both = zip(self.read(located), views, strict=True)
            return (oriented_views(*decoded, names) for decoded, names in both)
        digests, options = located["image"].to_pylist(), file_options(self.source)
        arguments = zip(digests, repeat(key), views, repeat(options), previews)
        return self._from_source(located, views_with_previews, arguments)

    def _from_source(
        self, rows: pa.Table, function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]
    ) -> Iterator[Any]:
        """Yield `function(image, *arguments)` for each row, as `decode_each` calls it."""

        def decode_group(tasks: list[tuple[Fetch, tuple[Any, ...]]]) -> list[Any]:
            return decode_each(function, [(fetch(), *own) for fetch, own in tasks])

        tasks = zip(fetchers(self.store, self.source, rows), arguments, strict=False)
        groups: Iterable[list[Any]] = chunked(tasks, self._group_size(rows))
        if self.source.boxes or self.source.tiles:  # or the threads would wait for one file
            files = iter(rows[CONTENT].to_pylist())
            by_file = groupby(tasks, lambda _: next(files))
            groups = (group for _, own in by_file for group in chunked(own, _REGIONS_AT_ONCE))
        with keeping_helpers():
            for decoded in thread_map(decode_group, groups):
                yield from decoded

    def _group_size(self, rows: pa.Table) -> int:
        """Return how many images to hand over at once: enough to be worth it, in little memory."""
        if self.source.frames:
            return 2
        file_bytes = pc.mean(rows["size"]).as_py() or 0
        most = _TINY_IMAGES_AT_ONCE if self.image_bytes < 4096 else _IMAGES_AT_ONCE
        return int(np.clip(_BYTES_AT_ONCE // max(file_bytes, self.image_bytes), 1, most))

    def read(self, located: pa.Table) -> Iterator[Decoded]:
        """Yield each row's pixels in order, decoding those that are not in an intact pack."""
        from_source = self.decode(located.filter(located["stored_in"].is_null()))
        for rows in slices(located, self.images_per_pack):
            packed = rows.filter(is_packed := rows["stored_in"].is_valid())
            try:
                from_packs = map(Decoded, self._unpack(packed), packed["note"].to_pylist())
            except DamagedRowError as error:
                if error.file.is_file():
                    self.packs.discard(error.file.url)
                from_packs = map(Decoded._make, self.decode(packed))
            yield from (next(from_packs if own else from_source) for own in is_packed.to_pylist())

    def warnings(self, index: pa.Table) -> tuple[ImageNote, ...]:
        """Return the decoding warnings of the index's images, from any run."""
        return rejections.notes_by_id(index, [self.warning_notes.read()])

    def write_pack(self, images: list[str], pixels: list[Pixels], notes: list[str | None]) -> None:
        import h5py

        self.warning_notes.add({i: note for i, note in zip(images, notes, strict=True) if note})
        stacked = np.array(pixels)
        with (self.packs.folder / "pack").scratch() as path:
            # With a Python file object, a full disk raises OSError instead of an HDF5 error stack.
            with path.open("w+b") as stream, h5py.File(stream, "w") as pack:
                pack.attrs["format_version"] = current_version("cache")
                pack.attrs["recipe"] = self.recipe.for_pixels().model_dump_json()
                pack["image"] = np.array(images, "S")
                # Contiguous, so that any row is one byte range, on a disk or in a bucket.
                start = pack.create_dataset("pixels", data=stacked).id.get_offset()
            flat, size = stacked.reshape(-1).data, self.image_bytes
            rows = {
                "image": images,
                "offset": start + self.image_bytes * np.arange(len(images)),
                "length": np.full(len(images), self.image_bytes),
                "crc": checksums(flat[at : at + size] for at in range(0, len(flat), size)),
                "note": pa.array(notes, pa.string()),
            }
            self.packs.add_file(path, pa.table(rows))

    def _unpack(self, rows: pa.Table) -> list[Pixels]:
        if not len(rows):
            return []
        places = Places.of(rows)
        buffer, spans = read_places(places)
        views = list(spans.views(buffer))
        if len(damaged := np.flatnonzero(checksums(views) != places.crc)):
            raise DamagedRowError(places.files[places.file[damaged[0]]], "fails its checksum")
        images = buffer.reshape(-1, *self.recipe.size, 3)
        return list(images[spans.starts // self.image_bytes])
