"""Splits and chunks may each number their classes in their own way. The names are what counts."""

from collections.abc import Iterator
from typing import Any

from latentry.ingest.streams import Stream
from latentry.schemas.features import (
    ClassLabel,
    DictOf,
    Feature,
    ListOf,
    Nullable,
    Tensor,
    children,
)
from latentry.tfrecord.shred import rows_of


def in_terms_of(target: Feature | None, stream: Stream) -> Iterator[Any]:
    """Its batches, with classes by name where its types are not those of `target`."""
    own = stream.features
    if own is None or own == target or not _has_classes(own):
        return stream.batches
    return ([_named(row, own, target) for row in rows_of(batch)] for batch in stream.batches)


def _has_classes(feature: Feature) -> bool:
    if isinstance(feature, ListOf | Nullable):
        return _has_classes(feature.item)
    return isinstance(feature, ClassLabel) or any(map(_has_classes, children(feature).values()))


def _named(value: Any, own: Any, target: Any) -> Any:
    own, target = (each.item if isinstance(each, Nullable) else each for each in (own, target))
    if value is None or isinstance(value, str) or isinstance(target, Tensor):
        return value
    if isinstance(own, ClassLabel):
        return own.names[value] if 0 <= value < len(own.names) else value
    if isinstance(own, ListOf):
        return [_named(each, own.item, getattr(target, "item", None)) for each in value]
    if isinstance(own, DictOf):
        fields = getattr(target, "fields", {})
        return {k: _named(each, own.fields.get(k), fields.get(k)) for k, each in value.items()}
    return value
