"""Encode the images that have no stored latent.

This is the first half of the `latent_tfrecords` asset, before `assemble`.
"""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa

from latentry.compute.local import Compute
from latentry.encoders.batching import Outputs, concat_outputs
from latentry.encoders.devices import Device
from latentry.images.decode import Pixels
from latentry.pipeline.latent_tfrecords.input_warnings import input_warnings
from latentry.pipeline.latent_tfrecords.latent_set import Contents, LatentSet, plan_contents
from latentry.pipeline.latent_tfrecords.stored_latents import StoredLatents, find_stored
from latentry.pipeline.preprocessed_tensors import rejections
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import read_index
from latentry.schemas.manifests import ImageNote, PreprocessedTensors, Speed
from latentry.store.cache import Cache
from latentry.store.releases import Placement
from latentry.support.arrow_ops import first_of_each, having, slices, without
from latentry.support.progress import Advance, bar, log
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.shards import block_rows, write_records
from latentry.tfrecord.shred import Columns

COMMIT_EVERY_SECONDS = 20

_PART_BYTES = 64 << 20
_NOTES = pa.schema([*rejections.NOTES, ("device", pa.string()), ("seconds", pa.float64())])


@dataclass
class LazyLatents:
    """A set's rows, whose latents stay in caches and releases until the shards are written."""

    compute: Compute
    latents: LatentSet
    tensors: PreprocessedTensors
    table: pa.Table
    contents: Contents
    encoded: int = 0
    distrusted: set[str] = field(default_factory=set)
    devices: set[Device] = field(default_factory=set)  # those that this run encoded on
    seconds: float = 0  # of encoding, summed over the workers

    @property
    def speed(self) -> Speed | None:
        device = ", ".join(self.device_names)
        return Speed(images=self.encoded, seconds=self.seconds, device=device) if device else None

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

    def stored(self) -> StoredLatents:
        return find_stored(self.latents, self.contents.rows["image"], self.distrusted)

    def missing(self) -> pa.Table:
        """Return the images with no stored latent, in source order, which is fastest to read."""
        wanted = first_of_each(having(self.table, "image", self.contents.rows["image"]), "image")
        return without(wanted, "image", self.stored().table["image"])

    def encode_missing(self) -> None:
        if not len(missing := self.missing()):
            return
        for warning in input_warnings(self.latents, self.tensors.index):
            log.warning(warning)
        pixels, reasons = self.pixels, []
        context = _Context(self.latents, pixels, self.latents.parts, self.devices)
        size = self.compute.rows_per_task(len(missing), 4 * pixels.images_per_pack)
        chunks = slices(pixels.locate(missing), size)
        with bar("Encoding", len(missing)) as advance:
            for result in self.compute.map(_encode, context, chunks, advance):
                reasons.append(result.select(rejections.NOTES.names).drop_null())
                for row in result.filter(result["device"].is_valid()).to_pylist():
                    context.record(Device(row["device"], row["note"]))
                    self.seconds += row["seconds"]
        self.encoded += len(missing) - sum(map(len, reasons))
        if rejected := rejections.notes_by_id(self.table, reasons):
            self._reject(rejected)

    def _reject(self, newly_rejected: tuple[ImageNote, ...]) -> None:
        """Drop images that failed to decode.

        Without pixel packs, this stage is the first to decode them.
        """
        rejected = tuple(sorted(self.tensors.rejected + newly_rejected, key=lambda note: note.id))
        rejections.check_rejected(self.latents.store, self.tensors.index, rejected)
        self.tensors = self.tensors.model_copy(update={"rejected": rejected})
        self.contents = plan_contents(self.latents, self.tensors.index, self.table, rejected)


def plan_latents(compute: Compute, latents: LatentSet, tensors: PreprocessedTensors) -> LazyLatents:
    table = read_index(latents.store, tensors.index)
    contents = plan_contents(latents, tensors.index, table, tensors.rejected)
    return LazyLatents(compute, latents, tensors, table, contents)


def encode_latents(
    compute: Compute, latents: LatentSet, tensors: PreprocessedTensors
) -> LazyLatents:
    latents.parts.lift_quarantine(latents.tolerance)
    lazy = plan_latents(compute, latents, tensors)
    # If the rejected images are already known, `place` reports a taken version before encoding.
    if not (tensors.kept and lazy.place().existing):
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
    waiting: deque[str] = deque()
    notes: list[dict[str, object]] = []
    warnings = {}

    def decodable() -> Iterator[Pixels]:
        digests = rows["image"].to_pylist()
        for image, decoded in zip(digests, context.pixels.read(rows), strict=True):
            if decoded.pixels is None:
                notes.append({"image": image, "note": decoded.note})
                advance(1)
            else:
                waiting.append(image)
                if decoded.note:
                    warnings[image] = decoded.note
                yield decoded.pixels

    images = decodable()
    if (first := next(images, None)) is not None:  # load the model only if an image decodes
        encoder = context.latents.load_encoder()
        context.record(device := encoder.model.device)
        started = time.monotonic()
        batches = encoder.stream(chain([first], images))
        for outputs in _parts(map(context.latents.cast, batches), advance):
            context.pixels.save_warnings(warnings)  # first, since no later run decodes these again
            warnings.clear()
            _commit(context, [waiting.popleft() for _ in range(len(Columns(outputs)))], outputs)
        seconds = time.monotonic() - started
        notes.append({"device": device.name, "note": device.warning, "seconds": seconds})
    return pa.Table.from_pylist(notes, _NOTES)


def _parts(batches: Iterator[Outputs], advance: Advance) -> Iterator[Outputs]:
    """Group batches into parts, so that a killed run loses little work and memory is bounded."""
    part, size, started = [], 0, time.monotonic()
    for batch in batches:
        advance(len(Columns(batch)))
        part.append(batch)
        size += sum(array.nbytes for array in batch.values())
        if size > _PART_BYTES or time.monotonic() - started > COMMIT_EVERY_SECONDS:
            yield concat_outputs(part)
            part, size, started = [], 0, time.monotonic()
    if part:
        yield concat_outputs(part)


def _commit(context: _Context, images: list[str], outputs: Outputs) -> None:
    """Write one part to the latent cache."""
    codec = Codec(context.latents.part_schema)
    batch = Columns({"latent": context.latents.column(outputs)})
    step = block_rows(sum(array[0].nbytes for array in outputs.values()))
    blocks = (codec.encode(batch[start : start + step]) for start in range(0, len(images), step))
    with (context.parts.folder / "part").scratch() as path:
        written = write_records(path, blocks)
        context.parts.add(path, written.rows.append_column("image", pa.array(images)))
