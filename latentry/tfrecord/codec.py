"""Encode batches of rows as serialised `tf.train.Example` records, and decode them again."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from latentry.errors import DataError
from latentry.schemas.features import Schema
from latentry.tfrecord import example, varints
from latentry.tfrecord.example import Field, Kind
from latentry.tfrecord.framing import MAX_RECORD
from latentry.tfrecord.leaves import Column, Leaf, numpy_dtype, schema_leaves
from latentry.tfrecord.shred import shred
from latentry.tfrecord.spans import (
    Buffer,
    Ints,
    MalformedError,
    Spans,
    Strings,
    cut,
    cut_bytes,
    sizes_of,
    sum_by,
)
from latentry.tfrecord.values import object_array


class Codec:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.leaves_by_column = schema_leaves(schema)
        self.leaves = self.leaves_for(schema.columns)
        self._keys = sorted(key for leaf in self.leaves for key in leaf.wire_keys)

    def leaves_for(self, columns: Iterable[str]) -> list[Leaf]:
        """Return the leaves that store these top-level columns."""
        return [leaf for name in columns for leaf in self.leaves_by_column[name]]

    def encode(self, batch: Any) -> Strings:
        return self.encode_columns(shred(self.schema, batch))

    def encode_columns(self, columns: Mapping[str, Column]) -> Strings:
        fields = [field for leaf in self.leaves for field in _leaf_fields(leaf, columns[leaf.key])]
        records = example.encode(sorted(fields, key=lambda field: field.key))
        check_record_size(int(sizes_of(records).max(initial=0)))
        return records

    def decode(self, buffer: Buffer, records: Spans, leaves: list[Leaf]) -> dict[str, Column]:
        """Decode `leaves` from the records in `buffer`, skipping all other keys."""
        wanted = {key for leaf in leaves for key in leaf.wire_keys}
        lists = example.find_lists(buffer, records, self._keys, wanted)
        return {leaf.key: _decode_column(leaf, buffer, lists) for leaf in leaves}


def check_record_size(size: int) -> None:
    if size > MAX_RECORD:
        raise DataError(
            f"A record would take {size:,} bytes, which exceeds the 1 GiB limit. Split it into "
            "smaller rows or, if it is a batch of rows, pass batched=True."
        )


def _leaf_fields(leaf: Leaf, column: Column) -> list[Field]:
    """Return a leaf's Example fields: the lengths of its inner lists, then its values."""
    fields = []
    counts = column.lengths[0] if leaf.depth else np.ones(len(column.values), np.int64)
    for key, lengths in zip(leaf.length_keys, column.lengths[1:], strict=True):
        fields.append(Field(key, Kind.INT64, _packed_integers(lengths, counts)))
        counts = sum_by(lengths, counts)
    payloads = _payloads(leaf, column.values, counts)
    return [*fields, Field(leaf.values_key, leaf.kind, payloads, leaf.repeated)]


def _payloads(leaf: Leaf, values: Any, counts: Ints) -> Strings:
    """Return one payload per record. `counts` is the number of elements in each record."""
    if leaf.is_string:
        strings: Strings = values.tolist()
    else:
        check_record_size(int(counts.max(initial=0)) * leaf.element_bytes)
        if leaf.kind is Kind.INT64:  # uint64 wraps around, as TFDS expects
            return _packed_integers(values.astype(np.int64).reshape(-1), counts * leaf.element_size)
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        elements = np.ones(len(values), np.int64) if leaf.repeated else counts
        strings = cut_bytes(data, elements * leaf.element_bytes)
        if leaf.encoding == "zlib":
            strings = [zlib.compress(string) for string in map(bytes, strings)]
    return list(map(example.repeat, cut(strings, counts))) if leaf.repeated else strings


def _packed_integers(numbers: Ints, counts: Ints) -> Strings:
    data, sizes = varints.encode(numbers)
    return cut_bytes(data, sum_by(sizes, counts))


def _decode_column(leaf: Leaf, buffer: Buffer, lists: Mapping[str, Spans]) -> Column:
    values, counts = _elements(leaf, buffer, lists[leaf.values_key])
    lengths: list[Ints] = []
    for key in reversed(leaf.length_keys):
        inner, outer_counts = _integers(buffer, lists[key])
        in_range = (inner >= 0).all() and (inner <= MAX_RECORD).all()
        if not in_range or (sum_by(inner, outer_counts) != counts).any():
            raise MalformedError(f"the lengths of {leaf.key!r} do not add up")
        lengths.insert(0, inner)
        counts = outer_counts
    if leaf.depth == 0 and (counts != 1).any():
        raise MalformedError(f"{leaf.key!r} does not have the shape {leaf.shape}")
    return Column(values, (counts, *lengths) if leaf.depth else ())


def _elements(leaf: Leaf, buffer: Buffer, lists: Spans) -> tuple[Any, Ints]:
    """Return all of a leaf's elements, and the number of elements in each record."""
    if leaf.kind is Kind.INT64:
        numbers, counts = _integers(buffer, lists)
        counts = _element_counts(leaf, counts, leaf.element_size)
        return numbers.astype(leaf.dtype, copy=False).reshape(-1, *leaf.shape), counts
    if leaf.repeated:
        spans, counts = example.strings(buffer, lists)
    else:
        spans, counts = example.field_content(buffer, lists), np.ones(len(lists.starts), np.int64)
    if leaf.is_string:
        return _strings(leaf, spans.views(buffer)), counts
    if leaf.encoding == "zlib":
        limit = leaf.element_bytes if leaf.repeated or not leaf.depth else MAX_RECORD
        inflated = [_inflate(view, min(limit, MAX_RECORD)) for view in spans.views(buffer)]
        data = np.frombuffer(bytearray().join(inflated), np.uint8)
        sizes = np.array(list(map(len, inflated)), np.int64)
    else:
        data, sizes = spans.gather(buffer), spans.sizes
    counts = sum_by(_element_counts(leaf, sizes, leaf.element_bytes), counts)
    return data.view(numpy_dtype(leaf.dtype)).reshape(-1, *leaf.shape), counts


def _integers(buffer: Buffer, lists: Spans) -> tuple[Ints, Ints]:
    """Return the integers of all the lists, and the number of integers in each list."""
    spans = example.field_content(buffer, lists)
    data = spans.gather(buffer)
    return varints.decode(data), sum_by(data < 0x80, spans.sizes)


def _element_counts(leaf: Leaf, sizes: Ints, unit: int) -> Ints:
    """Divide `sizes` by the size of one element, and raise if there is a remainder."""
    counts, remainder = np.divmod(sizes, unit)
    if remainder.any():
        raise MalformedError(f"{leaf.key!r} does not have the shape {leaf.shape}")
    return counts


def _strings(leaf: Leaf, views: Iterable[memoryview]) -> Any:
    strings = list(map(bytes, views))
    try:
        return object_array(list(map(bytes.decode, strings)) if leaf.dtype == "text" else strings)
    except UnicodeDecodeError:
        raise MalformedError(f"{leaf.key!r} is not UTF-8") from None


def _inflate(data: memoryview, limit: int) -> bytes:
    """Decompress zlib data, and raise if it expands to more than `limit` bytes."""
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, limit + 1)
    except zlib.error as error:
        raise MalformedError(str(error)) from None
    if not inflater.eof or len(inflated) > limit:
        raise MalformedError("compressed data is truncated or larger than its shape allows")
    return inflated
