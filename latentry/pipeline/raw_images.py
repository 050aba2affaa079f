"""The `raw_images` asset: an index with one row for each image of a source."""

from collections import Counter
from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from latentry.compute.local import IN_PROCESS, Compute
from latentry.errors import DamagedError
from latentry.ingest.arrow import column_batches, null_paths, table_features
from latentry.schemas.features import Feature, Schema
from latentry.schemas.manifests import ImageIndex
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import file_ids, metadata_of
from latentry.sources.history import SourceHistory
from latentry.sources.listing import source_root
from latentry.sources.names import split_order
from latentry.sources.other_files import OTHER_FILE
from latentry.sources.scan import scan_source
from latentry.store.documents import TableFile, table_bytes
from latentry.store.layout import Store
from latentry.support.arrow_ops import slices, take_rows, tally, to_numpy
from latentry.support.digests import Hasher, digest_bytes, digest_values
from latentry.support.progress import log
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.framing import checksums
from latentry.tfrecord.shards import BLOCK_ROWS
from latentry.tfrecord.shred import Columns

_UNESCAPED = bytes(code for code in range(32, 127) if chr(code) not in "'\\")


def index_images(
    store: Store,
    name: str,
    spec: ImagesSpec,
    compute: Compute = IN_PROCESS,
    sets: Sequence[str] = (),
) -> ImageIndex:
    """Scan a source, write its index to the store, and return the manifest.

    Its splits and class numbers follow the releases of the `sets` that read it.
    """
    releases = [f"{each}@{version}" for each in sets for version in store.releases(each).versions()]
    scan = scan_source(store, spec, SourceHistory(store, name, spec, sets), compute=compute)
    table = scan.table.append_column("metadata_crc", _metadata_checksums(scan.table))
    if scan.warned:
        reasons = map(scan.warned.get, table["id"].to_pylist())
        table = table.append_column("warning", pa.array(reasons, pa.string()))
    data = table_bytes("image_index", table)
    file = store.indexes / f"{digest_bytes(data)}.parquet"
    file.write(data)
    del data
    splits = tally(table["split"])
    left_out: Counter[str] = Counter()
    for item in scan.ignored:
        if item.option:
            left_out[item.option] += item.count
    unasked = [item for item in scan.ignored if not item.option]
    warnings = [*scan.warnings, *(f"Ignored {item}" for item in unasked if item.noun != OTHER_FILE)]
    for item in unasked:
        if item.noun == OTHER_FILE:
            log.info(f"Ignored {item}")
    root = source_root(store, spec)
    return ImageIndex(
        name=name,
        source=spec,
        digest=digest_values(
            content_digest(table, by_id=True), scan.labels, *filter(None, [scan.review])
        ),
        review=scan.review,
        table=store.relative(file),
        splits={split: splits[split] for split in split_order(splits)},
        files=len(file_ids(table["id"]).unique()) if spec.has_regions else None,
        labels=scan.labels,
        renamed_classes=scan.renamed_classes,
        excluded=scan.excluded,
        stranded=scan.stranded,
        columns=metadata_of(table).column_names,
        warnings=[warning.replace(f"{root}/", "") for warning in warnings],  # reports are shared
        patterns=scan.patterns,
        left_out=left_out,
        array_dtypes=sorted(scan.array_dtypes),
        releases=releases if sets else None,
    )


def read_index(store: Store, index: ImageIndex, columns: Collection[str] | None = None) -> pa.Table:
    return open_index(store, index).read_all(columns)


def open_index(store: Store, index: ImageIndex) -> TableFile:
    data = file.read() if (file := store.root / index.table).is_file() else b""
    if f"{digest_bytes(data)}.parquet" != file.name:
        raise _damaged(store, index)
    return TableFile("image_index", pa.BufferReader(data), file)


def first_rows(store: Store, index: ImageIndex, columns: Collection[str]) -> pa.Table:
    """Read the start of the index only."""
    if not (stat := (file := store.root / index.table).stat()):
        raise _damaged(store, index)
    return TableFile("image_index", file.random_access(stat.size), file).read(0, columns)


def _damaged(store: Store, index: ImageIndex) -> DamagedError:
    file = store.root / index.table
    return DamagedError(f"{file} is missing or damaged. Materialise {index.name}/raw_images.")


def columns_digest(table: pa.Table, *names: str, by_id: bool = False) -> str:
    """Return a digest of the values in the named columns, in the table's order or that of the ids.

    Arrow and Parquet bytes are not hashed, because they vary with chunking and library versions.
    """
    hasher, order = Hasher(), to_numpy(pc.sort_indices(table["id"])) if by_id else None
    for name in names:
        column = table.select([name])
        for block in slices(column if order is None else take_rows(column, order), 65536):
            hasher.update(_list_repr(block[name].combine_chunks()))
    return hasher.digest()


def _list_repr(values: pa.Array) -> bytes:
    """Return `ascii(values.to_pylist())`, which Arrow can spell out if nothing needs an escape."""
    if values.type == pa.string() and not values.null_count:
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), "', '")
        text = bytes(joined[0].as_buffer())
        if text.translate(None, _UNESCAPED) == b"''" * (len(values) - 1):
            return b"['" + text + b"']"
    return ascii(values.to_pylist()).encode()


def content_digest(table: pa.Table, by_id: bool = False) -> str:
    """Return a digest of everything that a source contributes to a set, ignoring its location."""
    columns = columns_digest(table, "id", "image", "split", "label", "metadata_crc", by_id=by_id)
    return digest_values(columns, repr(metadata_features(table)))


def metadata_features(table: pa.Table) -> dict[str, Feature]:
    metadata = metadata_of(table)
    return table_features(metadata.schema, null_paths([metadata]))


def _metadata_checksums(table: pa.Table) -> pa.Array:
    """Checksum each row's metadata, so that releases can be compared without reading a shard."""
    metadata = metadata_of(table)
    if not metadata.num_columns:
        return pa.nulls(len(metadata), pa.uint32())
    codec = Codec(Schema(features=metadata_features(table)))
    batches = (Columns(column_batches(block)) for block in slices(metadata, BLOCK_ROWS))
    return pa.chunked_array([checksums(codec.encode(batch)) for batch in batches], pa.uint32())
