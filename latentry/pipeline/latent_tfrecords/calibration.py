"""Give an int8 set its model, by calibrating the checkpoint on a sample of the set's images."""

from dataclasses import replace
from itertools import islice

import pyarrow.compute as pc

from latentry.encoders.openvino.quantization import CALIBRATION_IMAGES, quantize
from latentry.encoders.runtimes import converted_files
from latentry.errors import LatentryError
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import read_index
from latentry.schemas.manifests import ImageIndex
from latentry.sources.entries import LOCATOR
from latentry.support.arrow_ops import first_of_each, take_rows, to_numpy
from latentry.support.messages import counted
from latentry.support.progress import log


def calibrated(latents: LatentSet, index: ImageIndex) -> LatentSet:
    store, key = latents.store, latents.key
    table = first_of_each(read_index(store, index, LOCATOR), "image")
    # The lowest digests are a random sample that names cannot affect. Some may not decode.
    lowest = to_numpy(pc.sort_indices(table["image"]))[: 2 * CALIBRATION_IMAGES]
    rows = take_rows(table, sorted(lowest))  # in source order, which is fastest to read
    decoded = PixelSource(store, index.source, key.recipe).decode(rows)
    by_digest = dict(zip(rows["image"].to_pylist(), decoded, strict=True))
    usable = ((d, pixels) for d in sorted(by_digest) if (pixels := by_digest[d].pixels) is not None)
    if not (images := dict(islice(usable, CALIBRATION_IMAGES))):
        id_, reason = rows["id"][0], next(iter(by_digest.values())).note
        raise LatentryError(f"No image to calibrate int8 on can be decoded. {id_}: {reason}.")
    float32 = converted_files(store, key.unquantized)
    model = f"{key.checkpoint.ref} ({', '.join(key.output)})"
    log.info(f"Calibrating a new int8 model of {model} on {counted(len(images), 'image')}.")
    quantized = quantize(store, key, float32, images)
    return replace(latents, key=key.model_copy(update={"quantized": quantized}))
