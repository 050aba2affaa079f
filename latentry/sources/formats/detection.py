"""Detect a container's format from its content, scan it, and cache the scan."""

import json
import os
import re
from dataclasses import replace

from latentry.errors import SpecError
from latentry.images.corrections import CORRECTIONS
from latentry.images.sniff import failed_download
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import Ignored, Scan, path_id, with_column, with_id_prefix
from latentry.sources.formats.archive import DAMAGE
from latentry.sources.formats.arrays import Arrays, NumpyFile
from latentry.sources.formats.container import Container, NoImagesError
from latentry.sources.formats.hdf5 import Hdf5
from latentry.sources.formats.parquet import Parquet
from latentry.sources.formats.tar import Tar
from latentry.sources.formats.tfrecord import TfRecord
from latentry.sources.formats.zip import Zip
from latentry.sources.unsupported import unsupported
from latentry.store.caches import Cache
from latentry.store.fs import Location, Stat
from latentry.store.layout import Store
from latentry.support.arrow_ops import BLOCK_ROWS, constant, slices
from latentry.support.compression import decompressed
from latentry.support.digests import digest_values
from latentry.support.messages import first_line
from latentry.support.spill import concat_spilling
from latentry.tfrecord.foreign import file_compression

# Tried in this order, because an .npz is also a zip.
FORMATS: dict[str, type[Container]] = {
    reader.name: reader for reader in (TfRecord, Tar, NumpyFile, Zip, Hdf5, Parquet)
}
ARRAY_READERS = [name for name, reader in FORMATS.items() if issubclass(reader, Arrays)]
_SCAN_OPTIONS = {
    *("dataset", "follow_external", "label_column", "encoding", "pattern"),
    *("layout", "shape", "channel_order", "value_range"),
}
CONTAINER = "container"
_HEAD_BYTES = 4096


def identify(name: str, head: bytes) -> str:
    """Return CONTAINER, the noun of an unsupported format, or else an empty string."""
    if kind := unsupported(name, head):
        return kind.noun
    # Too many other formats are zips, so those need their suffix.
    by_content = not head.startswith(b"PK") and any(r.matches("", head) for r in FORMATS.values())
    return CONTAINER if by_content or is_container(name) else ""


def is_container(path: str) -> bool:
    """Return whether the file's name has the suffix of a container format."""
    name = path.rpartition("/")[2].lower()
    return any(re.search(reader.suffixes, name) for reader in FORMATS.values())


def scan_container(
    store: Store, root: Location, path: str, stat: Stat, spec: ImagesSpec, hashes: bool
) -> Scan:
    file = root / path
    try:
        with detect_format(file)(store, file, spec, hashes) as container:
            scan = _cached_scan(container, stat)
    except (*DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # a system error, not a damaged file
            raise
        reason = first_line(error)
        raise SpecError(f"{file} is damaged or truncated: {reason}. Copy it again.") from None
    count = len(scan.table)
    table = with_column(scan.table, "file", constant(os.fsencode(path), count))
    table = with_column(table, "reader", constant(container.name, count))
    if not container.ids_are_paths:
        table = with_id_prefix(table, path)
    return replace(scan, table=concat_spilling(slices(table, BLOCK_ROWS)) if count else table)


def _cached_scan(container: Container, stat: Stat) -> Scan:
    """Scan the container, or reuse the last scan if the file and the options are unchanged."""
    options = container.spec.model_dump(include=_SCAN_OPTIONS)
    key = path_id(container.file.url), options, container.revision, list(CORRECTIONS)
    entry = Cache.SCANS.file(container.store, *key)
    state = digest_values(stat.stamp, container.context())
    table = entry.get_table() if stat.stamp else None
    if table is not None and table.schema.metadata[b"state"].decode() == state:
        notes = json.loads(table.schema.metadata[b"scan"])
        ignored = [Ignored(**fields) for fields in notes["ignored"]]
        notes |= {"ignored": ignored, **{key: tuple(notes[key]) for key in ("labels", "patterns")}}
        return Scan(table.replace_schema_metadata(), **notes)
    scan = container.scan()
    if container.hashes:
        notes = {name: value for name, value in vars(scan).items() if name != "table"}
        entry.put_table(scan.table, state=state, scan=json.dumps(notes, default=vars))
    return scan


def detect_format(file: Location) -> type[Container]:
    with file.open() as stream:
        head = decompressed(stream, compression := file_compression(file)).read(_HEAD_BYTES)
    for reader in FORMATS.values():
        if (reader.reads_compressed or not compression) and reader.matches(file.name.lower(), head):
            return reader
    if kind := unsupported(file.name, head):
        raise NoImagesError(f"Latentry does not read the {kind.noun} {file}. {kind.advice}")
    if file.name.lower().endswith((".csv", ".tsv")):
        raise SpecError(f"{file} is a table. Give the images' folder, and the table as metadata.")
    description = (
        failed_download(head) or f"not an image or a supported container ({', '.join(FORMATS)})"
    )
    is_compressed_other = compression and not re.search(r"\.(tar|tgz|tfrec)", file.name.lower())
    raise (NoImagesError if is_compressed_other else SpecError)(f"{file} is {description}.")
