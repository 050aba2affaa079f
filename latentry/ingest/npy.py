"""Read arrays from .npy and .npz files a slice at a time, without unpickling anything."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic
from numpy.typing import NDArray

from latentry.errors import DataError
from latentry.store.fs import Location
from latentry.support.limits import MAX_MEMBER_BYTES
from latentry.support.messages import first_line

_PARSE_ERRORS = (
    zipfile.BadZipFile, zlib.error, EOFError, ValueError, SyntaxError, TokenError,
    NotImplementedError, RuntimeError, OSError, TypeError,
)  # fmt: skip
_CHUNK_BYTES = 1 << 26


class ArrayFile:
    """An array in a file, which can be sliced along its first axis only.

    In a compressed file, reading slices in ascending order is fastest.
    """

    def __init__(
        self, file: IO[bytes], stream: IO[bytes], name: str, is_compressed: bool = False
    ) -> None:
        """`stream` is `file` itself, or a member of it that has just been opened."""
        self._file, self._stream, self._name = file, stream, name
        with _report_damage(name):
            is_v1 = read_magic(stream) == (1, 0)
            read_header = read_array_header_1_0 if is_v1 else read_array_header_2_0
            self.shape, self._fortran_order, self.dtype = read_header(stream)
        if self.dtype.hasobject:
            raise DataError(f"Cannot load the pickled objects in {name}. Save plain arrays.")
        if min(self.shape, default=0) < 0:
            raise DataError(f"{name} is damaged: its shape is {self.shape}.")
        # Refuse a huge array in a small file, if it could only be read whole.
        size = math.prod(self.shape) * self.dtype.itemsize
        if is_compressed and self._fortran_order and size > MAX_MEMBER_BYTES:
            raise DataError(
                f"{name} is compressed and in Fortran order, and its {size:,} bytes are "
                f"over the limit of {MAX_MEMBER_BYTES >> 20} MiB. Save np.ascontiguousarray(array)."
            )
        self._start, self._file_position = stream.tell(), file.tell()
        self._whole: NDArray[Any] | None = None

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(self.shape[0])
        if not self._fortran_order:
            return self._read(start, (stop - start, *self.shape[1:]))
        if self._whole is None:  # in Fortran order, each row is spread over the whole file
            self._whole = self._read(0, self.shape[::-1]).T
        return self._whole[rows]

    def _read(self, row: int, shape: tuple[int, ...]) -> NDArray[Any]:
        row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        data, size = bytearray(), row_bytes * shape[0]
        with _report_damage(self._name):
            # In Python 3.12 to 3.13.1, zipfile skips from wherever another member left the file.
            self._file.seek(self._file_position)
            self._stream.seek(self._start + row * row_bytes)
            while len(data) < size:  # in chunks, so that a corrupt shape cannot exhaust memory
                if not (piece := self._stream.read(min(size - len(data), _CHUNK_BYTES))):
                    raise EOFError("it is truncated")
                data += piece
            self._file_position = self._file.tell()
            return np.frombuffer(data, self.dtype).reshape(shape)


@contextmanager
def array_files(file: Location) -> Iterator[dict[str, ArrayFile]]:
    """Open a file's arrays, by name. The single array of an .npy file has the name `""`."""
    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        is_zip = stream.read(2) == b"PK"
        stream.seek(0)
        if not is_zip:
            yield {"": ArrayFile(stream, stream, str(file))}
            return
        with _report_damage(str(file)):
            archive = stack.enter_context(zipfile.ZipFile(stream))
        arrays = {}
        for info in archive.infolist():
            with _report_damage(str(file)):
                member = stack.enter_context(archive.open(info))
            name = info.filename.removesuffix(".npy")
            arrays[name] = ArrayFile(stream, member, f"{file} {name}", bool(info.compress_type))
        yield arrays


@contextmanager
def _report_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _PARSE_ERRORS as error:
        raise DataError(f"{name} is damaged or not a numpy file: {first_line(error)}") from None
