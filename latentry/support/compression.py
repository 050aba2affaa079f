"""Recognise and decompress gzip, bzip2, xz and zlib streams."""

import bz2
import lzma
import zlib
from collections.abc import Callable
from typing import IO, Any

import filetype
import pyarrow as pa
from zlib_ng import gzip_ng, zlib_ng

_GzipError: Any = zlib_ng.error  # its stub declares an instance, not a class
# Decompressors also raise OSError, with no errno.
DECOMPRESSION_ERRORS = (zlib.error, _GzipError, lzma.LZMAError, EOFError)

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gzip": gzip_ng.open,  # over ten times as fast as `gzip` on a tar of mostly zeros
    "bz2": bz2.open,
    "xz": lzma.open,
    "zlib": lambda stream: pa.CompressedInputStream(stream, "gzip"),  # Arrow's codec reads both
}


def compression_of(head: bytes) -> str | None:
    """Detect a file's compression from its first bytes. Return None if it is uncompressed."""
    if file_type := filetype.archive_match(head):
        return {"gz": "gzip", "bz2": "bz2", "xz": "xz"}.get(file_type.extension)
    # zlib has no signature, only a checksum over its first two bytes (RFC 1950).
    return "zlib" if head[:1] == b"x" and int.from_bytes(head[:2]) % 31 == 0 else None


def decompressed(stream: IO[bytes], compression: str | None) -> Any:
    return _DECOMPRESSORS[compression](stream) if compression else stream
