"""Summarise the contents of TFRecord files, for `latentry inspect`."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from latentry.errors import DamagedError, SpecError
from latentry.images.sniff import image_format
from latentry.store.fs import Location, matching
from latentry.store.releases import METADATA, read_metadata
from latentry.support.messages import some
from latentry.tfrecord import foreign, shard_sets


@dataclass
class _KeyStats:
    """The types and lengths observed for one feature key, across all records."""

    records: int = 0
    types: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)
    steps: set[int] = field(default_factory=set)
    content: str | None = None

    def add(self, feature: Any) -> None:
        type_, values = foreign.values_of(feature)
        self.lengths.add(len(values))
        if type_:
            self.types.add(type_)
        if type_ == "bytes" and values and not self.content:
            self.content = _describe_bytes(values[0])

    def summary(self) -> dict[str, Any]:
        axes = [sizes for sizes in (self.steps, self.lengths) if sizes]
        return {
            "type": " or ".join(sorted(self.types)) or "empty",
            "shape": [min(sizes) if len(sizes) == 1 else None for sizes in axes],
            "ranges": [[min(sizes), max(sizes)] for sizes in axes],
            "records": self.records,
            "content": self.content,
        }


def inspect_records(path: Location) -> dict[str, Any]:
    """Read and verify every record, and summarise the features.

    `path` is a file, a folder, or a pattern such as `train-*`.
    """
    files, expected = _files(path)
    features: dict[str, _KeyStats] = defaultdict(_KeyStats)
    lists: dict[str, _KeyStats] = defaultdict(_KeyStats)
    kinds: Counter[str] = Counter()
    for file in files:
        before = kinds.total()
        with foreign.uncompressed(file) as stream:
            for _, data in foreign.read_records(stream, file):
                kinds[_tally(foreign.parse_example(data), features, lists)] += 1
        shard_sets.check_rows(file, kinds.total() - before, expected.get(file.name))
    folder = files[0].parent
    is_release = "record_schema" in (shard_sets.read_json(folder / METADATA) if expected else {})
    return {
        "files": len(files),
        "records": kinds.total(),
        "kinds": dict(kinds),
        "compression": foreign.file_compression(files[0]),
        "features": {key: features[key].summary() for key in sorted(features)},
        "feature_lists": {key: lists[key].summary() for key in sorted(lists)},
        "schema": repr(read_metadata(folder).record_schema) if is_release else None,
    }


def _files(path: Location) -> tuple[list[Location], dict[str, int]]:
    """Return the files at `path`, and the record counts that TFDS metadata lists for them."""
    if path.is_file():
        return [path], shard_sets.expected_rows(path.parent)
    is_folder = path.is_dir()
    folder = path if is_folder else path.parent
    names = list(filter(shard_sets.is_record_file, path.names())) if is_folder else matching(path)
    expected = shard_sets.expected_rows(folder)
    if missing := shard_sets.missing_shards(names, expected if is_folder else ()):
        raise DamagedError(f"{folder} is missing the shard {some(missing)}.")
    if not names:
        raise SpecError(f"No TFRecord file found at {path}. Pass a file, a folder or a pattern.")
    return [folder / name for name in names], expected


def _tally(parsed: Any, features: dict[str, _KeyStats], lists: dict[str, _KeyStats]) -> str:
    """Add a parsed record to the per-key statistics, and return the kind of record."""
    if parsed is None:
        return "other"
    for key, feature in parsed[0].items():
        features[key].records += 1
        features[key].add(feature)
    for key, steps in parsed[1].items():
        lists[key].records += 1
        lists[key].steps.add(len(steps))
        for feature in steps:
            lists[key].add(feature)
    return "SequenceExample" if parsed[1] else "Example"


def _describe_bytes(value: bytes) -> str:
    if format_ := image_format(value):
        return f"{format_} image"
    text = value[:200].decode(errors="replace").rstrip("\ufffd")
    is_text = text and "\ufffd" not in text and "".join(text.split()).isprintable()
    return "text" if is_text else f"{len(value):,} bytes"
