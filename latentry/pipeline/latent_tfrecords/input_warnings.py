"""Warn of pixel values that a model probably does not expect. No check of its outputs shows it."""

from collections.abc import Iterator

import numpy as np

from latentry.encoders.backend import TAKES_TENSORS
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.schemas.manifests import ImageIndex
from latentry.schemas.project import BaseEncoderSpec
from latentry.schemas.recipe import NORMALIZATIONS, Normalization, Recipe


def input_warnings(latents: LatentSet, index: ImageIndex) -> Iterator[str]:
    recipe, spec = latents.key.recipe, latents.encoder
    if not isinstance(spec, BaseEncoderSpec):
        return
    if spec.preprocess.normalize:
        yield from _doubts_about_values(recipe)
    elif recipe.normalize == Normalization():
        black, white = index.source.value_range or (0, 1)
        confirm = "To confirm 0..255, set normalize: none."
        if white == 1 and any("float" in dtype for dtype in index.array_dtypes):
            name = "symmetric" if black == -1 else "unit"
            yield (
                f"The source's values are in {black:g}..1, but the encoder gets 0..255. To give it "
                f"the source's range, set normalize: {name}. {confirm}"
            )
        elif latents.key.checkpoint.settings.get(TAKES_TENSORS):
            yield (
                "The PyTorch module gets pixels in 0..255, but most are trained on normalised "
                f"ones. Set normalize: imagenet, unit, or the model's own values. {confirm}"
            )


def _doubts_about_values(recipe: Recipe) -> Iterator[str]:
    mean, std = recipe.normalize.mean, recipe.normalize.std
    if recipe.normalize != Normalization() and max(*mean, *std) <= 1:
        yield (
            f"normalize has the mean {list(mean)} and the std {list(std)}, which look like values "
            "for pixels in 0..1, but are applied to 0..255. If so, add scale: 1 beside them."
        )
    in_rgb, is_bgr = NORMALIZATIONS["imagenet"]["mean"], recipe.channels == "bgr"
    if np.allclose(mean, in_rgb if is_bgr else in_rgb[::-1], atol=1.5):
        other = "rgb" if is_bgr else "bgr"
        yield (
            f"normalize has ImageNet's mean in {other.upper()} order, but is applied to "
            f"{recipe.channels.upper()} channels. Reverse its values, or set channels: {other}."
        )
