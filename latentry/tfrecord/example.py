"""`tf.train.Example` on the wire, a whole batch at a time.

    Example  { 1: Features { 1: repeated Entry { 1: key, 2: Feature { kind: List { 1: ... }}}}}

Latentry writes every key of a schema in every record, in one order. So the reader walks all the
records of a batch in step, with numpy, in place of parsing them one by one.
"""

from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from latentry.tfrecord import varints
from latentry.tfrecord.spans import (
    Buffer,
    Ints,
    MalformedError,
    Spans,
    Strings,
    by_size,
    side_by_side,
    sizes_of,
    windows,
)


class Kind(IntEnum):
    """Which of a Feature's three lists holds the values."""

    BYTES = 1
    FLOAT = 2
    INT64 = 3


class Field(NamedTuple):
    """One key of a batch, with a payload for each record.

    A payload is packed numbers or one string, or, if `repeated`, what `repeat` returned.
    """

    key: str
    kind: Kind
    payloads: Strings
    repeated: bool = False


@lru_cache(maxsize=4096)
def _opening(number: int, size: int) -> bytes:
    return bytes([number << 3 | 2]) + varints.encode_one(size)


def _key_field(key: str) -> bytes:
    encoded = key.encode()
    return _opening(1, len(encoded)) + encoded


def _entry_opening(field: Field, size: int) -> bytes:
    """All that stands before a payload of this size."""
    opening = b"" if field.repeated else _opening(1, size)
    opening = _opening(field.kind, len(opening) + size) + opening
    opening = _key_field(field.key) + _opening(2, len(opening) + size) + opening
    return _opening(1, len(opening) + size) + opening


def repeat(strings: Sequence[Any]) -> bytes:
    return b"".join([piece for each in strings for piece in (_opening(1, len(each)), each)])


def encode(fields: Sequence[Field]) -> Strings:
    pieces: list[Strings] = []
    for field in fields:
        pieces += [
            by_size(partial(_entry_opening, field), sizes_of(field.payloads)),
            field.payloads,
        ]
    totals = np.sum(list(map(sizes_of, pieces)), axis=0)
    return side_by_side([by_size(partial(_opening, 1), totals), *pieces])


def find_lists(
    buffer: Buffer, records: Spans, keys: Sequence[str], wanted: Collection[str]
) -> dict[str, Spans]:
    """Where the list of each wanted key lies in each record. `keys` are all, in their order."""
    lists = {}
    positions = _inside(buffer, records).starts
    ends = records.ends
    for key in keys:
        entry = _inside(buffer, Spans(positions, ends - positions), last=False)
        if key in wanted:
            expected = np.frombuffer(_key_field(key), np.uint8)
            if (windows(buffer, entry.starts, len(expected)) != expected).any():
                raise MalformedError(f"the key {key!r} is missing")
            rest = Spans(entry.starts + len(expected), entry.sizes - len(expected))
            lists[key] = _inside(buffer, _inside(buffer, rest))
        positions = entry.ends
    if (positions != ends).any():
        raise MalformedError("a record has keys that the schema does not")
    return lists


def payloads(buffer: Buffer, lists: Spans) -> Spans:
    """The packed numbers, or the one string, of each list."""
    return _inside(buffer, lists)


def strings(buffer: Buffer, lists: Spans) -> tuple[Spans, Ints]:
    """Every string of every list, and how many each list has."""
    starts, sizes, counts = [], [], []
    for base, view in zip(lists.starts.tolist(), lists.views(buffer), strict=True):
        position = count = 0
        while position < len(view):
            size, position = _read_size(view, position + 1)
            starts.append(base + position)
            sizes.append(size)
            position += size
            count += 1
        if position != len(view):
            raise MalformedError("a string runs past the end of its list")
        counts.append(count)
    return Spans(np.array(starts, np.int64), np.array(sizes, np.int64)), np.array(counts, np.int64)


def _read_size(view: memoryview, position: int) -> tuple[int, int]:
    size = 0
    for shift, byte in enumerate(view[position : position + 5]):
        size |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return size, position + shift + 1
    raise MalformedError("a length does not end")


def _inside(buffer: Buffer, outer: Spans, last: bool = True) -> Spans:
    """The content of the field that `outer` starts with, and, if `last`, also ends with."""
    sizes, starts = varints.read_sizes(buffer, outer.starts + 1)
    spare = outer.ends - starts - sizes
    if (spare != 0 if last else spare < 0).any():
        raise MalformedError("a length does not fit its record")
    return Spans(starts, sizes)
