"""`tf.data` datasets as input."""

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
    if odd := [each for each in specs if not isinstance(each, tf.TensorSpec | tf.RaggedTensorSpec)]:
        raise DataError(f"A record cannot hold a {type(odd[0]).__name__}. Make it dense or ragged.")
    if any(spec.shape.rank is None for spec in specs):
        return Stream(item_batches(dataset, bool(batched)))
    if (
        batched is None
        and specs
        and all(spec.shape.rank and spec.shape[0] is None for spec in specs)
    ):
        raise SpecError(
            f"The dataset's elements have the shape {specs[0].shape}, whose first axis may be a "
            "batch. Pass batched=True for a record for each row, or batched=False for each element."
        )
    if batched and not all(spec.shape.rank for spec in specs):
        raise SpecError("batched=True needs a first axis, and the dataset holds scalars.")
    features = _from_spec(dataset.element_spec, bool(batched))
    if not batched and specs and all(spec.shape.is_fully_defined() for spec in specs):
        row_bytes = sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)
        has_strings = any(spec.dtype == tf.string for spec in specs)  # of unknown size
        return Stream(
            item_batches(
                dataset.batch(min(block_rows(row_bytes), 16 if has_strings else 1024)), True
            ),
            features,
        )
    return Stream(item_batches(dataset, bool(batched)), features)


def _from_spec(spec: Any, batched: bool) -> Feature:
    if isinstance(spec, Mapping) and spec:
        return DictOf(fields={name: _from_spec(each, batched) for name, each in spec.items()})
    if isinstance(spec, tuple) and spec:
        return TupleOf(items=[_from_spec(each, batched) for each in spec])
    if not hasattr(spec, "dtype"):
        raise DataError("The dataset has no columns. Give at least one.")
    shape = [side or None for side in spec.shape.as_list()[batched:]]
    feature: Feature
    if spec.dtype.name == "string":
        feature, lists = Bytes(), len(shape)
    elif spec.dtype.name in get_args(DType):
        lists = max(getattr(spec, "ragged_rank", 0) - batched, 0)
        feature = Tensor(dtype=spec.dtype.name, shape=shape[lists:])
    else:
        raise DataError(f"A record cannot hold {spec.dtype.name}. Cast it to a real number type.")
    for _ in range(lists):
        feature = ListOf(item=feature)
    return feature
