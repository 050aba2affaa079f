"""Compute each channel's mean and standard deviation, one block at a time."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from latentry.dataset.tensors import stored_tensors
from latentry.schemas.release import ColumnStats, ReleaseMetadata
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.leaves import Column, Leaf

Axes = Mapping[str, int]  # the channel axes that are not last, by leaf key


def as_floats(values: NDArray[Any]) -> NDArray[Any]:
    """Convert to float32 if that is exact for the dtype, or else to float64."""
    if values.dtype.name == "bfloat16":  # twice as fast as its own cast, which also holds the GIL
        return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    narrow = values.dtype.itemsize <= 2 or values.dtype == np.float32
    return values.astype(np.float32 if narrow else np.float64, copy=False)


class Moments:
    """Running statistics for each channel.

    Blocks are merged by Chan's formula, because sums of squares lose precision if the mean is
    large.
    """

    def __init__(self, channels: int) -> None:
        self.count, self.mean, self.squares = np.zeros((3, channels))
        self.not_finite = 0
        self.minimum, self.maximum = np.inf, -np.inf

    def fields(self) -> dict[str, Any]:
        """Return the state as plain numbers and lists."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        moments = cls(0)
        for name, value in fields.items():
            setattr(moments, name, np.array(value) if isinstance(value, list) else value)
        return moments

    def add(self, floats: NDArray[Any]) -> None:
        if not floats.size:
            return
        values = floats.reshape(-1, len(self.mean))
        low, high = float(values.min()), float(values.max())
        with np.errstate(all="ignore"):
            if max(abs(low), abs(high)) < 1e15:  # false for NaN; beyond it, squares overflow
                self._add_fast(values, low, high)
            else:
                self._add_extreme(values.astype(np.float64))

    def include(self, other: "Moments") -> None:
        self.not_finite += other.not_finite
        with np.errstate(all="ignore"):
            self._merge(other.count, other.mean, other.squares, other.minimum, other.maximum)

    def result(self, split: str, axis: int) -> ColumnStats:
        def rounded(values: NDArray[Any]) -> list[float]:
            return [float(f"{value:.12g}") for value in np.nan_to_num(values).clip(-1e308, 1e308)]

        has_values = bool(self.count.any())
        return ColumnStats(
            split=split,
            axis=axis,
            count=int(self.count.sum()),
            not_finite=self.not_finite,
            minimum=self.minimum if has_values else None,
            maximum=self.maximum if has_values else None,
            mean=rounded(self.mean),
            std=rounded(np.sqrt(self.squares / np.maximum(self.count, 1))),
        )

    def _add_fast(self, values: NDArray[Any], low: float, high: float) -> None:
        # Centred on a rough mean, float32 sums stay accurate and are twice as fast.
        centre = values[:: max(len(values) // 16, 1)].mean(0, dtype=np.float64).astype(values.dtype)
        # Rows are put side by side, because numpy's loops are slow along a short axis.
        abreast = math.gcd(len(values), 64) if len(centre) <= 256 else 1
        centred = values.reshape(-1, abreast * len(centre)) - np.tile(centre, abreast)
        sums = np.stack([np.einsum("ij->j", centred), np.einsum("ij,ij->j", centred, centred)])
        total, squares = sums.reshape(2, abreast, -1).sum(1, dtype=np.float64)
        offset = total / len(values)
        squares = np.maximum(squares - len(values) * offset**2, 0)
        self._merge(len(values), centre + offset, squares, low, high)

    def _add_extreme(self, values: NDArray[Any]) -> None:
        """Add values that may be huge, infinite or NaN. Non-finite values are only counted."""
        finite = np.isfinite(values)
        self.not_finite += int((~finite).sum())
        count = finite.sum(0)
        mean = (values / np.maximum(count, 1)).sum(0, where=finite)
        low = float(values.min(where=finite, initial=np.inf))
        high = float(values.max(where=finite, initial=-np.inf))
        self._merge(count, mean, np.square(values - mean).sum(0, where=finite), low, high)

    def _merge(self, count: Any, mean: Any, squares: Any, low: float, high: float) -> None:
        share = count / np.maximum(self.count + count, 1)
        distance = mean - self.mean
        self.squares += squares + distance**2 * self.count * share
        self.mean += distance * share
        self.count += count
        self.minimum, self.maximum = min(self.minimum, low), max(self.maximum, high)


class ColumnMoments:
    """The running statistics of all of a release's numeric columns, by leaf key."""

    def __init__(self, metadata: ReleaseMetadata, axes: Axes) -> None:
        self._tensors = {t.leaves[0].key: t for t in stored_tensors(metadata, axes).values()}
        leaves = (leaf for leaf in Codec(metadata.record_schema).leaves if leaf.channels)
        self.moments = {leaf.key: Moments(self._channels(leaf)) for leaf in leaves}

    def measure(self, columns: Mapping[str, Column], is_measured: bool) -> dict[str, Moments]:
        """Measure one block, on any thread. Unless `is_measured`, only count what is not finite."""
        block = {key: Moments(len(total.mean)) for key, total in self.moments.items()}
        for key, moments in block.items():
            tensor = self._tensors.get(key)
            values = tensor.by_channel(tensor.rows(columns)) if tensor else columns[key].values
            if is_measured:
                moments.add(as_floats(values))
            else:
                moments.not_finite = int(np.count_nonzero(~np.isfinite(as_floats(values))))
        return block

    def include(self, block: Mapping[str, Moments]) -> None:
        for key, moments in block.items():
            self.moments[key].include(moments)

    def results(self, split: str) -> dict[str, ColumnStats]:
        axes = {key: tensor.axis for key, tensor in self._tensors.items()}
        return {key: total.result(split, axes.get(key, -1)) for key, total in self.moments.items()}

    def _channels(self, leaf: Leaf) -> int:
        tensor = self._tensors.get(leaf.key)
        return tensor.channels if tensor and (tensor.varies or tensor.axis < -1) else leaf.channels
