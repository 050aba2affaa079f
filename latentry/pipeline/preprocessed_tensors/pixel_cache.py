"""Read an indexed image's pixels from a cached HDF5 pack, or else decode them from the source."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.images.decode import Cutout, Decoded, Picture, Pixels, decode, decode_whole
from latentry.images.pictures import in_context
from latentry.images.views import Frame, Frames, decode_views, oriented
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
from latentry.support.threads import chunked, thread_map
from latentry.tfrecord.framing import checksums
from latentry.tfrecord.shards import DamagedRowError, Places, read_places

_PACK_BYTES = 32 << 20
_MAX_IMAGES_PER_PACK = 8192
_REGIONS_AT_ONCE = 16


@dataclass(frozen=True)
class PixelSource:
    store: Store
    source: ImagesSpec
    recipe: Recipe

    @property
    def key(self) -> str:
        return digest_values(self.recipe.for_pixels(), OUTPUT_REVISION)

    @property
    def packs(self) -> RowCache:
        return Cache.PIXELS.rows(self.store, self.key, ".h5")

    @property
    def warning_notes(self) -> RowCache:
        return Cache.WARNINGS.rows(self.store, self.key, rejections.NOTES.field("note"))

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
        options = file_options(self.source)
        return self._from_source(rows, lambda _, image: decode(image, self.recipe, options))

    def decode_whole(
        self, rows: pa.Table, side: int, use: Callable[[Pixels, Picture | Cutout], Any]
    ) -> Iterator[Any]:
        """Yield what `use` makes of each uncropped image, or None if it cannot be decoded."""
        options = file_options(self.source)

        def made(_: int, image: Picture | Cutout) -> tuple[Any]:
            pixels = decode_whole(image, side, options).pixels
            return (None if pixels is None else use(pixels, image),)

        return (result[0] for result in self._from_source(rows, made))

    def draw_boxes(self, rows: pa.Table, side: int, is_whole: bool) -> Iterator[Pixels | None]:
        """Yield each box outlined on its image, or on the part around it."""

        def draw(_: int, image: Picture | Cutout) -> tuple[Pixels | None]:
            return (in_context(image, side, is_whole) if isinstance(image, Cutout) else None,)

        return (result[0] for result in self._from_source(rows, draw))

    def decode_views(
        self, rows: pa.Table, key: LatentKey, views: Sequence[Sequence[str]]
    ) -> Iterator[Frames]:
        """Decode the rows from the source, and cut the `views` of each."""
        digests, options = rows["image"].to_pylist(), file_options(self.source)
        return self._from_source(
            rows, lambda row, image: decode_views(image, digests[row], key, views[row], options)
        )

    def read_views(
        self, located: pa.Table, key: LatentKey, views: Sequence[Sequence[str]]
    ) -> Iterator[Frames]:
        """Like `decode_views`, from the packs if they hold all that the views show."""
        if key.buckets or (key.views and key.views.crops):
            yield from self.decode_views(located, key, views)
            return
        for (pixels, note), names in zip(self.read(located), views, strict=True):
            yield None if pixels is None else [Frame(oriented(pixels, n)) for n in names], note

    def _from_source(
        self, rows: pa.Table, use: Callable[[int, Picture | Cutout], Any]
    ) -> Iterator[Any]:
        def decode_one(task: tuple[int, Fetch]) -> Any:
            image = task[1]()  # or the reason that it cannot be read
            return Decoded(None, image) if isinstance(image, str) else use(task[0], image)

        # Send tiny images to the threads in larger groups, or scheduling takes most of the time.
        group_size = 256 if self.image_bytes < 4096 else 2
        tasks = enumerate(fetchers(self.store, self.source, rows))
        groups = chunked(tasks, 2 if self.source.frames else group_size)
        if self.source.boxes or self.source.tiles:  # or the threads would wait for one file
            files = rows[CONTENT].to_pylist()
            by_file = groupby(tasks, lambda task: files[task[0]])
            groups = (group for _, own in by_file for group in chunked(own, _REGIONS_AT_ONCE))
        for decoded in thread_map(lambda group: list(map(decode_one, group)), groups):
            yield from decoded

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
