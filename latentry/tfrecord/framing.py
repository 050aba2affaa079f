"""TFRecord framing: length, checksum of the length, data, checksum of the data."""

import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from fastcrc import crc32
from numpy.typing import NDArray

from latentry.tfrecord.spans import (
    Buffer,
    Ints,
    Spans,
    Strings,
    by_size,
    side_by_side,
    sizes_of,
    windows,
)

HEADER = 12
FOOTER = 4
OVERHEAD = HEADER + FOOTER
MAX_RECORD = 1 << 30

Checksums = NDArray[np.uint32]


class Frames(NamedTuple):
    data: bytes | memoryview
    lengths: Ints  # including header and footer
    crcs: Checksums


def checksums(payloads: Iterable[Any]) -> Checksums:
    """Return the masked CRC-32C of each payload, as the TFRecord format defines it."""
    crcs = np.fromiter(map(crc32.iscsi, payloads), np.uint32)
    return ((crcs >> 15 | crcs << 17) + np.uint32(0xA282EAD8)).astype("<u4")


@lru_cache(maxsize=4096)
def header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + checksums([length]).tobytes()


def frame(records: Strings) -> Frames:
    """Add a header and a footer to each record, and concatenate the results."""
    sizes, crcs = sizes_of(records), checksums(records)
    crc_bytes = crcs.view(np.uint8).reshape(-1, FOOTER)
    frames = side_by_side([by_size(header, sizes), records, crc_bytes])
    data = frames.reshape(-1).data if isinstance(frames, np.ndarray) else b"".join(frames)
    return Frames(data, sizes + OVERHEAD, crcs)


def payloads(frames: Spans) -> Spans:
    """Locate the data of each frame, without its header and footer."""
    return Spans(frames.starts + HEADER, frames.sizes - OVERHEAD)


def damaged_frames(buffer: Buffer, frames: Spans, expected: Checksums) -> Ints:
    """Return the indices of the frames whose header, data or footer is wrong.

    `expected` is stored separately from the frames, so this also detects intact records that are
    in the wrong place.
    """
    records = payloads(frames)
    sizes, size_of_record = np.unique(records.sizes, return_inverse=True)
    headers = np.frombuffer(b"".join(map(header, sizes.tolist())), f"V{HEADER}")
    stored_headers = windows(buffer, frames.starts, HEADER).view(f"V{HEADER}")[:, 0]
    footers = windows(buffer, frames.ends - FOOTER, FOOTER).view("<u4")[:, 0]
    return np.flatnonzero(
        (checksums(records.views(buffer)) != expected)
        | (footers != expected)
        | (stored_headers != headers[size_of_record])
    )
