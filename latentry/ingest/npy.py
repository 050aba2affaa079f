"""Arrays in .npy and .npz files, read a slice at a time. Nothing is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from latentry.errors import DataError
from latentry.store.fs import Location
from latentry.support.messages import first_line

_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, ValueError, SyntaxError, TokenError,
    NotImplementedError, RuntimeError, OSError, TypeError,
)  # fmt: skip
_CHUNK_BYTES = 1 << 26


class ArrayFile:
    """Slices on the first axis only. Within a compressed file, reading forwards is the fast way."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name = stream, name
        with _named_damage(name):
            old = npy_format.read_magic(stream) == (1, 0)
            read_header = (
                npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
            )
            self.shape, self._transposed, self.dtype = read_header(stream)
        if self.dtype.hasobject:
            raise DataError(
                f"{name} holds pickled objects, which are never loaded. Save plain arrays."
            )
        if min(self.shape, default=0) < 0:
            raise DataError(f"{name} is damaged: its shape is {self.shape}.")
        self._start = stream.tell()
        self._whole: NDArray[Any] | None = None

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(self.shape[0])
        if not self._transposed:
            return self._read(start, (stop - start, *self.shape[1:]))
        if self._whole is None:  # in Fortran order a row lies scattered over the whole file
            self._whole = self._read(0, self.shape[::-1]).T
        return self._whole[rows]

    def _read(self, row: int, shape: tuple[int, ...]) -> NDArray[Any]:
        row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        data, size = bytearray(), row_bytes * shape[0]
        with _named_damage(self._name):
            self._stream.seek(self._start + row * row_bytes)
            while len(data) < size:  # in pieces, so that a false shape allocates nothing
                if not (piece := self._stream.read(min(size - len(data), _CHUNK_BYTES))):
                    raise EOFError("it is cut short")
                data += piece
            return np.frombuffer(data, self.dtype).reshape(shape)


@contextmanager
def array_files(file: Location) -> Iterator[dict[str, ArrayFile]]:
    """By name. The one array of an .npy file has an empty name."""
    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        is_zip = stream.read(2) == b"PK"
        stream.seek(0)
        streams = {"": stream}
        if is_zip:
            with _named_damage(str(file)):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                names = archive.namelist()
                streams = {
                    n.removesuffix(".npy"): stack.enter_context(archive.open(n)) for n in names
                }
        yield {name: ArrayFile(each, f"{file} {name}".strip()) for name, each in streams.items()}


@contextmanager
def _named_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DataError(f"{name} is damaged, or no numpy file: {first_line(error)}") from None
