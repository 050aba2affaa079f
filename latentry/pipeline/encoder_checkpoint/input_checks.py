"""Refuse to guess what pixel values an encoder expects. No check of its outputs would show it."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from latentry.encoders.backend import TAKES_TENSORS, Observation
from latentry.errors import DamagedError, SpecError
from latentry.pipeline.run import Run
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import BaseEncoderSpec
from latentry.schemas.recipe import NORMALIZATIONS, Normalization, Recipe

_CHOICES = (
    "Set normalize (--normalize) to what it was trained with: imagenet (torchvision and timm), "
    "unit (0..1), symmetric (-1..1), caffe, its own {mean: ..., std: ..., scale: 1}, or none "
    "(0..255)."
)


def check_input(run: Run, name: str, weights: Observation) -> None:
    """Raise unless the user, the model or an earlier release says what the encoder takes."""
    spec = run.project.encoders[name]
    if not isinstance(spec, BaseEncoderSpec):
        return
    if stated := spec.preprocess.normalize:
        if max(*stated.mean, *stated.std) <= 1 and min(stated.std) < 1:
            raise SpecError(
                f"normalize has the mean {list(stated.mean)} and the std {list(stated.std)}, which "
                "are for pixels in 0..1, but would be applied to 0..255. Add scale: 1 beside them."
            )
        return
    sets = {n: latents for n, latents in run.project.latents.items() if latents.encoder == name}
    if not weights.input_kind or any(_has_precedent(run, n, spec.kind, weights) for n in sets):
        return
    if weights.input_kind != "function":
        if not weights.scales_input():
            raise SpecError(f"Nothing says what pixel values {name} takes. {_CHOICES}")
        return
    for index in (run.images(latents.images) for latents in sets.values()):
        black, white = index.source.value_range or (0, 1)
        if any("float" in dtype for dtype in index.array_dtypes) and (black, white) != (0, 255):
            raise SpecError(
                f"The source's values are in {black:g}..{white:g}, but a function gets 0..255 "
                f"unless told otherwise. {_CHOICES}"
            )


def _has_precedent(run: Run, name: str, kind: str, weights: Observation) -> bool:
    """Return whether the set's last release gave 0..255 to an encoder of the same kind."""
    releases = run.store.releases(name)
    for version in releases.versions()[-1:]:
        with suppress(DamagedError):
            made_by = releases.get(version).metadata.lineage.checkpoint
            if isinstance(made_by, Checkpoint) and made_by.recipe.normalize == Normalization():
                is_module = bool(made_by.settings.get(TAKES_TENSORS))
                return (made_by.kind, is_module) == (kind, weights.input_kind == "module")
    return False


def channel_order_warnings(recipe: Recipe) -> Iterator[str]:
    in_rgb, is_bgr = NORMALIZATIONS["imagenet"]["mean"], recipe.channels == "bgr"
    if np.allclose(recipe.normalize.mean, in_rgb if is_bgr else in_rgb[::-1], atol=1.5):
        other = "rgb" if is_bgr else "bgr"
        yield (
            f"normalize has ImageNet's mean in {other.upper()} order, but is applied to "
            f"{recipe.channels.upper()} channels. Reverse its values, or set channels: {other}."
        )
