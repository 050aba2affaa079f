"""Encode the views and captions that have no stored result.

This is the first half of the `latent_tfrecords` asset, before `assemble`.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.compute.local import Compute
from latentry.dataset.index_files import TEXT
from latentry.encoders.batching import GPU_BATCH
from latentry.encoders.devices import Device
from latentry.images.previews import MAPPED_ROWS
from latentry.pipeline.encoder_checkpoint.held_out import check_held_out
from latentry.pipeline.encoder_checkpoint.input_checks import channel_order_warnings
from latentry.pipeline.latent_tfrecords.calibration import calibrated
from latentry.pipeline.latent_tfrecords.items import EMPTY_CAPTION, ITEM, Items, view_items
from latentry.pipeline.latent_tfrecords.latent_set import (
    Contents,
    LatentSet,
    captions,
    plan_contents,
)
from latentry.pipeline.latent_tfrecords.stored_latents import StoredItems, find_stored
from latentry.pipeline.latent_tfrecords.tasks import (
    PREVIEWS,
    SHARE,
    Context,
    encode_captions,
    encode_views,
)
from latentry.pipeline.preprocessed_tensors import rejections
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import read_index
from latentry.schemas.manifests import ImageNote, PreprocessedTensors, Speed
from latentry.sources.entries import LOCATOR
from latentry.sources.fetch import by_whole_files
from latentry.store.fs import Disk
from latentry.store.releases import Content, Placement, Release
from latentry.store.verification import changed_files
from latentry.support.arrow_ops import (
    filter_rows,
    first_of_each,
    having,
    positions_in,
    slices,
    take_rows,
    to_numpy,
    without,
)
from latentry.support.progress import bar, log
from latentry.validation.sample import sample_rows

MIN_SHARED = 500  # images. Decoding fewer again is faster than planning the other sets

_IMAGES_PER_TASK = 8192
_TEXTS_PER_TASK = 4096
_CAPTIONS = pa.schema({"id": pa.string(), ITEM: pa.string(), "caption": pa.string()})


@dataclass
class LazyLatents:
    """A set's rows, whose latents stay in caches and releases until the shards are written."""

    compute: Compute
    latents: LatentSet
    tensors: PreprocessedTensors
    contents: Contents
    encoded: int = 0  # images
    encoded_views: int = 0
    encoded_texts: int = 0
    distrusted: set[str] = field(default_factory=set)
    devices: set[Device] = field(default_factory=set)  # those that this run encoded on
    seconds: float = 0  # of encoding, summed over the workers

    @property
    def speed(self) -> Speed | None:
        if not (device := ", ".join(self.device_names)):
            return None
        return Speed(images=self.encoded_views, seconds=self.seconds, device=device)

    @property
    def device_names(self) -> list[str]:
        return sorted({device.name for device in self.devices})

    @property
    def runtimes(self) -> list[str]:
        return sorted({device.runtime for device in self.devices if device.runtime})

    @property
    def pixels(self) -> PixelSource:
        return PixelSource(self.latents.store, self.tensors.index.source, self.latents.key.recipe)

    @property
    def content(self) -> Content:
        description, index = self.latents.spec.description, self.tensors.index
        return Content(self.contents.fingerprint, description, index.labels, index.renamed_classes)

    def place(self) -> Placement:
        """Return the version that this content gets, and any release that already has it."""
        releases = self.latents.store.releases(self.latents.name)
        return releases.place(self.content, self.latents.spec.version)

    def view_items(self, rows: pa.Table) -> list[pa.ChunkedArray]:
        """Return the name of each row's item, for each view."""
        return [view_items(rows["image"], view) for view in self.latents.key.view_names]

    def stored(self, items: Items, *wanted: pa.ChunkedArray) -> StoredItems:
        names = pa.chunked_array(
            [chunk for column in wanted for chunk in column.chunks], pa.string()
        )
        return find_stored(items, self.latents.name, names, self._damaged)

    def _damaged(self, release: Release, urls: set[str]) -> set[str]:
        """Check the shards that rows would be reused from, and return every distrusted URL."""
        if release.metadata.fingerprint != self.contents.fingerprint:  # or nothing is written
            names = {url.rpartition("/")[2] for url in urls - self.distrusted}
            for name in changed_files(self.latents.store, release, names):
                log.warning(f"{name} of {release.metadata.ref} is damaged, so it is written again.")
                self.distrusted.add((release.directory / name).url)
        return self.distrusted

    def stored_texts(self, rows: pa.Table) -> StoredItems:
        assert self.latents.texts
        return self.stored(self.latents.texts, rows[TEXT], pa.chunked_array([[EMPTY_CAPTION]]))

    def missing(self) -> pa.Table:
        """Return the images that lack a view, in source order, which is fastest to read.

        The column `views` has a bit for each view that is missing.
        """
        rejected = [note.id for note in self.tensors.rejected]
        rows = without(read_index(self.latents.store, self.tensors.index, LOCATOR), "id", rejected)
        stored = self.stored(self.latents.views, *(names := self.view_items(rows))).table[ITEM]
        bits = np.zeros(len(rows), np.int64)
        for number, view in enumerate(names):
            bits[positions_in(view, stored) < 0] |= 1 << number
        return first_of_each(filter_rows(rows.append_column("views", [bits]), bits > 0), "image")

    def missing_texts(self) -> pa.Table:
        """Return the captions with no stored embedding, the empty one included, by length."""
        if not (text := self.latents.key.text):
            return _CAPTIONS.empty_table()
        stored = self.stored_texts(self.contents.rows).table[ITEM]
        rows = first_of_each(without(self.contents.rows, TEXT, stored), TEXT)
        found = pa.table([rows["id"], rows[TEXT], list(captions(rows, text))], schema=_CAPTIONS)
        empty = without(pa.table([[""], [EMPTY_CAPTION], [""]], schema=_CAPTIONS), ITEM, stored)
        wanted = first_of_each(pa.concat_tables([found, empty]), ITEM)
        return wanted.take(pc.sort_indices(pc.utf8_length(wanted["caption"])))

    def rejected_with(self, reasons: list[pa.Table]) -> tuple[ImageNote, ...]:
        """Return the images that were rejected before, and those with these reasons, by id."""
        new = rejections.notes_by_id(read_index(self.latents.store, self.tensors.index), reasons)
        return tuple(sorted(self.tensors.rejected + new, key=lambda note: note.id))

    def reject(self, rejected: tuple[ImageNote, ...]) -> None:
        table = read_index(self.latents.store, self.tensors.index)
        self.tensors = self.tensors.model_copy(update={"rejected": rejected})
        self.contents = plan_contents(self.latents, self.tensors.index, table, rejected)

    def encode_missing(self, needed_by_others: "Needed | None" = None) -> None:
        self._encode_images(needed_by_others)
        self._encode_texts()

    def _encode_images(self, needed_by_others: "Needed | None") -> None:
        if not len(missing := self.missing()):
            return
        for warning in channel_order_warnings(self.latents.key.recipe):
            log.warning(warning)
        later = self._to_share(missing, needed_by_others)
        shared, reasons = replace(self.pixels, is_shared=True), []
        pixels = shared if later.any() or shared.packs.folder.names() else self.pixels
        each = _count_views(missing) // self.compute.count_workers()
        context = Context(self.latents, pixels, self.latents.views.parts, self.devices, each)
        located = pixels.locate(missing).append_column("views", missing["views"])
        located = located.append_column(PREVIEWS, [self._count_previews(missing)])
        located = located.append_column(SHARE, [later])
        # Large, since a task starts with an idle encoder and ends with a short batch of each size.
        most = max(16 * pixels.images_per_pack, _IMAGES_PER_TASK)
        chunks = by_whole_files(located, self._rows_per_task(len(missing), most))
        with bar("Encoding", _count_views(missing)) as advance:
            for result in self.compute.map(encode_views, context, chunks, advance):
                reasons.append(result.select(rejections.NOTES.names).drop_null())
                for row in result.filter(result["device"].is_valid()).to_pylist():
                    context.record(Device(row["device"], row["note"], row["runtime"]))
                    self.seconds += row["seconds"]
        if not later.any():
            shared.packs.folder.remove()
        failed = pa.concat_tables(reasons)["image"]
        encoded = without(missing.select(["image", "views"]), "image", failed)
        self.encoded += len(encoded)
        self.encoded_views += _count_views(encoded)
        if len(failed):  # without pixel packs, this stage is the first to decode them
            rejected = self.rejected_with(reasons)
            rejections.check_rejected(self.latents.store, self.tensors.index, rejected)
            self.reject(rejected)

    def _to_share(self, missing: pa.Table, needed_by_others: "Needed | None") -> Any:
        """Mark the images whose pixels to cache for another set, using up to half the free disk."""
        root, size = self.latents.store.root, self.pixels.image_bytes
        can_share = self.latents.key.has_plain_pixels and not self.tensors.kept
        if (
            not (needed_by_others and can_share and isinstance(root, Disk))
            or len(missing) < MIN_SHARED
        ):
            return np.zeros(len(missing), bool)
        is_needed = positions_in(missing["image"], needed_by_others(self)) >= 0
        return is_needed & (is_needed.cumsum() * size < shutil.disk_usage(root.path).free / 2)

    def _rows_per_task(self, rows: int, most: int) -> int:
        batch = self.latents.spec.batch_size or (GPU_BATCH if self.compute.may_have_gpus else 1)
        return self.compute.rows_per_task(rows, most, batch)

    def _count_previews(self, images: pa.Table) -> Any:
        """Return how many kinds of preview validation will need of each image."""
        if self.tensors.kept or self.latents.key.buckets:
            return np.zeros(len(images), np.int8)
        rows, settings = self.contents.rows, self.latents.spec.validation
        counts, sampled = np.ones(len(images), np.int8), settings.sample_size
        for size in (sampled, min(MAPPED_ROWS, sampled)) if settings.thumbnails else (sampled,):
            chosen = take_rows(rows.select(["image"]), sample_rows(rows, size))
            counts += positions_in(images["image"], chosen["image"]) >= 0
        return counts

    def _encode_texts(self) -> None:
        if not (items := self.latents.texts) or not len(missing := self.missing_texts()):
            return
        context = Context(self.latents, self.pixels, items.parts, self.devices)
        # No release has a row for the empty caption, so it gets a part that stays in the cache.
        empty, others = (keep(missing, ITEM, [EMPTY_CAPTION]) for keep in (having, without))
        size = self._rows_per_task(len(missing), _TEXTS_PER_TASK)
        chunks = chain(slices(empty, 1), slices(others, size))
        with bar("Encoding text", len(missing)) as advance:
            list(self.compute.map(encode_captions, context, chunks, advance))
        self.encoded_texts += count_texts(missing)


