"""Describe a set's buckets, crops and captions, and what a user should know about them."""

from collections.abc import Iterator

import numpy as np

from latentry.dataset.index import IndexedRows
from latentry.dataset.index_files import TEXT
from latentry.dataset.tensors import latent_tensors
from latentry.encoders.probe import relative_errors
from latentry.pipeline.latent_tfrecords.items import EMPTY_CAPTION
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.schemas.latent_key import BUCKET, ORIGINAL_SIZE, TEXT_TRUNCATED, LatentKey
from latentry.schemas.report import BucketUse, Captions, Flag
from latentry.support.arrow_ops import having, texts_at
from latentry.support.messages import counted, some
from latentry.validation.readback import ReadBack

_CROPS_SAMPLED = 32


def bucket_use(readback: ReadBack) -> BucketUse | None:
    if BUCKET not in readback.small:
        return None
    buckets, originals = readback.small[BUCKET], readback.small[ORIGINAL_SIZE]
    sizes, counts = np.unique(buckets, axis=0, return_counts=True)
    order = np.argsort(sizes[:, 1] / sizes[:, 0], kind="stable")
    scales = buckets / originals
    return BucketUse(
        rows={f"{sizes[n, 0]}x{sizes[n, 1]}": int(counts[n]) for n in order},
        upscaled=int((scales.max(1) > 1).sum()),
        cropped=float(1 - (scales.min(1) / scales.max(1)).mean()),
    )


def caption_use(
    key: LatentKey, rows: IndexedRows, readback: ReadBack
) -> tuple[Captions | None, list[Flag]]:
    """Count the captions that were cut or are empty, and list their rows."""
    if not key.text or TEXT_TRUNCATED not in readback.small:
        return None, []
    truncated = texts_at(rows.table["id"], np.flatnonzero(readback.small[TEXT_TRUNCATED]))
    empty = having(rows.table, TEXT, [EMPTY_CAPTION])["id"].to_pylist()
    limit = key.text.max_length
    lists = {f"a caption that is cut to {limit} tokens": truncated, "no caption": empty}
    flags = [Flag(ids=sorted(ids), note=note) for note, ids in lists.items() if ids]
    return Captions(truncated=len(truncated), empty=len(empty), max_length=limit), flags


def caption_warnings(flags: list[Flag]) -> Iterator[str]:
    for flag in flags:
        yield f"{counted(len(flag.ids), 'image')} with {flag.note}: {some(flag.ids, 3)}."


def crop_warnings(latents: LatentSet, rows: IndexedRows) -> Iterator[str]:
    """Warn if most random crops are the plain view, as a square image's square crops are."""
    if not (latents.key.views and latents.key.views.crops):
        return
    tensor, chosen = latent_tensors(rows.release.metadata)[0], np.arange(len(rows.table))
    sampled = tensor.rows(rows.read(chosen[:_CROPS_SAMPLED], tensor.leaves))
    same = sum(relative_errors(row[-1:], row[:1])[0] <= latents.tolerance / 10 for row in sampled)
    if 2 * same > len(sampled):
        advice = "" if latents.key.buckets else " To leave room, set resize above size."
        yield (
            f"In {same} of {len(sampled)} sampled rows, a random crop has the latent of the plain "
            f"view. A crop can move only where the resized image is larger than it.{advice}"
        )
