"""Generate the metadata files that make a folder of shards a TFDS data set, without TFDS."""

import json
from typing import Any

from latentry.schemas import ClassLabel, DictOf, ListOf, Nullable, Schema, Tensor, TupleOf
from latentry.schemas.features import Feature, children
from latentry.schemas.release import ReleaseMetadata
from latentry.tfrecord.leaves import Leaf, innermost, leaves_of

Json = dict[str, Any]

_PACKAGE = "tensorflow_datasets.core.features"


def shard_name(name: str, split: str, number: int, total: int) -> str:
    return f"{name}-{split}.tfrecord-{number:05}-of-{total:05}"


def tfds_files(metadata: ReleaseMetadata) -> dict[str, bytes]:
    """Return the contents of a release's TFDS metadata files, by file name."""
    schema = metadata.record_schema
    zlib = schema.compression == "zlib"
    features = _dict({name: _feature(column, 0, zlib) for name, column in schema.columns.items()})
    return {
        "dataset_info.json": json.dumps(_dataset_info(metadata), indent=2).encode(),
        "features.json": json.dumps(features, indent=2).encode(),
        **_label_files(DictOf(fields=schema.columns), ""),
    }


def _dataset_info(metadata: ReleaseMetadata) -> Json:
    splits = [
        {
            "name": split,
            "numBytes": str(sum(shard.size for shard in metadata.shards if shard.split == split)),
            "shardLengths": [str(shard.rows) for shard in metadata.shards if shard.split == split],
            "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
        }
        for split in metadata.splits
    ]
    info = {
        "name": metadata.name,
        "version": metadata.version,
        "description": metadata.description,
        "releaseNotes": metadata.release_notes,
        "fileFormat": "tfrecord",
        "splits": splits,
    }
    if keys := _supervised_keys(metadata.record_schema):
        return {**info, "supervisedKeys": {"tuple": {"items": [{"featureKey": k} for k in keys]}}}
    return info


def _supervised_keys(schema: Schema) -> list[str]:
    """Return the columns that TFDS yields with `as_supervised=True`, if any."""
    if isinstance(schema.features, TupleOf) and len(schema.columns) in (2, 3):
        return list(schema.columns)
    return ["latent", "label"] if {"latent", "label"} <= schema.columns.keys() else []


def _feature(feature: Feature, depth: int, zlib: bool) -> Json:
    """Describe a feature in the format of features.json.

    Lists are pushed down to the leaves, because TFDS stores a list of dicts as a dict of lists.
    """
    if isinstance(feature, ListOf | Nullable):
        return _feature(feature.item, depth + 1, zlib)
    if members := children(feature):
        return _dict({name: _feature(child, depth, zlib) for name, child in members.items()})
    leaf, *shape = leaves_of(feature, "", depth, zlib)
    if isinstance(feature, ClassLabel):
        classes = {"numClasses": str(len(feature.names))}
        return _in_sequences(_node("class_label_feature.ClassLabel", classLabel=classes), depth)
    if isinstance(feature, Tensor) and depth == 0 and not (shape and leaf.encoding == "none"):
        return _tensor(leaf.dtype, feature.shape, leaf.encoding)
    return _dict({"value": _leaf(leaf), "shape": _leaf(shape[0])}) if shape else _leaf(leaf)


def _leaf(leaf: Leaf) -> Json:
    if leaf.dtype == "text":
        return _in_sequences(_node("text_feature.Text", text={}), leaf.depth)
    if leaf.encoding != "none" and not leaf.repeated:
        return _tensor(leaf.dtype, (None, *leaf.shape), leaf.encoding)
    dtype = "string" if leaf.dtype == "bytes" else leaf.dtype
    return _in_sequences(_tensor(dtype, leaf.shape, leaf.encoding), leaf.depth)


def _node(python_class: str, **content: Json) -> Json:
    return {"pythonClassName": f"{_PACKAGE}.{python_class}", **content}


def _dict(members: dict[str, Json]) -> Json:
    return _node("features_dict.FeaturesDict", featuresDict={"features": members})


def _tensor(dtype: str, shape: tuple[int | None, ...], encoding: str) -> Json:
    dimensions = {"dimensions": [str(side or -1) for side in shape]}
    tensor = {"shape": dimensions, "dtype": dtype, "encoding": encoding}
    return _node("tensor_feature.Tensor", tensor=tensor)


def _in_sequences(feature: Json, depth: int) -> Json:
    for _ in range(depth):
        feature = _node("sequence_feature.Sequence", sequence={"feature": feature, "length": "-1"})
    return feature


def _label_files(feature: Feature, stem: str) -> dict[str, bytes]:
    """Return a `.labels.txt` file of class names for each class label in the feature."""
    feature = innermost(feature)
    if isinstance(feature, ClassLabel):
        # TFDS strips each line and drops empty ones. Omit the file if that would change a name.
        is_safe = stem.isprintable() and all(n.splitlines() == [n.strip()] for n in feature.names)
        lines = "".join(f"{name}\n" for name in feature.names)
        return {f"{stem}.labels.txt": lines.encode()} if is_safe else {}
    files: dict[str, bytes] = {}
    prefix = f"{stem}-" if stem else ""
    for name, child in children(feature).items():
        files |= _label_files(child, prefix + name.replace("/", "."))
    return files
