"""preprocessed_tensors: every image as uint8 pixels, by an encoder's recipe."""

from dataclasses import dataclass

import pyarrow as pa

from latentry.compute.local import Compute
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.preprocessed_tensors.rejections import (
    NOTES,
    check_rejected,
    listed,
    notes_by_id,
    notes_table,
)
from latentry.pipeline.raw_images import read_index
from latentry.schemas import ImageIndex, PreprocessedTensors, Recipe
from latentry.store.layout import Store
from latentry.support.arrow_ops import first_of_each, slices
from latentry.support.messages import counted
from latentry.support.progress import Advance, bar, log


@dataclass(frozen=True)
class LazyTensors:
    """Pixels that are decoded as they are written."""

    index: ImageIndex
    recipe: Recipe
    compute: Compute


def write_packs(store: Store, tensors: LazyTensors) -> PreprocessedTensors:
    """Decodes what no pack holds yet. Rejected images are tried again: a codec may have come."""
    index, recipe, compute = tensors.index, tensors.recipe.for_pixels(), tensors.compute
    if not index.source.keep_tensors:
        return PreprocessedTensors(index=index, recipe=recipe, kept=False)
    pixels = PixelSource(store, index.source, recipe)
    table = read_index(store, index)
    located = pixels.locate(first_of_each(table, "image"))
    missing = located.filter(located["stored_in"].is_null())
    parts = slices(missing, compute.rows_per_task(len(missing), pixels.images_per_pack))
    with bar("Decoding", len(missing)) as advance:
        reasons = list(compute.map(_pack, pixels, parts, advance))
    check_rejected(index, rejected := notes_by_id(table, reasons))
    warnings = (pixels.packs.catalogue() if len(missing) else located).select(NOTES.names)
    noted = notes_by_id(table, [warnings.drop_null()])
    if noted:
        log.warning(f"Look at {counted(len(noted), 'image')}: {listed(noted)}.")
    return PreprocessedTensors(
        index=index,
        recipe=recipe,
        kept=True,
        decoded=len(missing) - sum(map(len, reasons)),
        rejected=rejected,
        warnings=noted,
    )


def _pack(pixels: PixelSource, rows: pa.Table, advance: Advance) -> pa.Table:
    """Commits one pack, and returns the reasons for the images that are not in it."""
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
    return notes_table(reasons)
