"""The asset keys of the graph."""

import dagster as dg

GROUP = "latentry"  # a single group, because the UI collapses the graph when it has several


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
