"""latent_tfrecords, first half: encodes the images that have no latent yet."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa

from latentry.compute.local import Compute
from latentry.encoders.batching import Outputs, joined
from latentry.images.decode import Pixels
from latentry.pipeline.latent_tfrecords.latent_set import Contents, LatentSet, plan_contents
from latentry.pipeline.latent_tfrecords.stored_latents import StoredLatents, find_stored
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.preprocessed_tensors.rejections import (
    check_rejected,
    notes_by_id,
    notes_table,
)
from latentry.pipeline.raw_images import read_index
from latentry.schemas.manifests import ImageNote, PreprocessedTensors
from latentry.store.cache import Cache
from latentry.store.releases import Placement
from latentry.support.arrow_ops import first_of_each, having, slices, without
from latentry.support.progress import Advance, bar
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.shards import block_rows, write_records
from latentry.tfrecord.shred import Columns

COMMIT_EVERY_SECONDS = 20

_PART_BYTES = 64 << 20


@dataclass
class LazyLatents:
    """A set's rows, which lie scattered over caches and releases until they are written."""

    compute: Compute
    latents: LatentSet
    tensors: PreprocessedTensors
    table: pa.Table
    contents: Contents
    encoded: int = 0
    distrusted: set[str] = field(default_factory=set)

    def place(self) -> Placement:
        releases = self.latents.store.releases(self.latents.name)
        return releases.place(self.contents.fingerprint, self.latents.spec.version)

    def stored(self) -> StoredLatents:
        return find_stored(self.latents, self.contents.rows["image"], self.distrusted)

    def missing(self) -> pa.Table:
        """In the source's order, which is the fast one to read."""
        wanted = first_of_each(having(self.table, "image", self.contents.rows["image"]), "image")
        return without(wanted, "image", self.stored().table["image"])

    def encode_missing(self) -> None:
        if not len(missing := self.missing()):
            return
        index = self.tensors.index
        pixels = PixelSource(self.latents.store, index.source, self.latents.key.recipe)
        context = _Context(self.latents, pixels, self.latents.parts)
        size = self.compute.rows_per_task(len(missing), 4 * pixels.images_per_pack)
        with bar("Encoding", len(missing)) as advance:
            reasons = list(
                self.compute.map(_encode, context, slices(pixels.locate(missing), size), advance)
            )
        self.encoded += len(missing) - sum(map(len, reasons))
        if rejected := notes_by_id(self.table, reasons):
            self._reject(rejected)

    def _reject(self, further: tuple[ImageNote, ...]) -> None:
        """Without packs, this stage is the first to decode."""
        rejected = tuple(sorted(self.tensors.rejected + further, key=lambda note: note.id))
        check_rejected(self.tensors.index, rejected)
        self.tensors = self.tensors.model_copy(update={"rejected": rejected})
        self.contents = plan_contents(self.latents, self.tensors.index, self.table, rejected)


def plan_latents(compute: Compute, latents: LatentSet, tensors: PreprocessedTensors) -> LazyLatents:
    table = read_index(latents.store, tensors.index)
    contents = plan_contents(latents, tensors.index, table, tensors.rejected)
    return LazyLatents(compute, latents, tensors, table, contents)


def encode_latents(
    compute: Compute, latents: LatentSet, tensors: PreprocessedTensors
) -> LazyLatents:
    lazy = plan_latents(compute, latents, tensors)
    # Placing first refuses a taken version before the work, once the rejected images are known.
    if not (tensors.kept and lazy.place().existing):
        lazy.encode_missing()
    return lazy


@dataclass(frozen=True)
class _Context:
    latents: LatentSet
    pixels: PixelSource
    parts: Cache


def _encode(context: _Context, rows: pa.Table, advance: Advance) -> pa.Table:
    """Commits parts as it goes, and returns the reasons for images that did not decode."""
    waiting: deque[str] = deque()
    reasons = {}

    def decodable() -> Iterator[Pixels]:
        for image, decoded in zip(
            rows["image"].to_pylist(), context.pixels.read(rows), strict=True
        ):
            if decoded.pixels is None:
                reasons[image] = decoded.note
                advance(1)
            else:
                waiting.append(image)
                yield decoded.pixels

    images = decodable()
    if (first := next(images, None)) is not None:  # otherwise the model is not even loaded
        batches = context.latents.load_encoder().stream(chain([first], images))
        for outputs in _parts(map(context.latents.cast, batches), advance):
            _commit(context, [waiting.popleft() for _ in range(len(Columns(outputs)))], outputs)
    return notes_table(reasons)


def _parts(batches: Iterator[Outputs], advance: Advance) -> Iterator[Outputs]:
    """Groups batches so that a kill loses little work, and memory stays flat."""
    part, size, started = [], 0, time.monotonic()
    for batch in batches:
        advance(len(Columns(batch)))
        part.append(batch)
        size += sum(array.nbytes for array in batch.values())
        if size > _PART_BYTES or time.monotonic() - started > COMMIT_EVERY_SECONDS:
            yield joined(part)
            part, size, started = [], 0, time.monotonic()
    if part:
        yield joined(part)


def _commit(context: _Context, images: list[str], outputs: Outputs) -> None:
    codec = Codec(context.latents.part_schema)
    batch = Columns({"latent": context.latents.column(outputs)})
    step = block_rows(sum(array[0].nbytes for array in outputs.values()))
    blocks = (codec.encode(batch[start : start + step]) for start in range(0, len(images), step))
    with (context.parts.folder / "part").scratch() as path:
        written = write_records(path, blocks)
        context.parts.add(path, written.rows.append_column("image", pa.array(images)))
