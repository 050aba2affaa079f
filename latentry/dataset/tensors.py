"""Read a release's tensors as arrays of one shape, so that rows can be compared."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentry.errors import SpecError
from latentry.schemas.features import Tensor, tensors_in
from latentry.schemas.release import ReleaseMetadata
from latentry.support.messages import choices
from latentry.tfrecord.leaves import Column, Leaf, leaves_of, numpy_dtype
from latentry.tfrecord.shred import unshred_column
from latentry.tfrecord.values import is_float

_GRID = 8
_MANY_CHANNELS = 32
_PREFERRED = ("latent", "latent/pooled", "latent/cls", "latent/mean")


@dataclass(frozen=True)
class StoredTensor:
    key: str
    tensor: Tensor
    leaves: list[Leaf]
    axis: int  # of the channels, counted from the end
    has_views: bool

    @property
    def column(self) -> str:
        return self.key.partition("/")[0]

    @property
    def varies(self) -> bool:
        return None in self.tensor.shape

    @property
    def channels(self) -> int:
        return (self.tensor.shape or (1,))[self.axis] or 1

    def rows(self, columns: Mapping[str, Column]) -> NDArray[Any]:
        """Return the value of each row. If their shapes vary, that is an object array."""
        return np.asarray(unshred_column(self.tensor, self.key, columns))

    def by_channel(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return all the values, with their channels last."""
        if not self.varies:
            return np.moveaxis(rows, self.axis, -1)
        moved = (np.moveaxis(row, self.axis, -1) for row in rows)
        return np.concatenate([row.reshape(-1, self.channels) for row in moved])

    def comparable(self, rows: Any) -> NDArray[Any]:
        """Return each row's plain view with its channels last, pooled along axes that vary."""
        if not self.varies:
            return np.moveaxis(np.asarray(rows[:, 0] if self.has_views else rows), self.axis, -1)
        return np.stack([self._pooled(row) for row in rows])

    def _pooled(self, row: NDArray[Any]) -> NDArray[Any]:
        cells, values = 1 if self.channels >= _MANY_CHANNELS else _GRID, row.astype(np.float32)
        for axis in (axis for axis, side in enumerate(self.tensor.shape) if side is None):
            starts = np.arange(cells) * (length := row.shape[axis]) // cells
            counts = np.diff(starts, append=length).clip(1)
            with np.errstate(all="ignore"):
                values = np.add.reduceat(values, starts, axis)
                values /= counts.reshape(-1, *[1] * (row.ndim - axis - 1))
        return np.moveaxis(values[0] if self.has_views else values, self.axis, -1)


def stored_tensors(
    metadata: ReleaseMetadata, axes: Mapping[str, int] | None = None
) -> dict[str, StoredTensor]:
    """Return the tensors of one shape, and the latents whose shape follows their bucket, by key.

    `axes` has the channel axes that are not last, for a release that has no statistics yet.
    """
    key, schema, found = metadata.lineage.key, metadata.record_schema, {}
    measured = {name: stats.axis for name, stats in metadata.stats.items()}
    axes = {**(key.channel_axes if key else measured), **(axes or {})}
    for column, feature in schema.columns.items():
        for name, tensor in tensors_in(feature, column).items():
            if None not in tensor.shape or column in metadata.bucketed_columns:
                leaves = leaves_of(tensor, name, 0, schema.compression == "zlib")
                axis = axes.get(name, axes.get(leaves[0].key, -1))
                has_views = bool(key and key.views) and column == "latent"
                found[name] = StoredTensor(name, tensor, leaves, axis, has_views)
    return found


def latent_tensors(metadata: ReleaseMetadata) -> list[StoredTensor]:
    """Return the outputs that rows are compared by, without a VAE's uninformative deviation."""
    key = metadata.lineage.key
    left_out = "latent/std" if key and key.checkpoint.vae else None
    tensors = stored_tensors(metadata).values()
    return [t for t in tensors if t.column == "latent" and t.key != left_out]


def float_tensor(metadata: ReleaseMetadata, column: str | None) -> StoredTensor:
    """Return the named float array, or else the one that holds the latents."""
    arrays = {
        key: stored
        for key, stored in stored_tensors(metadata).items()
        if stored.tensor.shape and is_float(numpy_dtype(stored.tensor.dtype))
    }
    if column is None:
        latents = [key for key in arrays if arrays[key].column == "latent"]
        usual = [key for key in _PREFERRED if key in arrays] or latents
        column = next(iter(usual or (arrays if len(arrays) == 1 else ())), None)
    if column not in arrays:
        problem = f"has no float array {column!r}" if column else "needs a column to compare by"
        hint = choices(column or "", arrays, "float arrays of one shape")
        raise SpecError(f"{metadata.ref} {problem}. {hint}")
    return arrays[column]
