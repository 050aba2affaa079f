"""`latentry inspect`: what some TFRecord files hold."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from latentry.errors import DamagedError, SpecError
from latentry.images.sniff import image_format
from latentry.store.fs import Location, matching
from latentry.store.releases import METADATA, read_metadata
from latentry.support.messages import some
from latentry.tfrecord import foreign
from latentry.tfrecord.shard_sets import (
    check_rows,
    is_record_file,
    missing_shards,
    promised_rows,
    read_json,
)


@dataclass
class _Seen:
    """One key, over all the records."""

    records: int = 0
    types: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)
    steps: set[int] = field(default_factory=set)
    content: str | None = None

    def add(self, feature: Any) -> None:
        type_, values = foreign.values_of(feature)
        self.lengths.add(len(values))
        self.types |= {type_} if type_ else set()
        if type_ == "bytes" and values and not self.content:
            self.content = _content(values[0])

    def summary(self) -> dict[str, Any]:
        axes = [each for each in (self.steps, self.lengths) if each]
        return {
            "type": " or ".join(sorted(self.types)) or "empty",
            "shape": [min(each) if len(each) == 1 else None for each in axes],
            "ranges": [[min(each), max(each)] for each in axes],
            "records": self.records,
            "content": self.content,
        }


def inspect_records(path: Location) -> dict[str, Any]:
    """`path` is a file, a folder, or a pattern such as `train-*`."""
    files, promised = _files(path)
    features: dict[str, _Seen] = defaultdict(_Seen)
    lists: dict[str, _Seen] = defaultdict(_Seen)
    kinds: Counter[str] = Counter()
    for file in files:
        before = kinds.total()
        with foreign.uncompressed(file) as stream:
            for _, data in foreign.read_records(stream, file):
                kinds[_note(foreign.parse_example(data), features, lists)] += 1
        check_rows(file, kinds.total() - before, promised.get(file.name))
    folder = files[0].parent
    is_release = "record_schema" in (read_json(folder / METADATA) if promised else {})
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
    if path.is_file():
        return [path], promised_rows(path.parent)
    whole = path.is_dir()
    folder = path if whole else path.parent
    names = list(filter(is_record_file, folder.names())) if whole else matching(path)
    promised = promised_rows(folder)
    if missing := missing_shards(names, promised if whole else ()):
        raise DamagedError(f"{folder} lacks the shard {some(missing)}.")
    if not names:
        raise SpecError(f"There is no TFRecord file at {path}. Give a file, a folder or a pattern.")
    return [folder / name for name in names], promised


def _note(parsed: Any, features: dict[str, _Seen], lists: dict[str, _Seen]) -> str:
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


def _content(value: bytes) -> str:
    if format_ := image_format(value):
        return f"{format_} image"
    text = value[:200].decode(errors="replace").rstrip("\ufffd")
    is_text = text and "\ufffd" not in text and "".join(text.split()).isprintable()
    return "text" if is_text else f"{len(value):,} bytes"
