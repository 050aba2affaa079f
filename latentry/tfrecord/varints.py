"""Protocol Buffers varints: integers stored as seven bits per byte, low bits first."""

import numpy as np

from latentry.tfrecord.spans import Buffer, Ints, MalformedError

_MAX_VARINT_BYTES = 10
_MAX_LENGTH_BYTES = 5


def encode_one(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def encode(numbers: Ints) -> tuple[Buffer, Ints]:
    """Return the concatenated varints of the numbers, and the size of each in bytes."""
    unsigned = numbers.view(np.uint64)
    width = len(encode_one(int(unsigned.max(initial=0))))
    remaining = unsigned[:, None] >> (7 * np.arange(width, dtype=np.uint64))
    used = remaining != 0
    used[:, 0] = True
    groups = (remaining & 0x7F).astype(np.uint8) | (remaining > 0x7F).astype(np.uint8) << 7
    return groups[used], used.sum(axis=1)


def decode(data: Buffer) -> Ints:
    last_bytes = np.flatnonzero(data < 0x80)
    if len(last_bytes) == len(data):
        return data.astype(np.int64)
    sizes = np.diff(last_bytes, prepend=-1)
    if data[-1] >= 0x80 or sizes.max() > _MAX_VARINT_BYTES:
        raise MalformedError("an integer is not a valid varint")
    starts = last_bytes + 1 - sizes
    shifts = 7 * (np.arange(len(data)) - np.repeat(starts, sizes))
    return np.add.reduceat((data & 0x7F).astype(np.int64) << shifts, starts)


def read_sizes(buffer: Buffer, positions: Ints) -> tuple[Ints, Ints]:
    """Return the varint at each position, and the position that follows it."""
    byte = buffer.take(positions, mode="clip").astype(np.int64)
    sizes, positions = byte & 0x7F, positions + 1
    for shift in range(7, 7 * _MAX_LENGTH_BYTES + 1, 7):
        if not (more := byte >> 7).any():
            return sizes, positions
        byte = buffer.take(positions, mode="clip") * more
        sizes |= (byte & 0x7F) << shift
        positions += more
    raise MalformedError("a length is not a valid varint")
