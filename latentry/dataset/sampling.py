"""Turn stored latents into training inputs: pick a view, draw from a VAE's posterior, scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.schemas.checkpoint import VaeSettings
from latentry.schemas.features import DictOf, Feature, Schema, Tensor, tensors_in
from latentry.tfrecord.leaves import Column, leaves_of
from latentry.tfrecord.shred import Columns, rows_of, shred, unshred_column
from latentry.tfrecord.spans import Ints


@dataclass(frozen=True)
class Sampler:
    """Samples one column. A row's result depends only on the seed, the epoch and the row."""

    name: str
    stored: Feature
    has_views: bool
    vae: VaeSettings | None
    seed: int

    @property
    def feature(self) -> Feature:
        """The column's type after sampling."""
        tensors = {
            key.rpartition("/")[2]: self._sampled(tensor.dtype, *tensor.shape[self.has_views :])
            for key, tensor in tensors_in(self.stored, "").items()
        }
        is_dict = isinstance(self.stored, DictOf) and not self.vae
        return DictOf(fields=tensors) if is_dict else next(iter(tensors.values()))

    def _sampled(self, dtype: str, *shape: int | None) -> Tensor:
        if not self.vae:
            return Tensor(dtype=dtype, shape=shape)
        (channels, *sides), patch = shape, self.vae.patch
        folded = channels and channels * patch**2, *(side and side // patch for side in sides)
        return Tensor(dtype="float32", shape=folded)

    def apply(
        self, columns: Mapping[str, Column], rows: Ints, repeats: Ints, epoch: int
    ) -> dict[str, Column]:
        """Replace the column's leaves. `rows` are numbers in the release. See `View.repeats`."""
        values = rows_of(unshred_column(self.stored, self.name, columns))
        # Every column draws the same first number, so a latent and its offset get the same view.
        draws = np.stack([rows, repeats], 1).tolist()
        randoms = (np.random.default_rng([self.seed, epoch, *draw]) for draw in draws)
        sampled = Columns({self.name: list(map(self._sample, values, randoms))})
        stored = {leaf.key for leaf in leaves_of(self.stored, self.name, 0)}
        others = {key: column for key, column in columns.items() if key not in stored}
        return others | shred(Schema(features={self.name: self.feature}), sampled)

    def _sample(self, value: Any, random: np.random.Generator) -> Any:
        arrays, fraction = value if isinstance(value, dict) else {"mean": value}, random.random()
        if self.has_views:
            arrays = {name: views[int(fraction * len(views))] for name, views in arrays.items()}
        if not self.vae:
            return arrays if isinstance(value, dict) else arrays["mean"]
        latent = arrays["mean"].astype(np.float32)
        if "std" in arrays:
            noise = random.standard_normal(latent.shape, np.float32)
            latent += arrays["std"].astype(np.float32) * noise
        return _scaled(latent, self.vae)


def _scaled(latent: NDArray[np.float32], vae: VaeSettings) -> NDArray[np.float32]:
    """Turn one latent of a VAE into the input of its diffusion model."""
    (channels, height, width), patch = latent.shape, vae.patch
    squares = latent.reshape(channels, height // patch, patch, width // patch, patch)
    folded = squares.transpose(0, 2, 4, 1, 3).reshape(-1, height // patch, width // patch)
    return (folded - _by_channel(vae.shift)) * _by_channel(vae.scale)


def unscaled(latent: NDArray[np.float32], vae: VaeSettings) -> NDArray[np.float32]:
    """Undo `_scaled`."""
    (_, height, width), patch = latent.shape, vae.patch
    folded = latent / _by_channel(vae.scale) + _by_channel(vae.shift)
    squares = folded.reshape(-1, patch, patch, height, width).transpose(0, 3, 1, 4, 2)
    return squares.reshape(-1, height * patch, width * patch)


def _by_channel(values: tuple[float, ...]) -> NDArray[np.float32]:
    return np.array(values, np.float32).reshape(-1, 1, 1)
