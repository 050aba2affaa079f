"""TFRecord files of images, alone or as the shards of a TFDS directory."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import SpecError
from latentry.images.decode import Picture
from latentry.images.sniff import image_format
from latentry.sources.entries import Scan, entries, picture_digest
from latentry.sources.formats.container import Container
from latentry.sources.formats.image_arrays import ArrayLayout, layouts
from latentry.sources.metadata.columns import text_if_possible
from latentry.sources.metadata.labels import take_label
from latentry.support.messages import some
from latentry.tfrecord import foreign
from latentry.tfrecord.shard_sets import RECORD_SUFFIX, check_rows, is_record_file, promised_rows

_TYPES = {"bytes": pa.binary(), "float": pa.float32(), "int64": pa.int64(), None: pa.null()}


class TfRecord(Container):
    name = "tfrecord"
    suffixes = RECORD_SUFFIX
    reads_compressed = True

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return foreign.starts_a_record(head) or (is_record_file(name) and not head)

    def context(self) -> object:
        return self._class_names, promised_rows(self.file.parent).get(self.file.name)

    def scan(self) -> Scan:
        columns: dict[str, Any] = {"image": [], "position": [], "size": []}
        rows: list[dict[str, Any]] = []
        kinds: dict[str, str | None] = {}
        key = ""
        for position, data in foreign.read_records(self.stream, self.file):
            features = self._features(data)
            key = key or self._image_key(features)
            columns["image"].append(picture_digest(self._picture(features.pop(key, (None, ()))[1])))
            columns["position"].append(position)
            columns["size"].append(len(data))
            rows.append({name: list(values) for name, (_, values) in features.items()})
            kinds |= {name: kind for name, (kind, _) in features.items() if kind}
        promised = promised_rows(self.file.parent).get(self.file.name)
        check_rows(self.file, len(rows), promised)
        columns |= {"id": [f"{key}/{row}" for row in range(len(rows))], "member": [key] * len(rows)}
        if promised is not None:
            columns["split"] = [self.file.name.partition(".")[0].partition("-")[2]] * len(rows)
        metadata = {name: self._column(name, rows, kinds[name]) for name in sorted(kinds)}
        labels = take_label(
            metadata,
            columns,
            self.spec.label_column,
            lambda n: self._class_names.get(n.replace("/", "-"), ()),
        )
        return Scan(entries(columns, metadata), labels)

    def read(self, member: str, position: int, size: int) -> Picture:
        self.stream.seek(position)
        return self._picture(self._features(self.stream.read(size)).get(member, (None, ()))[1])

    @cached_property
    def _class_names(self) -> dict[str, list[str]]:
        folder, ending = self.file.parent, ".labels.txt"
        return {
            name.removesuffix(ending): (folder / name)
            .read()
            .decode(errors="replace")
            .strip()
            .splitlines()
            for name in folder.names()
            if name.endswith(ending)
        }

    def _features(self, data: bytes) -> dict[str, tuple[str | None, Any]]:
        features, _ = foreign.parse_example(data) or ({}, {})
        return {key: foreign.values_of(feature) for key, feature in features.items()}

    def _image_key(self, features: dict[str, tuple[str | None, Any]]) -> str:
        raw = math.prod(self.spec.shape or (-1,))
        found = [
            key
            for key, (kind, values) in features.items()
            if kind == "bytes"
            and len(values) == 1
            and (image_format(values[0]) or len(values[0]) == raw)
        ]
        key = self.spec.dataset or (found[0] if len(found) == 1 else "image")
        if key not in (features if self.spec.dataset else found):
            raise SpecError(
                f"{self.file} has "
                f"{'images in ' + some(found) if found else 'no feature of images'}, "
                f"among {some(features, 20) or 'none'}. Choose one with dataset (--dataset), "
                "and for raw pixels give their shape (--shape 32x32x3)."
            )
        return key

    def _picture(self, values: Any) -> Picture:
        """Empty where the record has none, which decoding then rejects."""
        data = values[0] if values and isinstance(values[0], bytes) else b""
        raw = np.frombuffer(data, np.uint8)[None]
        if self.spec.shape and (found := layouts(raw.shape, raw.dtype, self.spec)):
            picture: Picture = ArrayLayout(str(self.file), found[0], self.spec).pictures(raw)[0]
            return picture
        return data

    def _column(self, name: str, rows: list[dict[str, Any]], kind: str | None) -> pa.Array:
        values, type_ = [row.get(name) for row in rows], pa.list_(_TYPES[kind])
        if all(each is None or len(each) == 1 for each in values):
            values, type_ = [each and each[0] for each in values], _TYPES[kind]
        try:
            return text_if_possible(pa.array(values, type_))
        except pa.ArrowException:
            raise SpecError(
                f"In {self.file}, the feature {name} changes its type. Rewrite it."
            ) from None
