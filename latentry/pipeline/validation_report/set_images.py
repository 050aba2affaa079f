"""Read the images behind a candidate's rows, by id."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import LatentryError
from latentry.images.decode import Cutout, Pixels, decode
from latentry.images.isolation import decode_each
from latentry.images.pictures import in_context, thumbnail_uri
from latentry.images.previews import SKETCH, SQUARE, THUMBNAIL, Kind, previews
from latentry.images.views import Frame
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import open_index
from latentry.schemas import ImageIndex, Recipe
from latentry.schemas.decisions import Decision
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.manifests import ImageNote
from latentry.sources.entries import (
    CONTENT,
    DECISION,
    LOCATOR,
    METADATA_PREFIX,
    file_options,
    group_keys,
    is_from_memory,
    path_id,
)
from latentry.sources.fetch import fetchers
from latentry.sources.listing import source_root
from latentry.store.caches import Cache
from latentry.store.documents import TableFile
from latentry.store.layout import Store
from latentry.store.row_cache import RowCache
from latentry.support.arrow_ops import (
    filter_rows,
    first_of_each,
    first_positions,
    having,
    left_join,
    positions_in,
    take_rows,
    texts_at,
    to_numpy,
    without,
)
from latentry.support.digests import digest_values
from latentry.support.threads import chunked, thread_map
from latentry.tfrecord.spans import Ints
from latentry.validation.altered_copies import REVISION, merit
from latentry.validation.copies import Mask

T = TypeVar("T")

_ROWS_AT_ONCE = 65536
_BLOCK_BYTES = 4 << 20
_PLACE = ("file", "member", "position")  # the order in which a container reads fastest
_WHOLE_IMAGE_SIDE = 512  # a smaller picture shows only the surroundings of a box
_END_OF_JPEG = b"\xff\xd9"

_Previews = tuple[Ints, list[bytes]]  # with their positions among the rows that were asked for


class SetImages:
    def __init__(self, store: Store, index: ImageIndex, recipe: Recipe) -> None:
        self._store, self._index = store, index
        self._pixels = PixelSource(store, index.source, recipe.for_pixels())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it for a worker without its cached index."""
        return SetImages, (self._store, self._index, self._pixels.recipe)

    def views(self, ids: Sequence[str], key: LatentKey, views: Sequence[str]) -> list[Frame]:
        """Decode one view of each image from the source, as its encoder was given it."""
        order, rows = self._in_source_order(ids)
        decoded = list(self._pixels.decode_views(rows, key, [[views[place]] for place in order]))
        frames = []
        for id_, place in zip(ids, np.argsort(order), strict=True):
            found, reason = decoded[place]
            if not found:
                raise LatentryError(
                    f"{id_} was decoded earlier but is rejected now, because {reason}."
                )
            frames += found
        return frames

    def sketches(self, rows: pa.Table) -> Pixels:
        """Return a sketch for each row of a table with the columns `id` and `image`."""
        return self._arrays("sketch", rows, (SKETCH * SKETCH,), remember=True)

    def squares(self, rows: pa.Table, remember: bool) -> Pixels:
        """Like `sketches`, as small squares in colour."""
        side = min(SQUARE, *self._pixels.recipe.size)
        return self._arrays("square", rows, (side, side, 3), remember)

    def thumbnails(self, rows: pa.Table) -> dict[str, str]:
        """Like `sketches`, as data URIs by id."""
        ids = rows["id"].to_pylist()
        return {
            ids[place]: uri.decode()
            for places, uris in self._previews_of("thumbnail", rows, remember=True)
            for place, uri in zip(places, uris, strict=True)
        }

    def whole(self, rows: pa.Table, side: int, use: Callable[[Pixels], T]) -> list[T | None]:
        """Return `use(pixels)` for each row, uncropped and shrunk to at most `side` pixels.

        `use` may run in another process, so it must be a function that can be pickled.
        """
        return _in_fast_order(rows, lambda rows: self._pixels.decode_whole(rows, side, use))

    def shown(self, rows: pa.Table, side: int, use: Callable[[Pixels], T]) -> list[T | None]:
        """Like `whole`, for a person to look at. A box is shown within its image."""
        if not self._index.source.boxes:
            return self.whole(rows, side, use)

        def draw(box: Cutout) -> tuple[T, None]:
            return use(in_context(box, side, is_whole=side >= _WHOLE_IMAGE_SIDE)), None

        return _in_fast_order(rows, lambda rows: self._pixels.measure(rows, draw))

    def files(self, ids: Any) -> Ints | None:
        """Number these regions by the content of their files. None if the rows are whole files."""
        if not self._index.source.has_regions:
            return None
        contents = take_rows(self._file.read_all([CONTENT]), positions_in(ids, self._ids))
        return np.asarray(first_positions(contents[CONTENT]))

    def pictures(self, ids: Sequence[str], side: int, remember: bool = False) -> dict[str, str]:
        """Return uncropped pictures as data URIs, by id."""
        key = digest_values(
            self._pixels.key, "whole", side, *["box"] * bool(self._index.source.boxes)
        )
        cache = Cache.PREVIEWS.rows(self._store, key, pa.field("preview", pa.string()))
        rows = self.rows(ids)
        known = left_join(rows.select(["image"]), cache.read(), "image")["preview"].to_pylist()
        missing = rows.filter(pa.array([uri is None for uri in known], pa.bool_()))
        made = self.shown(missing, side, partial(thumbnail_uri, side=side))
        new_ids, digests = missing.select(["id", "image"]).to_pydict().values()
        if remember:
            cache.add({image: uri for image, uri in zip(digests, made, strict=True) if uri})
        uris = dict(zip(ids, known, strict=True)) | dict(zip(new_ids, made, strict=True))
        return {id_: uri for id_, uri in uris.items() if uri}

    def copies(self, ids: Any) -> pa.Table:
        """Like `rows`, with the `merit` of each image as the copy to keep."""
        key, field = digest_values("merit", REVISION), pa.field("merit", pa.int32())
        cache = Cache.PREVIEWS.rows(self._store, key, field)
        order, rows = self._in_source_order(ids)
        missing = first_of_each(without(rows, "image", cache.read()["image"]), "image")
        merits = self._pixels.measure(missing, merit, file_options(self._index.source))
        made = dict(zip(missing["image"].to_pylist(), merits, strict=True))
        cache.add({image: value for image, value in made.items() if value is not None})
        known = cache.read().drop_columns("stored_in")
        return take_rows(left_join(rows, known, "image"), np.argsort(order))

    def relations(self) -> RowCache:
        """The `Relation` of each pair that was compared, by its two digests."""
        return Cache.RELATIONS.rows(
            self._store, digest_values(REVISION), pa.field("relation", pa.uint8())
        )

    def _arrays(self, kind: Kind, rows: pa.Table, shape: tuple[int, ...], remember: bool) -> Pixels:
        # Use random pixels, so that an unreadable image never matches as a duplicate.
        arrays = np.random.default_rng(0).integers(256, size=(len(rows), *shape), dtype=np.uint8)
        for places, made in self._previews_of(kind, rows, remember):
            arrays[places] = np.frombuffer(b"".join(made), np.uint8).reshape(-1, *shape)
        return arrays

    def _previews_of(self, kind: Kind, rows: pa.Table, remember: bool) -> Iterator[_Previews]:
        """Yield the previews that were kept, and then make the others from their pixels."""
        cache = self._pixels.previews(kind)
        kept = left_join(rows.select(["image"]), cache.read().drop_columns("stored_in"), "image")[
            "preview"
        ]
        is_kept = to_numpy(kept.is_valid())
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            block = slice(start, start + _ROWS_AT_ONCE)
            yield start + np.flatnonzero(is_kept[block]), kept[block].drop_null().to_pylist()
        missing, positions = filter_rows(rows, ~is_kept), np.flatnonzero(~is_kept)
        if not len(missing):
            return

        def make(block: list[tuple[int, Pixels]]) -> tuple[list[int], list[bytes]]:
            return [place for place, _ in block], previews(kind, [p for _, p in block])

        decoded = ((n, pixels) for n, pixels in self._read(missing["id"]) if pixels is not None)
        size = int(np.clip(_BLOCK_BYTES // self._pixels.image_bytes, 1, 2048))
        for blocks in chunked(thread_map(make, chunked(decoded, size)), _ROWS_AT_ONCE // size):
            places = [place for block, _ in blocks for place in block]
            made = [preview for _, block in blocks for preview in block]
            if remember:
                cache.add(dict(zip(texts_at(missing["image"], places), made, strict=True)))
            yield positions[places], made

    def rejected_thumbnails(self, ids: Sequence[str]) -> dict[str, str]:
        """Return thumbnails of the rejected images that can be partly decoded.

        A truncated JPEG decodes as far as its data goes once an end marker is appended.
        """
        thumbnails, recipe = {}, Recipe(size=THUMBNAIL)
        with suppress(LatentryError):
            fetches = fetchers(self._store, self._index.source, self.rows(ids)) if ids else iter(())
            for id_, fetch in zip(ids, fetches, strict=True):
                if isinstance(data := fetch(), bytes):
                    [(pixels, _)] = decode_each(decode, [(data + _END_OF_JPEG, recipe)])
                    if pixels is not None:
                        thumbnails[id_] = thumbnail_uri(pixels, THUMBNAIL)
        return thumbnails

    def decoding_warnings(self) -> tuple[ImageNote, ...]:
        return self._pixels.warnings(self._file.read_all(["id", "image"]))

    def source_warnings(self) -> list[ImageNote]:
        """Return the images that reading the source warned about."""
        if "warning" not in self._file.read(0).column_names:
            return []
        rows = self._file.read_all(["id", "warning"]).drop_null().to_pylist()
        return [ImageNote(id=row["id"], reason=row["warning"]) for row in rows]

    def decided(self, ids: Any, *actions: str) -> Mask:
        """Return which of these images the user has decided on, with one of these actions."""
        if not self.decisions:
            return np.zeros(len(ids), bool)
        chosen = having(self._file.read_all(["id", DECISION]), DECISION, actions)
        return np.asarray(positions_in(ids, chosen["id"]) >= 0)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        return self._index.review.rows if self._index.review else ()

    def described(self, ids: Collection[str]) -> list[dict[str, Any]]:
        """Return the id, digest, split and label of those of these images that the source has."""
        positions = positions_in(pa.array(ids, pa.string()), self._ids)
        rows = self._file.take(
            np.sort(positions[positions >= 0]), ["id", "image", "split", "label"]
        )
        return list(rows.to_pylist())

    @property
    def folder(self) -> str:
        """What comes before an id, to say where its image is. It is empty for images in memory."""
        spec = self._index.source
        if is_from_memory(spec):
            return ""
        root, [first] = source_root(self._store, spec), self._file.read(0)[:1].to_pylist()
        is_named = first["id"].startswith(file := path_id(first["file"]))
        return f"{path_id(root.url)}/" + ("" if is_named else f"{file}/")

    def groups(self, ids: Any) -> Any:
        """Return the group of each of these images, or None if the source has no `group`."""
        if not (name := self._index.source.grouped_by):
            return None
        table = self._file.read_all(["id", METADATA_PREFIX + name])
        return group_keys(take_rows(table, positions_in(ids, table["id"])), name)

    def rows(self, ids: Any) -> pa.Table:
        """Return the source's index rows for these ids, in their order and without metadata."""
        order, rows = self._in_source_order(ids)
        return take_rows(rows, np.argsort(order))

    @cached_property
    def _file(self) -> TableFile:
        return open_index(self._store, self._index)

    @cached_property
    def _ids(self) -> pa.ChunkedArray:
        return self._file.read_all(["id"])["id"]

    def _in_source_order(self, ids: Any) -> tuple[Ints, pa.Table]:
        """Return the ids' index rows in the order that reads fastest, and their places in `ids`."""
        wanted = ids if isinstance(ids, pa.ChunkedArray) else pa.array(ids, pa.string())
        positions = positions_in(wanted, self._ids)
        order = np.argsort(positions)
        return order, self._file.take(positions[order], [*LOCATOR, "warning", DECISION])

    def _read(self, ids: Any) -> Iterator[tuple[int, Pixels | None]]:
        """Yield each position in `ids` with its pixels, in source order."""
        order, rows = self._in_source_order(ids)
        decoded, warnings = self._pixels.read(self._pixels.locate(rows)), {}
        for place, image, (pixels, note) in zip(order, rows["image"], decoded, strict=True):
            if note and pixels is not None:
                warnings[image.as_py()] = note
            yield int(place), pixels
        self._pixels.warning_notes.add(warnings)  # they may have been freed since it was encoded


def _in_fast_order(rows: pa.Table, make: Callable[[pa.Table], Iterator[T]]) -> list[T]:
    """Call `make` on the rows in source order, and return its results in the given order."""
    order = to_numpy(pc.sort_indices(rows, [(key, "ascending") for key in _PLACE]))
    by_place = dict(zip(order, make(rows.take(order)), strict=True))
    return [by_place[place] for place in range(len(rows))]
