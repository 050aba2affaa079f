"""Encode the views and captions that have no stored result.

This is the first half of the `latent_tfrecords` asset, before `assemble`.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.compute.local import Compute
from latentry.dataset.index import TEXT
from latentry.encoders.batching import Outputs, concat_outputs
from latentry.encoders.casting import cast_outputs
from latentry.encoders.devices import Device
from latentry.encoders.loading import load_text_model
from latentry.images.views import Frame
from latentry.pipeline.latent_tfrecords.input_warnings import input_warnings
from latentry.pipeline.latent_tfrecords.items import (
    EMPTY_CAPTION,
    ITEM,
    Items,
    view_item,
    view_items,
)
from latentry.pipeline.latent_tfrecords.latent_set import (
    Contents,
    LatentSet,
    captions,
    plan_contents,
)
from latentry.pipeline.latent_tfrecords.stored_latents import StoredItems, find_stored
from latentry.pipeline.preprocessed_tensors import rejections
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import read_index
from latentry.schemas.manifests import ImageNote, PreprocessedTensors, Speed
from latentry.store.cache import Cache
from latentry.store.releases import Placement
from latentry.support.arrow_ops import (
    first_of_each,
    having,
    positions_in,
    slices,
    to_numpy,
    without,
)
from latentry.support.progress import Advance, bar, log
from latentry.tfrecord.shred import Columns

COMMIT_EVERY_SECONDS = 20

_PART_BYTES = 64 << 20
_BUCKETED_TASK = 1024
_TEXTS_PER_TASK = 4096
_NOTES = pa.schema([*rejections.NOTES, ("device", pa.string()), ("seconds", pa.float64())])
_CAPTIONS = pa.schema({"id": pa.string(), ITEM: pa.string(), "caption": pa.string()})

_Named = tuple[list[str], Outputs]  # the names of some items, and their results


@dataclass
class LazyLatents:
    """A set's rows, whose latents stay in caches and releases until the shards are written."""

    compute: Compute
    latents: LatentSet
    tensors: PreprocessedTensors
    table: pa.Table
    contents: Contents
    encoded: int = 0  # images
    encoded_views: int = 0
    encoded_texts: int = 0
    distrusted: set[str] = field(default_factory=set)
    devices: set[Device] = field(default_factory=set)  # those that this run encoded on
    seconds: float = 0  # of encoding, summed over the workers

    @property
    def speed(self) -> Speed | None:
        device = ", ".join(self.device_names)
        return (
            Speed(images=self.encoded_views, seconds=self.seconds, device=device)
            if device
            else None
        )

    @property
    def device_names(self) -> list[str]:
        return sorted({device.name for device in self.devices})

    @property
    def pixels(self) -> PixelSource:
        return PixelSource(self.latents.store, self.tensors.index.source, self.latents.key.recipe)

    def place(self) -> Placement:
        """Return the version that this content gets, and any release that already has it."""
        releases = self.latents.store.releases(self.latents.name)
        classes = self.tensors.index.labels
        return releases.place(self.contents.fingerprint, classes, self.latents.spec.version)

    def view_items(self) -> list[pa.ChunkedArray]:
        """Return the name of each row's item, for each view."""
        images = self.contents.rows["image"]
        return [view_items(images, view) for view in self.latents.key.view_names]

    def stored(self, items: Items, *wanted: pa.ChunkedArray) -> StoredItems:
        names = pa.chunked_array([chunk for each in wanted for chunk in each.chunks], pa.string())
        return find_stored(items, self.latents.name, names, self.distrusted)

    def stored_texts(self) -> StoredItems:
        assert self.latents.texts
        empty = pa.chunked_array([[EMPTY_CAPTION]])
        return self.stored(self.latents.texts, self.contents.rows[TEXT], empty)

    def missing(self) -> pa.Table:
        """Return the images that lack a view, in source order, which is fastest to read.

        The column `views` has a bit for each view that is missing.
        """
        wanted = first_of_each(having(self.table, "image", self.contents.rows["image"]), "image")
        stored = self.stored(self.latents.views, *self.view_items()).table[ITEM]
        bits = np.zeros(len(wanted), np.int64)
        for number, view in enumerate(self.latents.key.view_names):
            bits[positions_in(view_items(wanted["image"], view), stored) < 0] |= 1 << number
        return wanted.append_column("views", [bits]).filter(bits > 0)

    def missing_texts(self) -> pa.Table:
        """Return the captions with no stored embedding, the empty one included, by length."""
        if not (text := self.latents.key.text):
            return _CAPTIONS.empty_table()
        stored = self.stored_texts().table[ITEM]
        rows = first_of_each(without(self.contents.rows, TEXT, stored), TEXT)
        found = pa.table([rows["id"], rows[TEXT], list(captions(rows, text))], schema=_CAPTIONS)
        empty = without(pa.table([[""], [EMPTY_CAPTION], [""]], schema=_CAPTIONS), ITEM, stored)
        wanted = first_of_each(pa.concat_tables([found, empty]), ITEM)
        return wanted.take(pc.sort_indices(pc.utf8_length(wanted["caption"])))

    def encode_missing(self) -> None:
        self._encode_images()
        self._encode_texts()

    def _encode_images(self) -> None:
        if not len(missing := self.missing()):
            return
        for warning in input_warnings(self.latents, self.tensors.index):
            log.warning(warning)
        pixels, reasons = self.pixels, []
        context = _Context(self.latents, pixels, self.latents.views.parts, self.devices)
        # With buckets, a task ends with a short batch of each.
        most = max(4 * pixels.images_per_pack, _BUCKETED_TASK if self.latents.key.buckets else 0)
        located = pixels.locate(missing).append_column("views", missing["views"])
        chunks = slices(located, self.compute.rows_per_task(len(missing), most))
        with bar("Encoding", count_views(missing)) as advance:
            for result in self.compute.map(_encode, context, chunks, advance):
                reasons.append(result.select(rejections.NOTES.names).drop_null())
                for row in result.filter(result["device"].is_valid()).to_pylist():
                    context.record(Device(row["device"], row["note"]))
                    self.seconds += row["seconds"]
        encoded = without(missing, "image", pa.concat_tables(reasons)["image"])
        self.encoded += len(encoded)
        self.encoded_views += count_views(encoded)
        if rejected := rejections.notes_by_id(self.table, reasons):
            self._reject(rejected)

    def _encode_texts(self) -> None:
        if not (items := self.latents.texts) or not len(missing := self.missing_texts()):
            return
        context = _Context(self.latents, self.pixels, items.parts, self.devices)
        chunks = slices(missing, self.compute.rows_per_task(len(missing), _TEXTS_PER_TASK))
        with bar("Encoding text", len(missing)) as advance:
            list(self.compute.map(_encode_text, context, chunks, advance))
        self.encoded_texts += count_texts(missing)

    def _reject(self, newly_rejected: tuple[ImageNote, ...]) -> None:
        """Drop images that failed to decode.

        Without pixel packs, this stage is the first to decode them.
        """
        rejected = tuple(sorted(self.tensors.rejected + newly_rejected, key=lambda note: note.id))
        rejections.check_rejected(self.latents.store, self.tensors.index, rejected)
        self.tensors = self.tensors.model_copy(update={"rejected": rejected})
        self.contents = plan_contents(self.latents, self.tensors.index, self.table, rejected)


