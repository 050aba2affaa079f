"""Read any TFRecord file of Examples or SequenceExamples, compressed or not, without a schema."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from latentry.errors import DamagedError
from latentry.images.sniff import failed_download
from latentry.store.fs import Location
from latentry.support.compression import DECOMPRESSION_ERRORS, compression_of, decompressed
from latentry.support.messages import first_line
from latentry.tfrecord import framing

_CHUNK_BYTES = 1 << 20

# From tensorflow/core/example/*.proto. An Example is a SequenceExample without feature lists.
_MESSAGES = {
    "BytesList": [("value", "bytes", True)],
    "FloatList": [("value", "float", True)],
    "Int64List": [("value", "int64", True)],
    "Feature": [
        ("bytes", "BytesList", False),
        ("float", "FloatList", False),
        ("int64", "Int64List", False),
    ],
    "FeatureEntry": [("key", "string", False), ("value", "Feature", False)],
    "Features": [("entries", "FeatureEntry", True)],
    "FeatureList": [("steps", "Feature", True)],
    "ListEntry": [("key", "string", False), ("value", "FeatureList", False)],
    "FeatureLists": [("entries", "ListEntry", True)],
    "SequenceExample": [("context", "Features", False), ("lists", "FeatureLists", False)],
}


def has_record_header(head: bytes) -> bool:
    """Return whether `head` starts with a record length and its correct checksum."""
    size = int.from_bytes(head[:8], "little")
    return len(head) >= framing.HEADER and head[: framing.HEADER] == framing.header(size)


def file_compression(file: Location) -> str | None:
    """Return the name of a file's compression format, or None if it is not compressed.

    A record header is ruled out first, because its length can look like a compression signature.
    """
    head = file.head()
    return None if has_record_header(head) else compression_of(head)


@contextmanager
def uncompressed(file: Location) -> Iterator[IO[bytes]]:
    """Open a TFRecord file as a stream of decompressed bytes."""
    compression, head = file_compression(file), file.head()
    if head and not compression and not has_record_header(head):
        problem = failed_download(head) or "not a TFRecord file, or is damaged at record 0"
        raise DamagedError(f"{file} is {problem}.")
    with file.open() as stream:
        yield decompressed(stream, compression)


def read_records(stream: IO[bytes], source: object) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the data of each record, verifying the checksums.

    `source` names the stream in error messages.
    """
    position = number = 0
    try:
        while header := stream.read(framing.HEADER):
            if len(header) < framing.HEADER:
                raise EOFError("it is truncated")
            if not has_record_header(header):
                raise ValueError("the length fails its checksum")
            if (size := struct.unpack_from("<Q", header)[0]) > framing.MAX_RECORD:
                raise ValueError(f"its length of {size:,} bytes exceeds the 1 GiB limit")
            data = _read_exactly(stream, size)
            if _read_exactly(stream, framing.FOOTER) != framing.checksums([data]).tobytes():
                raise ValueError("the data fails its checksum")
            yield position + framing.HEADER, data
            position, number = position + size + framing.OVERHEAD, number + 1
    except (ValueError, *DECOMPRESSION_ERRORS, OSError) as error:
        if getattr(error, "errno", None):  # a system error, not a damaged file
            raise
        reason = first_line(error)
        raise DamagedError(f"{source} is damaged at record {number}: {reason}.") from None


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    """Read exactly `size` bytes, or raise `EOFError`.

    It reads in chunks, so that a corrupt length allocates no more memory than the file holds.
    """
    pieces = []
    while size:
        if not (piece := stream.read(min(size, _CHUNK_BYTES))):
            raise EOFError("it is truncated")
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def parse_example(data: bytes) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Return a record's features and feature lists.

    The result is None if the record is neither an Example nor a SequenceExample.
    """
    try:
        parsed = _sequence_example().FromString(data)
    except message.DecodeError:
        return None
    features = {entry.key: entry.value for entry in parsed.context.entries}
    lists = {entry.key: entry.value.steps for entry in parsed.lists.entries}
    return (features, lists) if parsed.ListFields() or not data else None


def values_of(feature: Any) -> tuple[str | None, Any]:
    """Return a feature's type (`bytes`, `float`, `int64`, or None if unset) and its values."""
    for field, content in feature.ListFields():
        return field.name, content.value
    return None, ()


@cache
def _sequence_example() -> Any:
    """Build the SequenceExample message class, so that reading does not need TensorFlow."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for number, (key, type_, repeated) in enumerate(fields, 1):
            if type_ in _MESSAGES:
                kind = {"type": field.TYPE_MESSAGE, "type_name": f".{type_}"}
            else:
                kind = {"type": getattr(field, f"TYPE_{type_.upper()}")}
            label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            declared.field.add(name=key, number=number, label=label, **kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))
