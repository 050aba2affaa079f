"""Decode a few of a VAE's stored means, and compare them with the pixels that it was given."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from latentry.compute.local import Compute
from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import stored_tensors
from latentry.encoders.batching import model_pixels
from latentry.images.pictures import thumbnail_uri
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.framing import PLAIN
from latentry.schemas.report import Reconstruction, Report
from latentry.support.arrow_ops import texts_at
from latentry.support.digests import digest_values
from latentry.validation.sample import Sample

Decoded = dict[str, tuple[str, str]]

_ROWS = 4  # decoding takes twice as long as encoding
_SIDE = 384
_POOR_PSNR = 15


def reconstruct(
    compute: Compute,
    latents: LatentSet,
    rows: IndexedRows,
    sample: Sample,
    images: SetImages,
    last: Report | None,
) -> tuple[Reconstruction | None, Decoded]:
    """Return the PSNRs and the pictures. Those of the `last` report are kept if they still hold."""
    key, thumbnails = latents.key, latents.spec.validation.thumbnails
    if not (key.checkpoint.vae and "mean" in key.output):
        return None, {}
    chosen, ids = sample.rows[:_ROWS], sample.ids[:_ROWS].tolist()
    digests = texts_at(rows.table["image"], chosen)
    inputs = digest_values(latents.views.parts.folder.name, ids, digests, thumbnails)
    is_whole = last and bool(last.pictures.decoded) == thumbnails
    if last and is_whole and last.reconstruction and last.reconstruction.inputs == inputs:
        return last.reconstruction, last.pictures.decoded
    tensor = stored_tensors(rows.release.metadata)[key.record_keys["mean"]]
    means = tensor.rows(rows.read(chosen, tensor.leaves))
    psnr, pictures = compute.call(_decode_means, latents, images, ids, means)
    return Reconstruction(inputs=inputs, psnr=psnr), pictures if thumbnails else {}


def _decode_means(
    latents: LatentSet, images: SetImages, ids: list[str], means: Any
) -> tuple[dict[str, float], Decoded]:
    key = latents.key
    originals = [frame.pixels for frame in images.views(ids, key, [PLAIN] * len(ids))]
    decode, psnr, pictures = latents.load_encoder().model.decode, {}, {}
    assert decode
    for id_, mean, original in zip(ids, means, originals, strict=True):
        plain = mean[:1] if key.views else mean[None]
        decoded = model_pixels(decode(plain.astype(np.float32)), key.recipe)[0]
        if decoded.shape != original.shape:  # an RAE's decoder has a size of its own
            decoded = np.asarray(Image.fromarray(decoded).resize(original.shape[1::-1]))
        decoded = decoded[:, ::-1] if key.recipe.mirror else decoded
        error = np.square(decoded.astype(np.float32) - original).mean()
        psnr[id_] = float(10 * np.log10(255**2 / max(error, 1e-3)))
        pictures[id_] = thumbnail_uri(original, _SIDE, 90), thumbnail_uri(decoded, _SIDE, 90)
    return psnr, pictures


def reconstruction_warnings(reconstruction: Reconstruction | None) -> Iterator[str]:
    if reconstruction and reconstruction.mean_psnr < _POOR_PSNR:
        yield (
            f"Decoded latents are far from their images: {reconstruction}. A trained VAE usually "
            "gives over 20 dB. Check its weights and normalize."
        )
