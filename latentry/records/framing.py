"""TFRecord framing: length, checksum of the length, data, checksum of the data."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from fastcrc import crc32
from numpy.typing import NDArray

from latentry.records.spans import Buffer, Ints, Spans, windows

HEADER = 12
FOOTER = 4
OVERHEAD = HEADER + FOOTER
MAX_RECORD = 1 << 30

Checksums = NDArray[np.uint32]


class Frames(NamedTuple):
    data: bytes
    lengths: Ints  # with header and footer
    crcs: Checksums


def checksums(payloads: Sequence[Any]) -> Checksums:
    """CRC-32C, rotated and offset as TFRecord asks."""
    crcs = np.fromiter(map(crc32.iscsi, payloads), np.uint32, len(payloads))
    return ((crcs >> 15 | crcs << 17) + np.uint32(0xA282EAD8)).astype("<u4")


@lru_cache(maxsize=4096)
def header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + checksums([length]).tobytes()


def frame(records: list[bytes]) -> Frames:
    sizes = list(map(len, records))
    crcs = checksums(records)
    pieces = zip(map(header, sizes), records, crcs.view("V4").tolist(), strict=True)
    return Frames(b"".join(chain.from_iterable(pieces)), np.array(sizes, np.int64) + OVERHEAD, crcs)


def payloads(frames: Spans) -> Spans:
    return Spans(frames.starts + HEADER, frames.sizes - OVERHEAD)


def footers(buffer: Buffer, frames: Spans) -> Checksums:
    return windows(buffer, frames.ends - FOOTER, FOOTER).view("<u4")[:, 0]


def damaged_frames(buffer: Buffer, frames: Spans, expected: Checksums) -> Ints:
    """Comparing with checksums kept elsewhere also catches sound records in the wrong place."""
    records = payloads(frames)
    sizes, size_of_record = np.unique(records.sizes, return_inverse=True)
    headers = np.frombuffer(b"".join(map(header, sizes.tolist())), f"V{HEADER}")
    found_headers = windows(buffer, frames.starts, HEADER).view(f"V{HEADER}")[:, 0]
    return np.flatnonzero(
        (checksums(records.views(buffer)) != expected)
        | (footers(buffer, frames) != expected)
        | (found_headers != headers[size_of_record])
    )
