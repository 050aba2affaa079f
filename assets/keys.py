"""The asset keys of the graph."""

import dagster as dg

# The last part of each key.
STAGES = (
    *("image_source", "raw_images", "preprocessed_tensors", "weights_source", "encoder_checkpoint"),
    *("latent_tfrecords", "validation_report", "release", "pending_changes"),
)


def image_source(images: str) -> dg.AssetKey:
    return dg.AssetKey([images, "image_source"])


def raw_images(images: str) -> dg.AssetKey:
    return dg.AssetKey([images, "raw_images"])


def preprocessed_tensors(images: str, encoder: str) -> dg.AssetKey:
    return dg.AssetKey([images, encoder, "preprocessed_tensors"])


def weights_source(encoder: str) -> dg.AssetKey:
    return dg.AssetKey([encoder, "weights_source"])


def encoder_checkpoint(encoder: str) -> dg.AssetKey:
    return dg.AssetKey([encoder, "encoder_checkpoint"])


def latent_tfrecords(name: str) -> dg.AssetKey:
    return dg.AssetKey([name, "latent_tfrecords"])


def validation_report(name: str) -> dg.AssetKey:
    return dg.AssetKey([name, "validation_report"])


def release(name: str) -> dg.AssetKey:
    return dg.AssetKey([name, "release"])


def pending_changes(name: str) -> dg.AssetKey:
    return dg.AssetKey([name, "pending_changes"])
