"""The tasks that encode. Decoding, encoding and writing overlap, joined by bounded queues."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.encoders.batching import Outputs, concat_outputs
from latentry.encoders.casting import cast_outputs
from latentry.encoders.devices import Device
from latentry.encoders.loading import load_text_model
from latentry.images.decode import Pixels
from latentry.images.previews import KINDS
from latentry.images.views import Frame, Frames
from latentry.pipeline.latent_tfrecords.items import ITEM, Items, view_item
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.preprocessed_tensors import rejections
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.schemas.framing import PLAIN
from latentry.store.row_cache import RowCache
from latentry.support.progress import Advance
from latentry.support.threads import chunked, read_ahead, thread_map
from latentry.tfrecord.shred import Columns

COMMIT_EVERY_SECONDS = 20
PREVIEWS = "previews"  # a column: how many kinds of preview to make
SHARE = "share"  # a column: whether to cache the pixels in a pack, for another set

_PART_BYTES = 64 << 20
_QUEUE_BYTES = 64 << 20  # of pixels that wait for the encoder
_CHUNK_BYTES = 2 << 20
_ON_DEVICE = {"device": pa.string(), "runtime": pa.string(), "seconds": pa.float64()}
_NOTES = pa.schema([*rejections.NOTES, *_ON_DEVICE.items()])

_Named = tuple[list[str], Outputs]  # the names of some items, and their results
_Image = tuple[str, list[str], Frames]  # its digest, the names of its views, and their pixels


@dataclass(frozen=True)
class Context:
    latents: LatentSet
    pixels: PixelSource
    parts: RowCache
    devices: set[Device]  # a worker has a copy
    views_per_worker: int = 0

    def record(self, device: Device) -> None:
        if device not in self.devices:
            self.devices.add(device)
            device.announce("Encoding")


def encode_views(context: Context, rows: pa.Table, advance: Advance) -> pa.Table:
    """Encode the rows into cached parts, and return notes on the rejected images and the device."""
    latents, decoder, notes = context.latents, _Decoder(context), list[dict[str, object]]()

    def commit(part: _Named) -> None:
        decoder.save()  # first, since no later run decodes these again
        latents.views.commit(context.parts, *part)

    frames = decoder.frames(rows, advance)
    if (first := next(frames, None)) is not None:  # load the model only if an image decodes
        encoder = latents.load_encoder()
        context.record(device := encoder.model.device)
        encoder.model.expect(context.views_per_worker)
        started = time.monotonic()
        parts = _parts(latents.views, latents.encode(encoder, chain([first], frames)), advance)
        list(thread_map(commit, parts, threads=1, ahead=1))
        used = {"device": device.name, "runtime": device.runtime, "note": device.warning}
        notes.append(used | {"seconds": time.monotonic() - started})
    notes += ({"image": image, "note": note} for image, note in decoder.rejected.items())
    return pa.Table.from_pylist(notes, _NOTES)


def encode_captions(context: Context, rows: pa.Table, advance: Advance) -> pa.Table:
    """Encode the captions into cached parts."""
    key, items = context.latents.key.text, context.latents.texts
    assert key
    assert items
    model = load_text_model(items.store, key)
    rows = rows.take(model.best_order(rows["caption"].to_pylist(), key))
    names = iter(rows[ITEM].to_pylist())
    outputs = model.stream(rows["caption"].to_pylist(), key, context.latents.spec.batch_size)
    batches = ((list(islice(names, len(Columns(batch)))), batch) for batch in outputs)
    for part in _parts(items, batches, advance):
        items.commit(context.parts, *part)
    return _NOTES.empty_table()


class _Decoder:
    """Decodes ahead of the encoder, and collects what later stages need to know of each image."""

    def __init__(self, context: Context) -> None:
        self._key, self._pixels = context.latents.key, context.pixels
        self._previews = list(map(context.pixels.previews, KINDS))
        self._warnings = context.pixels.warning_notes
        self._unsaved: dict[RowCache, dict[str, Any]] = defaultdict(dict)
        self.rejected: dict[str, str | None] = {}

    def frames(self, rows: pa.Table, advance: Advance) -> Iterator[tuple[str, Frame]]:
        """Yield the name and the pixels of each missing view."""
        masks, names = rows["views"].to_pylist(), list(enumerate(self._key.view_names))
        by_mask = {mask: [name for bit, name in names if mask >> bit & 1] for mask in set(masks)}
        wanted = [by_mask[mask] for mask in masks]
        results = self._pixels.read_views(rows, self._key, wanted, rows[PREVIEWS].to_pylist())
        images: Iterable[_Image] = zip(rows["image"].to_pylist(), wanted, results, strict=True)
        if pc.any(to_share := pc.and_(rows[SHARE], rows["stored_in"].is_null())).as_py():
            images = self._sharing(images, to_share.to_pylist())
        size = self._pixels.image_bytes * len(names)
        chunks = chunked(images, _CHUNK_BYTES // size + 1)
        for chunk in read_ahead(chunks, _QUEUE_BYTES // max(size, _CHUNK_BYTES) + 1):
            for digest, views, (frames, note) in chunk:
                if frames is None:
                    self.rejected[digest] = note
                    advance(len(views))
                    continue
                if note:
                    self._unsaved[self._warnings][digest] = note
                for cache, preview in zip(self._previews, frames[0].previews, strict=False):
                    self._unsaved[cache][digest] = preview
                for view, frame in zip(views, frames, strict=True):
                    yield view_item(digest, view), frame

    def save(self) -> None:
        for cache, values in list(self._unsaved.items()):
            cache.add(dict(values.popitem() for _ in range(len(values))))  # other threads add more

    def _sharing(self, images: Iterable[_Image], chosen: list[bool]) -> Iterator[_Image]:
        pack: list[tuple[str, Pixels, str | None]] = []
        for number, image in enumerate(images):
            digest, views, (frames, note) = image
            if chosen[number] and frames and views[0] == PLAIN:
                pack.append((digest, frames[0].pixels, note))
            if pack and (len(pack) == self._pixels.images_per_pack or number == len(chosen) - 1):
                self._pixels.write_pack(*map(list, zip(*pack, strict=True)))
                pack = []
            yield image


def _parts(items: Items, batches: Iterable[_Named], advance: Advance) -> Iterator[_Named]:
    """Cast batches and group them, so that a killed run loses little work and memory is bounded.

    Validation reports any overflow, with its id.
    """
    names, part, size, started = list[str](), list[Outputs](), 0, time.monotonic()
    for batch_names, batch in batches:
        advance(len(batch_names))
        names += batch_names
        part.append(cast := cast_outputs(batch, items.tensors))
        size += len(batch_names) * sum(array[-1].nbytes for array in cast.values())
        if size > _PART_BYTES or time.monotonic() - started > COMMIT_EVERY_SECONDS:
            yield names, concat_outputs(part)
            names, part, size, started = [], [], 0, time.monotonic()
    if part:
        yield names, concat_outputs(part)
