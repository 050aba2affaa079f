"""Measure how close a sample of int8 latents is to the same images' in float32."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.compute.local import Compute
from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import latent_tensors
from latentry.dataset.vectors import Vectors, summary_vectors, unit_length
from latentry.encoders.batching import Outputs, concat_outputs
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.preprocessed_tensors.decode import images_of
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.framing import PLAIN
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.release import Lineage
from latentry.schemas.report import Quantization
from latentry.store.caches import Cache
from latentry.store.releases import Release
from latentry.support.arrow_ops import having, texts_at
from latentry.support.messages import counted
from latentry.validation.quality import neighbour_agreement
from latentry.validation.sample import Sample

_IMAGES = 64
_FEW_IMAGES = 16
_LOW_MEAN_COSINE, _LOW_COSINE, _FEW_NEIGHBOURS = 0.99, 0.9, 0.8


def measure_quantization(
    compute: Compute,
    latents: LatentSet,
    rows: IndexedRows,
    sample: Sample,
    images: SetImages,
    previous: Release | None,
) -> Quantization | None:
    """Compare a sample's int8 latents with float32 ones. Each image's result is cached.

    The sample prefers images that are new, and that the model was not calibrated on.
    """
    if not (quantized := latents.key.quantized):
        return None
    places = {image: n for n, image in enumerate(texts_at(rows.table["image"], sample.rows))}
    old = having(pa.table({"image": list(places)}), "image", images_of(previous))["image"]
    calibrated, released = set(quantized.images), set(old.to_pylist())
    chosen = sorted(places, key=lambda image: (image in calibrated, image in released))[:_IMAGES]
    column = pa.field("cosine_and_vector", pa.list_(pa.float32()))
    cache = Cache.FLOAT32.rows(latents.store, latents.views.parts.folder.name, column)
    known = {row["image"]: row[column.name] for row in cache.read().to_pylist()}
    if missing := [image for image in chosen if image not in known]:
        numbers = [places[image] for image in missing]
        exact = compute.call(_in_float32, latents, images, sample.ids[numbers].tolist())
        results = _compare(rows, sample.rows[numbers], exact)
        cache.add(new := dict(zip(missing, results.tolist(), strict=True)))
        known |= new
    results = np.array([known[image] for image in chosen], np.float32)
    cosines, stored = results[:, 0], sample.vectors[[places[image] for image in chosen]]
    return Quantization(
        images=len(chosen),
        mean_cosine=cosines.mean(),
        lowest_cosine=cosines.min(),
        neighbours_kept=neighbour_agreement(stored, results[:, 1:]),
    )


def quantization_warnings(key: LatentKey, measured: Quantization | None) -> Iterator[str]:
    if not (key.quantized and measured):
        return
    if (count := len(key.quantized.images)) < _FEW_IMAGES:
        yield f"int8 was calibrated on only {counted(count, 'image')}. With more, {_again(key)}."
    if measured.neighbours_kept is not None and measured.neighbours_kept < _FEW_NEIGHBOURS:
        yield f"int8 changes these latents' neighbours: {measured}. For search, use float32."


def quantization_holds(lineage: Lineage, measured: Quantization | None) -> Iterator[str]:
    """Yield the reason to hold a release whose latents are too far from those in float32."""
    if not ((key := lineage.key) and measured):
        return
    if measured.mean_cosine < _LOW_MEAN_COSINE or measured.lowest_cosine < _LOW_COSINE:
        yield (
            f"int8 changes these latents noticeably: {measured}. Use float32, or if the images "
            f"have changed much, {_again(key)}."
        )


def _again(key: LatentKey) -> str:
    return f"give {key.checkpoint.name} a new version, in the set that declares it, to recalibrate"


def _in_float32(latents: LatentSet, images: SetImages, ids: list[str]) -> Outputs:
    float32 = replace(latents, key=latents.key.unquantized)
    frames = images.views(ids, latents.key, [PLAIN] * len(ids))
    batches = float32.encode(float32.load_encoder(), enumerate(frames))
    return concat_outputs(batch for _, batch in batches)


def _compare(rows: IndexedRows, chosen: Any, outputs: Outputs) -> Vectors:
    """Return for each row its outputs' lowest cosine, followed by its vector in float32."""
    exact, cosines = [], []
    for tensor in latent_tensors(rows.release.metadata):
        stored = tensor.comparable(tensor.rows(rows.read(chosen, tensor.leaves)))
        exact.append(np.moveaxis(outputs[tensor.key], tensor.axis, -1))
        ours, theirs = (x.reshape(len(x), -1).astype(np.float32) for x in (stored, exact[-1]))
        cosine = (unit_length(ours) * unit_length(theirs)).sum(1)
        cosines.append(np.where((ours == theirs).all(1), 1, cosine))  # zeros have no direction
    return np.column_stack([np.min(cosines, 0), np.nan_to_num(summary_vectors(exact))])
