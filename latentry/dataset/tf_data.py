"""Read a view as a `tf.data.Dataset`. Records are batched first, and then parsed by TensorFlow."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from latentry.dataset.batching import check_order, collated, stored_batches
from latentry.dataset.index import IndexedRows
from latentry.dataset.order import Order
from latentry.dataset.padding import MASK
from latentry.dataset.view import Part, View
from latentry.schemas.features import Feature, ListOf, Nullable, Schema, Tensor, TupleOf, children
from latentry.support.imports import import_tensorflow
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.example import Kind
from latentry.tfrecord.leaves import Leaf, leaves_of, root_key
from latentry.tfrecord.shards import block_rows
from latentry.tfrecord.shred import Columns, plain
from latentry.tfrecord.spans import Ints
from latentry.tfrecord.values import object_array

tf = import_tensorflow()
_as_written = tf.autograph.experimental.do_not_convert

Parsed = tuple[Any, list[Any]]  # a leaf's elements, and the lengths of its lists

_SHUFFLE_BYTES = 256 << 20
_SHUFFLE_ROWS = 50_000
_READ_BUFFER_BYTES = 4 << 20
_WIRE_TYPES = {Kind.BYTES: tf.string, Kind.FLOAT: tf.float32, Kind.INT64: tf.int64}


def build_dataset(view: View, order: Order, batched: bool) -> Any:
    """Build the data set for `Split.to_tf`."""
    check_order(view, order, by_tf=True)
    length, part = order.count(view.groups), view.parts[0]
    full = replace(order, start=None).count(view.groups)
    # After a resumed pass come whole ones, so there is no one length.
    with_length = tf.data.experimental.assert_cardinality(full) if full == length else lambda d: d
    if "" not in view.groups or view.text_columns or view.samplers:
        batches = _collated_by_latentry(view, order)
        return (batches if batched else batches.unbatch()).apply(with_length).prefetch(2)
    is_sequential = isinstance(part.rows, range) and not order.is_coordinated
    step = order.batch_size if batched else min(block_rows(view.row_bytes), 512)
    if is_sequential and not part.source.is_remote:
        records = _mixed(part, order, as_rows=False).batch(step, batched and order.drop_remainder)
    else:
        records = _read_by_latentry(view, order, is_sequential, step, batched)
    batches = records.map(
        _as_written(lambda *serialized: _parse(view, serialized)),
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    if batched:
        # Prefetch comes last, or tf.data appends a second one of its own.
        return batches.take(full).apply(with_length).prefetch(2)
    return batches.prefetch(2).unbatch().take(full).apply(with_length)


def _mixed(part: Part, order: Order, as_rows: bool) -> Any:
    """Read a range of rows shard by shard. With `shuffle`, interleave them and use a buffer.

    With `as_rows`, the data set holds the numbers of the rows instead of their records.
    """
    source, rows, edges = part.source, part.rows, part.source.shard_edges
    assert isinstance(rows, range)
    skips = np.maximum(rows.start - edges[:-1], 0)
    takes = np.minimum(rows.stop, edges[1:]) - edges[:-1] - skips
    shards = np.flatnonzero(takes > 0)
    if source.checksums and not as_rows:
        source.verify_shards(shards.tolist())
    paths = tf.constant([source.files[shard].url for shard in shards], tf.string)
    if not (order.shuffle or as_rows) and (takes[shards] == np.diff(edges)[shards]).all():
        return tf.data.TFRecordDataset(paths, buffer_size=_READ_BUFFER_BYTES)

    def read(path: Any, first_row: Any, skip: Any, take: Any) -> Any:
        if as_rows:
            return tf.data.Dataset.range(first_row + skip, first_row + skip + take)
        return tf.data.TFRecordDataset(path, buffer_size=_READ_BUFFER_BYTES).skip(skip).take(take)

    pieces = tf.data.Dataset.from_tensor_slices(
        (paths, edges[shards], skips[shards], takes[shards])
    )
    if not order.shuffle:
        return pieces.flat_map(_as_written(read))
    buffer = np.clip(_SHUFFLE_BYTES // (part.metadata.size / part.metadata.rows), 2, _SHUFFLE_ROWS)
    mixed = pieces.shuffle(len(shards) + 1, order.seed).interleave(
        _as_written(read), cycle_length=8
    )
    return mixed.shuffle(int(buffer), order.seed)


def _passes(order: Order) -> Iterator[Order]:
    """Return the order of each pass over a data set."""
    yield order
    is_random = order.seed is None and not order.is_coordinated
    for epoch in count((order.epoch or 0) + 1):
        later = replace(order, start=order.start and 0)
        yield replace(later, epoch=epoch) if order.shuffle and not is_random else later


def _collated_by_latentry(view: View, order: Order) -> Any:
    """Return the batches of `Split.batches`, for a view with buckets, text or sampling.

    Columns that are not stacked or padded are parsed as in any other view, to get the same types.
    """
    passes, features = _passes(order), view.read_schema.columns
    dense = {name: _signature(features[name]) for name in view.bucketed_columns}
    for name in view.text_columns:
        dense |= {name: _signature(features[name]), name + MASK: tf.TensorSpec([None] * 2, tf.bool)}
    others = {name: feature for name, feature in features.items() if name not in dense}
    codec = Codec(Schema(features=others)) if others else None

    def batches() -> Iterator[Any]:
        for batch in stored_batches(view, next(passes)):
            rest = Columns({name: batch.members[name] for name in others})
            records = list(map(bytes, codec.encode(rest))) if codec else []
            yield collated(view, plain(batch)), object_array(records)

    def parse(tensors: dict[str, Any], records: Any) -> dict[str, Any]:
        if not codec:
            return tensors
        columns = _parse_leaves({leaf.key: leaf for leaf in codec.leaves}, records)
        return {**_tensors(codec.schema.features, "", 0, columns), **tensors}

    signature = dense, tf.TensorSpec([None], tf.string)
    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    return dataset.map(_as_written(parse))


def _signature(feature: Feature) -> Any:
    if isinstance(feature, Tensor):
        return tf.TensorSpec((None, *feature.shape), feature.dtype)
    return {name: _signature(child) for name, child in children(feature).items()}


def _read_by_latentry(
    view: View, order: Order, is_sequential: bool, step: int, batched: bool
) -> Any:
    """Return batches of `step` rows, with the records from each part of the view."""
    passes, first = _passes(order), view.parts[0]
    # A remote release gives the order that a local copy of it would.
    rows = (
        _mixed(first, order, as_rows=True).batch(1 << 16) if is_sequential and len(view) else None
    )

    def runs() -> list[Ints]:
        if rows is not None:
            numbers: Ints = np.concatenate(list(rows.as_numpy_iterator()))
            return [numbers - int(first.rows[0])]
        return next(passes).batches(view.groups).runs

    def read(block: Ints, sources: list[IndexedRows]) -> tuple[Any, ...]:
        records = (
            s.records(part.at(block)) for part, s in zip(view.read_parts, sources, strict=True)
        )
        return tuple(object_array(list(map(bytes, spans.views(data)))) for data, spans in records)

    def blocks() -> Iterator[tuple[Any, ...]]:
        return view.prefetch(read, *runs(), multiple=step)

    def cut(*records: Any) -> Any:
        # Each block on its own, so that two short batches are not joined.
        return tf.data.Dataset.from_tensor_slices(records).batch(
            step, batched and order.drop_remainder
        )

    signature = tuple(tf.TensorSpec([None], tf.string) for _ in view.read_parts)
    dataset = tf.data.Dataset.from_generator(blocks, output_signature=signature)
    return dataset.flat_map(_as_written(cut))


def _parse(view: View, serialized: tuple[Any, ...]) -> Any:
    """Parse a batch of Examples from each part into tensors with the structure of the schema."""
    columns: dict[str, Parsed] = {}
    for part, records in zip(view.read_parts, serialized, strict=True):
        columns |= _parse_leaves(part.leaves, records)
    for key, (mean, std) in view.scales.items():
        values, lengths = columns[key]
        columns[key] = (tf.cast(values, mean.dtype) - mean) / std, lengths
    features = view.schema.features
    return _tensors(features, root_key(features), 0, columns)


def _parse_leaves(leaves: Mapping[str, Leaf], records: Any) -> dict[str, Parsed]:
    spec = {leaf.values_key: _spec(leaf) for leaf in leaves.values()}
    spec |= {key: _ragged(tf.int64) for leaf in leaves.values() for key in leaf.length_keys}
    wire = tf.io.parse_example(records, spec)
    return {key: _column(leaf, wire, records.shape[0]) for key, leaf in leaves.items()}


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
