"""Anyone's TFRecord files: compressed or not, of Examples or SequenceExamples, with no schema."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from latentry.errors import DamagedError
from latentry.images.sniff import impostor
from latentry.store.fs import Location
from latentry.support.compression import DECOMPRESSION_ERRORS, compression_of, decompressed
from latentry.support.messages import first_line
from latentry.tfrecord import framing

_CHUNK_BYTES = 1 << 20

# tensorflow/core/example/*.proto. An Example is a SequenceExample without feature lists.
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


def starts_a_record(head: bytes) -> bool:
    size = int.from_bytes(head[:8], "little")
    return len(head) >= framing.HEADER and head[: framing.HEADER] == framing.header(size)


def file_compression(file: Location) -> str | None:
    """Name a file's compression. A record's length can look like a signature, hence the test."""
    head = file.head()
    return None if starts_a_record(head) else compression_of(head)


@contextmanager
def uncompressed(file: Location) -> Iterator[IO[bytes]]:
    compression, head = file_compression(file), file.head()
    if head and not compression and not starts_a_record(head):
        what = impostor(head) or "not a TFRecord file, or is damaged at record 0"
        raise DamagedError(f"{file} is {what}.")
    with file.open() as stream:
        yield decompressed(stream, compression)


def read_records(stream: IO[bytes], source: object) -> Iterator[tuple[int, bytes]]:
    """Each record's data, and where that starts."""
    position = number = 0
    try:
        while header := stream.read(framing.HEADER):
            if len(header) < framing.HEADER:
                raise EOFError("it is cut short")
            if not starts_a_record(header):
                raise ValueError("the length fails its checksum")
            if (size := struct.unpack_from("<Q", header)[0]) > framing.MAX_RECORD:
                raise ValueError(f"it claims {size:,} bytes, over the limit of 1 GiB")
            data = read_exactly(stream, size)
            if read_exactly(stream, framing.FOOTER) != framing.checksums([data]).tobytes():
                raise ValueError("the data fails its checksum")
            yield position + framing.HEADER, data
            position, number = position + size + framing.OVERHEAD, number + 1
    except (ValueError, *DECOMPRESSION_ERRORS, OSError) as error:
        if getattr(error, "errno", None):  # the machine's fault, not the file's
            raise
        raise DamagedError(
            f"{source} is damaged at record {number}: {first_line(error)}."
        ) from None


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    """In pieces, so that a false length allocates no more than the file really has."""
    pieces = []
    while size:
        if not (piece := stream.read(min(size, _CHUNK_BYTES))):
            raise EOFError("it is cut short")
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def parse_example(data: bytes) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Its features, and its feature lists. None for a record that is neither kind of Example."""
    try:
        parsed = _sequence_example().FromString(data)
    except message.DecodeError:
        return None
    features = {entry.key: entry.value for entry in parsed.context.entries}
    lists = {entry.key: entry.value.steps for entry in parsed.lists.entries}
    return (features, lists) if parsed.ListFields() or not data else None


def values_of(feature: Any) -> tuple[str | None, Any]:
    """`bytes`, `float` or `int64`, and the list."""
    for field, content in feature.ListFields():
        return field.name, content.value
    return None, ()


@cache
def _sequence_example() -> Any:
    """Declared here, so that reading needs no TensorFlow."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for number, (key, type_, repeated) in enumerate(fields, 1):
            kind = (
                {"type": field.TYPE_MESSAGE, "type_name": f".{type_}"}
                if type_ in _MESSAGES
                else {"type": getattr(field, f"TYPE_{type_.upper()}")}
            )
            label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            declared.field.add(name=key, number=number, label=label, **kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))
