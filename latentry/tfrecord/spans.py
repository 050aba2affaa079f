"""Vectorised operations on many byte ranges of one buffer, which make the codec fast."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Buffer = NDArray[np.uint8]
Ints = NDArray[np.int64]
Strings = list[Any] | Buffer  # byte strings, or a matrix with one equal-sized string per row


class MalformedError(Exception):
    """The bytes do not match the schema. Readers convert this to a `DamagedError`."""


class Spans(NamedTuple):
    starts: Ints
    sizes: Ints

    @property
    def ends(self) -> Ints:
        return self.starts + self.sizes

    def views(self, buffer: Buffer) -> Iterator[memoryview]:
        """Iterate lazily over views of the ranges: many live views slow the garbage collector."""
        return map(buffer.data.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist()))

    def gather(self, buffer: Buffer) -> Buffer:
        """Return a copy of the ranges, concatenated."""
        if len(self.sizes) and self.sizes.min() == self.sizes.max():
            return windows(buffer, self.starts, int(self.sizes[0])).reshape(-1)
        return np.frombuffer(bytearray().join(self.views(buffer)), np.uint8)


def windows(buffer: Buffer, starts: Ints, size: int) -> Buffer:
    """Return the `size` bytes at each start, as the rows of a new matrix."""
    count = len(buffer) - size + 1
    if len(starts) and (count <= 0 or starts.max() >= count):
        raise MalformedError("a field runs past the end of its record")
    return np.ndarray((max(count, 0), size), np.uint8, buffer.data, strides=(1, 1))[starts]


def boundaries(counts: Ints) -> Ints:
    """Return the offsets of runs with these lengths: [2, 0, 3] -> [0, 2, 2, 5]."""
    edges = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=edges[1:])
    return edges


def sum_by(values: NDArray[Any], counts: Ints) -> Ints:
    """Sum consecutive runs of `counts` values. Unlike with `reduceat`, an empty run gives 0."""
    return np.diff(boundaries(values)[boundaries(counts)])


def cut(values: Any, counts: Ints) -> list[Any]:
    """Slice a sequence into consecutive runs of `counts` values."""
    edges = boundaries(counts).tolist()
    return list(map(values.__getitem__, map(slice, edges, edges[1:])))


def cut_bytes(data: Buffer, sizes: Ints) -> Strings:
    """Slice a buffer into strings of these sizes, as a matrix if the sizes are all equal."""
    if len(sizes) and sizes.min() == sizes.max():
        return data.reshape(len(sizes), int(sizes[0]))
    return cut(data.data, sizes)


def sizes_of(strings: Strings) -> Ints:
    if isinstance(strings, np.ndarray):
        return np.full(len(strings), strings.shape[1])
    return np.fromiter(map(len, strings), np.int64, len(strings))


def by_size(build: Callable[[int], bytes], sizes: Ints) -> Strings:
    """Return `build(size)` for each size, calling `build` once per distinct size."""
    if len(sizes) and sizes.min() == sizes.max():
        string = np.frombuffer(build(int(sizes[0])), np.uint8)
        return np.broadcast_to(string, (len(sizes), len(string)))
    built = {size: build(size) for size in np.unique(sizes).tolist()}
    return list(map(built.__getitem__, sizes.tolist()))


def side_by_side(pieces: Sequence[Strings]) -> Strings:
    """Concatenate row by row: string `i` of the result joins string `i` of every piece."""
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        joined = np.empty((len(pieces[0]), sum(len(piece[0]) for piece in pieces)), np.uint8)
        return np.concatenate(pieces, axis=1, out=joined)
    return list(map(b"".join, zip(*pieces, strict=True)))
