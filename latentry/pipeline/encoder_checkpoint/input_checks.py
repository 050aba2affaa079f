"""Refuse to guess what pixel values an encoder expects. No check of its outputs would show it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from latentry.encoders.backend import TAKES_TENSORS, NewCheckpoint, Observation
from latentry.errors import DamagedError, SpecError
from latentry.pipeline.run import Run
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.manifests import ImageIndex
from latentry.schemas.project import BaseEncoderSpec
from latentry.schemas.recipe import NORMALIZATIONS, Normalization, Recipe

_CHOICES = (
    "Set normalize (--normalize) to what it was trained with: imagenet (torchvision and timm), "
    "unit (0..1), symmetric (-1..1), caffe, its own {mean: ..., std: ..., scale: 1}, or none "
    "(0..255)."
)


def checked_checkpoint(run: Run, name: str, weights: Observation) -> Checkpoint | NewCheckpoint:
    """Return the checkpoint, if the user, the model or a release settles its input range."""
    spec, scales_input = run.project.encoders[name], False
    sets = {n: latents for n, latents in run.project.latents.items() if latents.encoder == name}
    if isinstance(spec, BaseEncoderSpec) and spec.preprocess.normalize:
        _check_scale(spec.preprocess.normalize)
    elif weights.input_kind and not any(_has_precedent(run, n, spec.kind, weights) for n in sets):
        if weights.input_kind == "function":
            for latents in sets.values():
                _check_source(run.images(latents.images))
        elif not (scales_input := weights.scales_input()):
            raise SpecError(f"Nothing says what pixel values {name} takes. {_CHOICES}")
    if isinstance(found := weights.checkpoint(), NewCheckpoint) and scales_input:
        return replace(found, draft=found.draft.model_copy(update={"scales_input": True}))
    return found


def _check_scale(stated: Normalization) -> None:
    if max(*stated.mean, *stated.std) <= 1 and min(stated.std) < 1:
        raise SpecError(
            f"normalize has the mean {list(stated.mean)} and the std {list(stated.std)}, which "
            "are for pixels in 0..1, but would be applied to 0..255. Add scale: 1 beside them."
        )


def _check_source(index: ImageIndex) -> None:
    black, white = index.source.value_range or (0, 1)
    if _has_floats(index.array_dtypes) and (black, white) != (0, 255):
        raise SpecError(
            f"The source's values are in {black:g}..{white:g}, but a function gets 0..255 "
            f"unless told otherwise. {_CHOICES}"
        )


def _has_floats(dtypes: tuple[str, ...]) -> bool:
    return any("float" in dtype for dtype in dtypes)


def _has_precedent(run: Run, name: str, kind: str, weights: Observation) -> bool:
    """Return whether the set's last release already gave 0..255 to this kind of encoder."""
    releases = run.store.releases(name)
    for version in releases.versions()[-1:]:
        with suppress(DamagedError):
            lineage = releases.get(version).metadata.lineage
            last = lineage.checkpoint
            if not isinstance(last, Checkpoint) or last.recipe.normalize != Normalization():
                return False
            if weights.input_kind == "function":
                return bool(lineage.images and _has_floats(lineage.images.array_dtypes))
            if last.scales_input:  # which says nothing of another model
                return last.digest == weights.digest
            is_module = bool(last.settings.get(TAKES_TENSORS))
            return (last.kind, is_module) == (kind, weights.input_kind == "module")
    return False


def channel_order_warnings(recipe: Recipe) -> Iterator[str]:
    in_rgb, is_bgr = NORMALIZATIONS["imagenet"]["mean"], recipe.channels == "bgr"
    if np.allclose(recipe.normalize.mean, in_rgb if is_bgr else in_rgb[::-1], atol=1.5):
        other = "rgb" if is_bgr else "bgr"
        yield (
            f"normalize has ImageNet's mean in {other.upper()} order, but is applied to "
            f"{recipe.channels.upper()} channels. Reverse its values, or set channels: {other}."
        )
