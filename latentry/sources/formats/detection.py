"""Tells a container's format from its content, and scans each state of it once."""

import json
import os
from importlib import import_module

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.images.sniff import impostor
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import Scan, path_id, with_column
from latentry.sources.formats.archive import DAMAGE, DECOMPRESSORS
from latentry.sources.formats.container import Container
from latentry.sources.formats.image_files import suffix
from latentry.store.fs.location import Location, Stat
from latentry.store.layout import Store
from latentry.store.parquet import table_bytes
from latentry.store.stamps import recall
from latentry.support.digests import digest_values
from latentry.support.messages import first_line
from latentry.tfrecord.foreign import starts_a_record
from latentry.tfrecord.shard_sets import is_record_file

_SUFFIXES = {
    ".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".h5", ".hdf5", ".hdf", ".he5", ".mat",
    ".npy", ".npz", ".parquet",
}  # fmt: skip
_READERS = {  # imported when needed: h5py takes a while
    "zip": ("archive", "Zip"),
    "tar": ("archive", "Tar"),
    "hdf5": ("hdf5", "Hdf5"),
    "numpy": ("arrays", "NumpyFile"),
    "parquet": ("parquet", "Parquet"),
    "tfrecord": ("tfrecord", "TfRecord"),
}
_READING_OPTIONS = {
    "dataset",
    "layout",
    "shape",
    "channel_order",
    "value_range",
    "follow_external",
    "label_column",
}
_HEAD_BYTES = 4096


def is_container(path: str) -> bool:
    return suffix(path) in _SUFFIXES or is_record_file(path.rpartition("/")[2])


def open_container(store: Store, reader: str, file: Location, spec: ImagesSpec) -> Container:
    module, name = _READERS[reader]
    container: Container = getattr(import_module(f"latentry.sources.formats.{module}"), name)(
        store, file, spec
    )
    return container


def scan_container(store: Store, root: Location, path: str, stat: Stat, spec: ImagesSpec) -> Scan:
    file = root / path
    try:
        with open_container(store, reader := _reader_for(file), file, spec) as container:
            scan = _remembered(container, stat)
    except (*DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # the machine's fault, not the file's
            raise
        raise SpecError(
            f"{file} is damaged or cut short: {first_line(error)}. Fetch it again."
        ) from None
    count = len(scan.table)
    table = with_column(scan.table, "file", pa.repeat(os.fsencode(path), count))
    table = with_column(table, "reader", pa.repeat(reader, count))
    if not container.ids_are_paths:
        table = with_column(
            table, "id", pc.binary_join_element_wise(path_id(path), table["id"], "/")
        )
    return Scan(table, scan.labels, scan.warnings)


def _remembered(container: Container, stat: Stat) -> Scan:
    options = container.spec.model_dump(include=_READING_OPTIONS)
    memory = (
        container.store.scans / f"{digest_values(path_id(container.file.url), options)}.parquet"
    )
    state = digest_values(stat.stamp, container.context())
    if stat.stamp and (table := recall(memory)) is not None:
        notes = json.loads(table.schema.metadata[b"scan"])
        if notes["state"] == state:
            return Scan(table.replace_schema_metadata(), tuple(notes["labels"]), notes["warnings"])
    scan = container.scan()
    notes = {"state": state, "labels": scan.labels, "warnings": scan.warnings}
    memory.write(table_bytes(scan.table.replace_schema_metadata({"scan": json.dumps(notes)})))
    return scan


def _reader_for(file: Location) -> str:
    with file.open() as stream:
        head = stream.read(_HEAD_BYTES)
        packed = [each for magic, each in DECOMPRESSORS.items() if head.startswith(magic)]
        if packed and not starts_a_record(head):
            stream.seek(0)
            head = packed[0](stream).read(_HEAD_BYTES)
    if starts_a_record(head) or (is_record_file(file.name) and head[:1] in (b"", b"x")):
        return "tfrecord"
    if head[257:262] == b"ustar":
        return "tar"
    if not packed:
        if head.startswith(b"PK"):
            return "numpy" if suffix(file.name) == ".npz" else "zip"
        if any(head[at:].startswith(b"\x89HDF\r\n\x1a\n") for at in (0, 512, 1024, 2048)):
            return "hdf5"
        if head.startswith((b"\x93NUMPY", b"PAR1")):
            return "parquet" if head.startswith(b"PAR1") else "numpy"
    if head.startswith(b"MATLAB"):
        raise SpecError(f"{file} is an old MATLAB file, not HDF5. Save it with -v7.3.")
    what = impostor(head) or "no image, zip, tar, HDF5, numpy, Parquet or TFRecord file"
    raise SpecError(f"{file} is {what}.")
