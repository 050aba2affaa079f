"""Read a split as a `tf.data.Dataset` that uses only TensorFlow's own ops.

Records are batched first and then parsed, one batch at a time.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from latentry.dataset.index import IndexedRows
from latentry.schemas.features import Feature, ListOf, Nullable, Schema, Tensor, TupleOf, children
from latentry.support.imports import import_tensorflow
from latentry.tfrecord.example import Kind
from latentry.tfrecord.leaves import Leaf, leaves_of
from latentry.tfrecord.shards import block_rows

tf = import_tensorflow()

Scales = Mapping[str, tuple[Any, Any]]  # the mean and standard deviation, by leaf key
Parsed = tuple[Any, list[Any]]  # a leaf's elements, and the lengths of its lists

_SHUFFLE_BYTES = 256 << 20
_SHUFFLE_ROWS = 50_000
_READ_BUFFER_BYTES = 4 << 20
_WIRE_TYPES = {Kind.BYTES: tf.string, Kind.FLOAT: tf.float32, Kind.INT64: tf.int64}


def build_dataset(
    source: IndexedRows,
    rows: range,
    schema: Schema,
    scales: Scales,
    batch_size: int | None,
    shuffle: bool,
    seed: int | None,
    drop_remainder: bool,
) -> Any:
    """Build the data set for `Split.to_tf`. The release must be on a local disk."""
    metadata = source.release.metadata
    row_bytes = metadata.size / metadata.rows
    records = _records(source, rows, shuffle, seed)
    if shuffle:
        records = records.shuffle(int(np.clip(_SHUFFLE_BYTES // row_bytes, 2, _SHUFFLE_ROWS)), seed)
    whole_batches = bool(batch_size and drop_remainder)
    step = batch_size or min(block_rows(row_bytes), 512)
    parse = partial(_parse, schema, source.codec.leaves_for(schema.columns), scales)
    batches = records.batch(step, drop_remainder=whole_batches).map(
        tf.autograph.experimental.do_not_convert(lambda serialized: parse(serialized)),
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    count = len(rows) // step if whole_batches else -(-len(rows) // step)
    if batch_size:
        return batches.apply(tf.data.experimental.assert_cardinality(count)).prefetch(2)
    return batches.prefetch(2).unbatch().apply(tf.data.experimental.assert_cardinality(len(rows)))


def _records(source: IndexedRows, rows: range, shuffle: bool, seed: int | None) -> Any:
    """Return a data set of the serialised rows. With `shuffle`, interleave the shards randomly."""
    edges = source.shard_edges
    skips = np.maximum(rows.start - edges[:-1], 0)
    takes = np.minimum(rows.stop, edges[1:]) - edges[:-1] - skips
    shards = np.flatnonzero(takes > 0)
    if source.checksums:
        for shard in shards.tolist():
            source.verify_shard(shard)
    paths = tf.constant([source.places.files[shard].url for shard in shards], tf.string)
    if not shuffle and (takes[shards] == np.diff(edges)[shards]).all():
        return tf.data.TFRecordDataset(paths, buffer_size=_READ_BUFFER_BYTES)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def read(path: Any, skip: Any, take: Any) -> Any:
        return tf.data.TFRecordDataset(path, buffer_size=_READ_BUFFER_BYTES).skip(skip).take(take)

    pieces = tf.data.Dataset.from_tensor_slices((paths, skips[shards], takes[shards]))
    if not shuffle:
        return pieces.flat_map(read)
    return pieces.shuffle(len(shards) + 1, seed).interleave(read, cycle_length=8)


def _parse(schema: Schema, leaves: list[Leaf], scales: Scales, serialized: Any) -> Any:
    """Parse a batch of serialised Examples into tensors with the structure of the schema."""
    spec = {leaf.values_key: _spec(leaf) for leaf in leaves}
    spec |= {key: _ragged(tf.int64) for leaf in leaves for key in leaf.length_keys}
    wire = tf.io.parse_example(serialized, spec)
    columns = {leaf.key: _column(leaf, wire, serialized.shape[0]) for leaf in leaves}
    for key in scales.keys() & columns.keys():
        (mean, std), (values, lengths) = scales[key], columns[key]
        columns[key] = (tf.cast(values, mean.dtype) - mean) / std, lengths
    return _tensors(schema.features, "" if children(schema.features) else "value", 0, columns)


def _ragged(dtype: Any) -> Any:
    return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)


def _spec(leaf: Leaf) -> Any:
    dtype = _WIRE_TYPES[leaf.kind]
    if leaf.kind is Kind.BYTES:
        return _ragged(dtype) if leaf.repeated else tf.io.FixedLenFeature((), dtype)
    return _ragged(dtype) if leaf.depth else tf.io.FixedLenFeature(leaf.shape, dtype)


def _column(leaf: Leaf, wire: Mapping[str, Any], batch_size: int | None) -> Parsed:
    """Decode one leaf from the output of `parse_example`."""
    values, counts = wire[leaf.values_key], None
    if isinstance(values, tf.RaggedTensor):
        per_element = 1 if leaf.repeated else leaf.element_size
        values, counts = values.values, values.row_lengths() // per_element
    if not leaf.is_string:
        if leaf.encoding == "zlib":
            values = tf.io.decode_compressed(values, "ZLIB")
        if leaf.encoding != "none" and leaf.depth:
            if not leaf.repeated:
                counts = tf.cast(tf.strings.length(values), tf.int64) // leaf.element_bytes
            values = tf.strings.reduce_join(values)
        rows = -1 if leaf.depth else batch_size or -1
        values = tf.reshape(_to_dtype(leaf, values), (rows, *leaf.shape))
    if inner := [wire[key] for key in leaf.length_keys]:
        return values, [inner[0].row_lengths(), *(lengths.values for lengths in inner)]
    return values, [counts] if leaf.depth else []


def _to_dtype(leaf: Leaf, values: Any) -> Any:
    dtype = tf.int64 if leaf.dtype == "uint64" else tf.as_dtype(leaf.dtype)
    values = tf.cast(values, dtype) if leaf.encoding == "none" else tf.io.decode_raw(values, dtype)
    return tf.bitcast(values, tf.uint64) if leaf.dtype == "uint64" else values


def _tensors(feature: Feature, key: str, depth: int, columns: Mapping[str, Parsed]) -> Any:
    """Assemble a feature's dense or ragged tensors from the columns of its leaves."""
    if members := children(feature):
        tensors = {
            name: _tensors(child, f"{key}/{name}" if key else name, depth, columns)
            for name, child in members.items()
        }
        return tuple(tensors.values()) if isinstance(feature, TupleOf) else tensors
    if isinstance(feature, ListOf | Nullable):
        return _tensors(feature.item, key, depth + 1, columns)
    (values, lengths), *stored = (columns[leaf.key] for leaf in leaves_of(feature, key, depth))
    if isinstance(feature, Tensor) and None in feature.shape[1:]:
        count = lengths[-1]
        sides = (count if side is None else tf.ones_like(count) * side for side in feature.shape)
        shapes = stored[0][0] if stored else tf.stack(list(sides), 1)
        values, inner = _ragged_by_shape(feature, values, shapes)
        lengths = [*lengths[:-1], *inner]
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)


def _ragged_by_shape(tensor: Tensor, values: Any, shapes: Any) -> Parsed:
    """Return values and row lengths that make every axis up to the last unknown one ragged."""
    ragged_axes = len(tensor.shape) - tensor.shape[::-1].index(None)
    lengths = [
        tf.repeat(shapes[:, axis], tf.reduce_prod(shapes[:, :axis], axis=1))
        for axis in range(ragged_axes)
    ]
    return tf.reshape(values, (-1, *tensor.shape[ragged_axes:])), lengths
