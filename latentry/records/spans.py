"""Many byte ranges of one buffer, handled at once. This is what makes the codec fast."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Buffer = NDArray[np.uint8]
Ints = NDArray[np.int64]


class MalformedError(Exception):
    """Bytes that are not what the schema says. Readers turn it into a `DamagedError`."""


class Spans(NamedTuple):
    starts: Ints
    sizes: Ints

    @property
    def ends(self) -> Ints:
        return self.starts + self.sizes

    def views(self, buffer: Buffer) -> list[memoryview]:
        return list(
            map(buffer.data.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist()))
        )

    def gather(self, buffer: Buffer) -> Buffer:
        """A copy of the ranges, end to end."""
        if len(self.sizes) and self.sizes.min() == self.sizes.max():
            return windows(buffer, self.starts, int(self.sizes[0])).reshape(-1)
        return np.frombuffer(bytearray().join(self.views(buffer)), np.uint8)


def windows(buffer: Buffer, starts: Ints, size: int) -> Buffer:
    """The `size` bytes at each start, as the rows of a new matrix."""
    count = len(buffer) - size + 1
    if len(starts) and (count <= 0 or starts.max() >= count):
        raise MalformedError("a field runs past the end of its record")
    return np.ndarray((max(count, 0), size), np.uint8, buffer.data, strides=(1, 1))[starts]


def boundaries(counts: Ints) -> Ints:
    """[2, 0, 3] -> [0, 2, 2, 5]"""
    edges = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=edges[1:])
    return edges


def sum_by(values: NDArray[Any], counts: Ints) -> Ints:
    """Sums runs of `counts` values. Unlike `reduceat`, it gives 0 for an empty run."""
    return np.diff(boundaries(values)[boundaries(counts)])


def cut(values: Any, counts: Ints) -> list[Any]:
    """Slices a sequence into runs of `counts` values."""
    edges = boundaries(counts).tolist()
    return list(map(values.__getitem__, map(slice, edges, edges[1:])))


def cut_bytes(data: Buffer, sizes: Ints) -> list[Any]:
    """Like `cut`, into bytes-like objects."""
    if len(sizes) and 0 < sizes[0] < 2048 and sizes.min() == sizes.max():
        return list(data.view(f"V{sizes[0]}").tolist())  # small copies cost less than views
    return cut(data.data, sizes)
