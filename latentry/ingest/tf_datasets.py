"""Convert a `tf.data.Dataset` to a stream of batches."""

import sys
from collections.abc import Mapping
from typing import Any, get_args

from latentry.errors import DataError, SpecError
from latentry.ingest.streams import Stream, item_batches
from latentry.schemas.features import Bytes, DictOf, DType, Feature, ListOf, Tensor, TupleOf
from latentry.tfrecord.shards import block_rows


def dataset_stream(dataset: Any, batched: bool | None) -> Stream:
    tf = sys.modules["tensorflow"]
    specs = tf.nest.flatten(dataset.element_spec)
    for spec in specs:
        if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec):
            raise DataError(f"Cannot store a {type(spec).__name__}. Make it dense or ragged.")
    if any(spec.shape.rank is None for spec in specs):
        return Stream(item_batches(dataset, bool(batched)))
    may_be_batched = specs and all(spec.shape.rank and spec.shape[0] is None for spec in specs)
    if batched is None and may_be_batched:
        raise SpecError(
            f"The dataset's elements have the shape {specs[0].shape}, whose first axis may be a "
            "batch. Pass batched=True if it is, or batched=False if each element is one row."
        )
    if batched and not all(spec.shape.rank for spec in specs):
        raise SpecError("batched=True needs a batch axis, but the dataset contains scalars.")
    features = _from_spec(dataset.element_spec, bool(batched))
    if not batched and specs and all(spec.shape.is_fully_defined() for spec in specs):
        row_bytes = sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)
        has_strings = any(spec.dtype == tf.string for spec in specs)  # their size is unknown
        batch_size = min(block_rows(row_bytes), 16 if has_strings else 1024)
        dataset, batched = dataset.batch(batch_size), True
    return Stream(item_batches(dataset, bool(batched)), features)


def _from_spec(spec: Any, batched: bool) -> Feature:
    """Return the feature for an element spec. If `batched`, its first axis is dropped."""
    if isinstance(spec, Mapping) and spec:
        return DictOf(fields={name: _from_spec(member, batched) for name, member in spec.items()})
    if isinstance(spec, tuple) and spec:
        return TupleOf(items=[_from_spec(member, batched) for member in spec])
    if not hasattr(spec, "dtype"):
        raise DataError("The dataset has no columns. Add at least one.")
    shape = [side or None for side in spec.shape.as_list()[batched:]]
    feature: Feature
    if spec.dtype.name == "string":
        feature, lists = Bytes(), len(shape)
    elif spec.dtype.name in get_args(DType):
        lists = max(getattr(spec, "ragged_rank", 0) - batched, 0)
        feature = Tensor(dtype=spec.dtype.name, shape=shape[lists:])
    else:
        raise DataError(f"Cannot store {spec.dtype.name}. Cast it to a real number type.")
    for _ in range(lists):
        feature = ListOf(item=feature)
    return feature
