"""The `preprocessed_tensors` asset: images decoded to uint8 pixels with an encoder's recipe."""

import pyarrow as pa

from latentry.compute.local import Compute
from latentry.pipeline.preprocessed_tensors import rejections
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import read_index
from latentry.schemas import ImageIndex, PreprocessedTensors, Project, Recipe
from latentry.store.layout import Store
from latentry.support.arrow_ops import first_of_each, slices
from latentry.support.progress import Advance, bar

_PREVIEW = 96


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


def decode_images(
    store: Store, compute: Compute, index: ImageIndex, recipe: Recipe
) -> PreprocessedTensors:
    """Decode the images that are not in a pack yet, and write them to new packs.

    Rejected images are retried, because a missing codec may have been installed since.
    """
    recipe = recipe.for_pixels()
    if not index.source.keep_tensors:
        return PreprocessedTensors(index=index, recipe=recipe, kept=False)
    pixels = PixelSource(store, index.source, recipe)
    table = read_index(store, index)
    located = pixels.locate(first_of_each(table, "image"))
    missing = located.filter(located["stored_in"].is_null())
    parts = slices(missing, compute.rows_per_task(len(missing), pixels.images_per_pack))
    with bar("Decoding", len(missing)) as advance:
        reasons = list(compute.map(_pack, pixels, parts, advance))
    rejections.check_rejected(store, index, rejected := rejections.notes_by_id(table, reasons))
    return PreprocessedTensors(
        index=index,
        recipe=recipe,
        kept=True,
        decoded=len(missing) - sum(map(len, reasons)),
        rejected=rejected,
        warnings=pixels.warnings(table),
    )


def _pack(pixels: PixelSource, rows: pa.Table, advance: Advance) -> pa.Table:
    """Decode the rows into one pack, and return the reason for each rejected image."""
    images, arrays, warnings, reasons = [], [], [], {}
    for image, decoded in zip(rows["image"].to_pylist(), pixels.decode(rows), strict=True):
        advance(1)
        if decoded.pixels is None:
            reasons[image] = decoded.note
        else:
            images.append(image)
            arrays.append(decoded.pixels)
            warnings.append(decoded.note)
    if images:
        pixels.write_pack(images, arrays, warnings)
    return rejections.notes_table(reasons)