Needed = Callable[[LazyLatents], pa.ChunkedArray]  # the images that other sets decode the same way


def _count_views(missing: pa.Table) -> int:
    return int(np.bitwise_count(to_numpy(missing["views"])).sum())


def count_texts(missing: pa.Table) -> int:
    """Count the captions, without the empty one that every set has."""
    return len(without(missing, ITEM, [EMPTY_CAPTION]))


def plan_latents(compute: Compute, latents: LatentSet, tensors: PreprocessedTensors) -> LazyLatents:
    table = read_index(latents.store, tensors.index)
    check_held_out(latents.store, latents.key.checkpoint, table)
    contents = plan_contents(latents, tensors.index, table, tensors.rejected)
    return LazyLatents(compute, latents, tensors, contents)


def encode_latents(
    compute: Compute, latents: LatentSet, tensors: PreprocessedTensors, needed_by_others: Needed
) -> LazyLatents:
    if latents.needs_calibration:
        latents = calibrated(latents, tensors.index)
    for items in latents.items:
        items.parts.lift_quarantine(latents.tolerance)
    lazy = plan_latents(compute, latents, tensors)
    # If the rejected images are already known, `place` reports a taken version before encoding.
    may_reject = not tensors.kept or (latents.key.buckets and not latents.key.buckets.upscale)
    if may_reject or not lazy.place().existing:
        lazy.encode_missing(needed_by_others)
    return lazy