def count_views(missing: pa.Table) -> int:
    return int(np.bitwise_count(to_numpy(missing["views"])).sum())


def count_texts(missing: pa.Table) -> int:
    """Count the captions, without the empty one that every set has."""
    return len(without(missing, ITEM, [EMPTY_CAPTION]))


def plan_latents(compute: Compute, latents: LatentSet, tensors: PreprocessedTensors) -> LazyLatents:
    table = read_index(latents.store, tensors.index)
    contents = plan_contents(latents, tensors.index, table, tensors.rejected)
    return LazyLatents(compute, latents, tensors, table, contents)


def encode_latents(
    compute: Compute, latents: LatentSet, tensors: PreprocessedTensors
) -> LazyLatents:
    for items in latents.items:
        items.parts.lift_quarantine(latents.tolerance)
    lazy = plan_latents(compute, latents, tensors)
    # If the rejected images are already known, `place` reports a taken version before encoding.
    may_reject = not tensors.kept or (latents.key.buckets and not latents.key.buckets.upscale)
    if may_reject or not lazy.place().existing:
        lazy.encode_missing()
    if not tensors.kept:  # this stage was the first to decode
        warnings = lazy.pixels.warnings(lazy.table)
        lazy.tensors = lazy.tensors.model_copy(update={"warnings": warnings})
    return lazy


@dataclass(frozen=True)
class _Context:
    latents: LatentSet
    pixels: PixelSource
    parts: Cache
    devices: set[Device]  # a worker has a copy

    def record(self, device: Device) -> None:
        if device not in self.devices:
            self.devices.add(device)
            device.announce("Encoding")


def _encode(context: _Context, rows: pa.Table, advance: Advance) -> pa.Table:
    """Encode the rows into cached parts, and return notes on the rejected images and the device."""
    latents, notes, warnings = context.latents, list[dict[str, object]](), {}
    names, masks = list(enumerate(latents.key.view_names)), rows["views"].to_pylist()
    by_mask = {mask: [name for bit, name in names if mask >> bit & 1] for mask in set(masks)}
    wanted = [by_mask[mask] for mask in masks]

    def decodable() -> Iterator[tuple[str, Frame]]:
        results = context.pixels.read_views(rows, latents.key, wanted)
        for image, views, (frames, note) in zip(
            rows["image"].to_pylist(), wanted, results, strict=True
        ):
            if frames is None:
                notes.append({"image": image, "note": note})
                advance(len(views))
                continue
            if note:
                warnings[image] = note
            for view, frame in zip(views, frames, strict=True):
                yield view_item(image, view), frame

    frames = decodable()
    if (first := next(frames, None)) is not None:  # load the model only if an image decodes
        encoder, items = latents.load_encoder(), latents.views
        context.record(device := encoder.model.device)
        started = time.monotonic()
        for part in _parts(items, latents.encode(encoder, chain([first], frames)), advance):
            context.pixels.save_warnings(warnings)  # first, since no later run decodes these again
            warnings.clear()
            items.commit(context.parts, *part)
        seconds = time.monotonic() - started
        notes.append({"device": device.name, "note": device.warning, "seconds": seconds})
    return pa.Table.from_pylist(notes, _NOTES)


def _encode_text(context: _Context, rows: pa.Table, advance: Advance) -> pa.Table:
    """Encode the captions into cached parts."""
    key, items, names = (
        context.latents.key.text,
        context.latents.texts,
        iter(rows[ITEM].to_pylist()),
    )
    assert key
    assert items
    outputs = load_text_model(items.store, key).stream(rows["caption"].to_pylist(), key)
    batches = ((list(islice(names, len(Columns(batch)))), batch) for batch in outputs)
    for part in _parts(items, batches, advance):
        items.commit(context.parts, *part)
    return _NOTES.empty_table()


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
