"""The `preprocessed_tensors` asset: images decoded to uint8 pixels with an encoder's recipe."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.compute.local import Compute
from latentry.dataset.index import IndexedRows
from latentry.encoders.backends import mae
from latentry.errors import DamagedError
from latentry.pipeline.preprocessed_tensors import rejections
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import read_index
from latentry.schemas import Checkpoint, ImageIndex, PreprocessedTensors, Project, Recipe
from latentry.schemas.project import ImagesSpec, MaeSpec
from latentry.sources.entries import locators
from latentry.sources.fetch import by_whole_files
from latentry.store.layout import Store
from latentry.store.releases import Release
from latentry.support.arrow_ops import filter_rows, first_of_each, positions_in, without
from latentry.support.progress import Advance, bar
from latentry.support.threads import chunked

_PREVIEW = 96  # also the side of the largest images that count as small


def needs_only_previews(project: Project, images: str, encoder: str) -> bool:
    """Return whether every set of these images and this encoder decodes its own buckets."""
    sets = [s for s in project.latents.values() if (s.images, s.encoder) == (images, encoder)]
    return all(spec.buckets for spec in sets) and project.encoders[encoder].trained_on != images


def tensors_recipe(project: Project, images: str, encoder: str, recipe: Recipe) -> Recipe:
    """Return the recipe to cache pixels by: the encoder's, or else one for small previews.

    Previews still find the bad files before the long work, and give the report its pictures.
    """
    if needs_only_previews(project, images, encoder):
        return Recipe(size=_PREVIEW, fast=True, color_profiles=recipe.color_profiles)
    return recipe


def keeps_pixels(source: ImagesSpec, recipe: Recipe, is_for_training: bool) -> bool:
    by_default = is_for_training or math.prod(recipe.size) <= _PREVIEW**2
    return by_default if source.keep_tensors is None else source.keep_tensors


def training_tensors(
    store: Store, compute: Compute, project: Project, index: ImageIndex, encoder: str
) -> PreprocessedTensors:
    """Return the tensors of the images that an MAE is trained on, now or earlier."""
    spec = project.encoders[encoder]
    assert isinstance(spec, MaeSpec)
    trained = mae.find_trained(store, encoder, spec)
    recipe = mae.training_recipe(store, encoder, spec).for_pixels()
    return _tensors(
        store, compute, index, recipe, _releases(store, project, index, encoder, trained)
    )


def encoding_tensors(
    store: Store,
    compute: Compute,
    project: Project,
    index: ImageIndex,
    encoder: str,
    checkpoint: Checkpoint,
) -> PreprocessedTensors:
    recipe = tensors_recipe(project, index.name, encoder, checkpoint.recipe).for_pixels()
    releases = _releases(store, project, index, encoder, checkpoint)
    return _tensors(store, compute, index, recipe, releases)


def images_to_pack(
    pixels: PixelSource, table: pa.Table, releases: Sequence[Release | None] | None
) -> tuple[pa.Table, int]:
    """Return the images to decode into packs, and the number that are in one already.

    Unless all are to be kept, that leaves out those whose latents all the `releases` have.
    """
    distinct = first_of_each(locators(table), "image")
    missing = without(distinct, "image", pixels.packs.read()["image"])
    cached = len(distinct) - len(missing)
    if pixels.source.keep_tensors or releases is None or not len(missing):
        return missing, cached
    needed = np.zeros(len(missing), bool)
    for release in releases:
        needed |= positions_in(missing["image"], images_of(release)) < 0
    return filter_rows(missing, needed), cached


def _releases(
    store: Store, project: Project, index: ImageIndex, encoder: str, weights: Checkpoint | None
) -> list[Release | None] | None:
    """Return each set's latest release from these weights, or None before they are trained."""
    sets = [n for n, s in project.latents.items() if (s.images, s.encoder) == (index.name, encoder)]
    return [release_by(store, name, weights) for name in sets] if weights else None


def release_by(store: Store, name: str, weights: Checkpoint) -> Release | None:
    """Return a set's latest release, if these weights encoded it."""
    with suppress(DamagedError):  # the next stage says what to do about it
        release = store.releases(name).latest()
        key = release.metadata.lineage.key if release else None
        return release if key and key.checkpoint.digest == weights.digest else None
    return None


def images_of(release: Release | None) -> Any:
    with suppress(DamagedError):
        if release:
            return IndexedRows(release).columns(["image"])["image"]
    return pa.array([], pa.string())


def _tensors(
    store: Store,
    compute: Compute,
    index: ImageIndex,
    recipe: Recipe,
    releases: list[Release | None] | None,
) -> PreprocessedTensors:
    """Decode into packs the images whose pixels are to be kept. The rest wait for the encoder.

    Rejected images are retried, because a missing codec may have been installed since.
    """
    if not keeps_pixels(index.source, recipe, is_for_training=releases is None):
        return PreprocessedTensors(index=index, recipe=recipe, kept=False)
    pixels, table = PixelSource(store, index.source, recipe), read_index(store, index)
    missing, cached = images_to_pack(pixels, table, releases)
    parts = by_whole_files(missing, compute.rows_per_task(len(missing), pixels.images_per_pack))
    with bar("Decoding", len(missing)) as advance:
        reasons = list(compute.map(_pack, pixels, parts, advance))
    rejections.check_rejected(store, index, rejected := rejections.notes_by_id(table, reasons))
    decoded = len(missing) - sum(map(len, reasons))
    return PreprocessedTensors(
        index=index,
        recipe=recipe,
        kept=True,
        decoded=decoded,
        cached=cached + decoded,
        rejected=rejected,
        warnings=pixels.warnings(table),
    )


def _pack(pixels: PixelSource, rows: pa.Table, advance: Advance) -> pa.Table:
    """Decode the rows into packs, and return the reason for each rejected image."""
    reasons: dict[str, str | None] = {}
    results = zip(rows["image"].to_pylist(), pixels.decode(rows), strict=True)
    for chunk in chunked(results, pixels.images_per_pack):  # one file may fill several
        reasons |= {image: note for image, (array, note) in chunk if array is None}
        if decoded := [(image, *result) for image, result in chunk if result.pixels is not None]:
            pixels.write_pack(*map(list, zip(*decoded, strict=True)))
        advance(len(chunk))
    return rejections.notes_table(reasons)
