"""Write and parse the `tf.train.Example` wire format, a whole batch at a time.

    Example  { 1: Features { 1: repeated Entry { 1: key, 2: Feature { kind: List { 1: ... }}}}}

Latentry writes every key of a schema in every record, in the same order. The reader can therefore
step through all the records of a batch together with numpy, instead of parsing them one by one.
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
    """The type of list that a Feature holds. The values are protobuf field numbers."""

    BYTES = 1
    FLOAT = 2
    INT64 = 3


class Field(NamedTuple):
    """One Example key, with a payload for each record of a batch.

    A payload is packed numbers or a single string. If `repeated`, it is the result of `repeat`.
    """

    key: str
    kind: Kind
    payloads: Strings
    repeated: bool = False


@lru_cache(maxsize=4096)
def _field_header(number: int, size: int) -> bytes:
    """Return the tag and length that start a length-delimited protobuf field."""
    return bytes([number << 3 | 2]) + varints.encode_one(size)


def _key_field(key: str) -> bytes:
    encoded = key.encode()
    return _field_header(1, len(encoded)) + encoded


def _entry_prefix(field: Field, size: int) -> bytes:
    """Return the bytes of a feature map entry that precede a payload of this size."""
    prefix = b"" if field.repeated else _field_header(1, size)
    prefix = _field_header(field.kind, len(prefix) + size) + prefix
    prefix = _key_field(field.key) + _field_header(2, len(prefix) + size) + prefix
    return _field_header(1, len(prefix) + size) + prefix


def repeat(strings: Sequence[Any]) -> bytes:
    """Serialise strings as the repeated field of a BytesList."""
    return b"".join([piece for item in strings for piece in (_field_header(1, len(item)), item)])


def encode(fields: Sequence[Field]) -> Strings:
    """Serialise one Example per record, with the fields in the order given."""
    pieces: list[Strings] = []
    for field in fields:
        prefixes = by_size(partial(_entry_prefix, field), sizes_of(field.payloads))
        pieces += [prefixes, field.payloads]
    totals = np.sum(list(map(sizes_of, pieces)), axis=0)
    return side_by_side([by_size(partial(_field_header, 1), totals), *pieces])


def find_lists(
    buffer: Buffer, records: Spans, keys: Sequence[str], wanted: Collection[str]
) -> dict[str, Spans]:
    """Locate the value list of each wanted key in each record.

    `keys` must list every key of the records, in the order they were written.
    """
    lists = {}
    positions = field_content(buffer, records).starts
    ends = records.ends
    for key in keys:
        entry = field_content(buffer, Spans(positions, ends - positions), last=False)
        if key in wanted:
            expected = np.frombuffer(_key_field(key), np.uint8)
            if (windows(buffer, entry.starts, len(expected)) != expected).any():
                raise MalformedError(f"the key {key!r} is missing")
            rest = Spans(entry.starts + len(expected), entry.sizes - len(expected))
            lists[key] = field_content(buffer, field_content(buffer, rest))
        positions = entry.ends
    if (positions != ends).any():
        raise MalformedError("a record has keys that are not in the schema")
    return lists


def strings(buffer: Buffer, lists: Spans) -> tuple[Spans, Ints]:
    """Locate every string of every list, and count the strings in each list."""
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
    raise MalformedError("a length is not a valid varint")


def field_content(buffer: Buffer, outer: Spans, last: bool = True) -> Spans:
    """Locate the content of the first field in each span of `outer`.

    In a value list, that is its packed numbers or its single string. If `last`, the field must
    extend to the end of its span.
    """
    sizes, starts = varints.read_sizes(buffer, outer.starts + 1)
    spare = outer.ends - starts - sizes
    if (spare != 0 if last else spare < 0).any():
        raise MalformedError("a length does not fit its record")
    return Spans(starts, sizes)
