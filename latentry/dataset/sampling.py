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
            key.rpartition("/")[2]: Tensor(
                dtype="float32" if self.vae else tensor.dtype, shape=tensor.shape[self.has_views :]
            )
            for key, tensor in tensors_in(self.stored, "").items()
        }
        is_dict = isinstance(self.stored, DictOf) and not self.vae
        return DictOf(fields=tensors) if is_dict else next(iter(tensors.values()))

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
        scale, shift = scale_and_shift(self.vae)
        return (latent - shift) * scale


def scale_and_shift(vae: VaeSettings) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return a VAE's scale and shift, shaped to broadcast over channels-first latents."""
    scale, shift = (np.array(x, np.float32).reshape(-1, 1, 1) for x in (vae.scale, vae.shift))
    return scale, shift
