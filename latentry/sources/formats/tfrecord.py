"""Read TFRecord files of images, on their own or as the shards of a TFDS directory."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import SpecError
from latentry.images.decode import Picture
from latentry.images.sniff import image_format
from latentry.sources.entries import Scan, entries, picture_digest
from latentry.sources.formats.container import Container, NoImagesError
from latentry.sources.formats.image_arrays import ArrayLayout, layouts
from latentry.sources.metadata.columns import text_if_possible
from latentry.support.messages import counted, some
from latentry.support.text import decode_text
from latentry.tfrecord import foreign
from latentry.tfrecord.shard_sets import RECORD_SUFFIX, check_rows, expected_rows, is_record_file

_TYPES = {"bytes": pa.binary(), "float": pa.float32(), "int64": pa.int64(), None: pa.null()}


class TfRecord(Container):
    name = "tfrecord"
    suffixes = RECORD_SUFFIX
    reads_compressed = True
    options = ("dataset", "layout", "shape")

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return foreign.has_record_header(head) or (is_record_file(name) and not head)

    def context(self) -> object:
        return self._class_names, expected_rows(self.file.parent).get(self.file.name)

    def scan(self) -> Scan:
        columns: dict[str, Any] = {"image": [], "position": [], "size": []}
        rows: list[dict[str, Any]] = []
        kinds: dict[str, str | None] = {}
        key, extra_frames = "", 0
        for position, data in foreign.read_records(self.stream, self.file):
            features = self._features(data)
            key = key or self._image_key(features)
            frames = features.pop(key, (None, ()))[1]
            extra_frames += len(frames[1:])
            columns["image"].append(picture_digest(self._picture(frames), self.pixel_options))
            columns["position"].append(position)
            columns["size"].append(len(data))
            rows.append({name: list(values) for name, (_, values) in features.items()})
            kinds |= {name: kind for name, (kind, _) in features.items() if kind}
        promised = expected_rows(self.file.parent).get(self.file.name)
        check_rows(self.file, len(rows), promised)
        columns |= {"id": [f"{key}/{row}" for row in range(len(rows))], "member": [key] * len(rows)}
        if promised is not None:
            columns["split"] = [self.file.name.partition(".")[0].partition("-")[2]] * len(rows)
        metadata = {name: self._column(name, rows, kinds[name]) for name in sorted(kinds)}
        scan = Scan(entries(columns, metadata))
        scan.classes = {n: self._class_names.get(n.replace("/", "-"), []) for n in metadata}
        scan.array_dtypes = ["uint8"] if self.spec.shape else []
        if extra_frames:
            scan.warnings.append(
                f"{self.file}: ignored {counted(extra_frames, 'further frame')}. Only the first "
                f"value of {key} in each record is encoded."
            )
        return scan

    def read(self, member: str, position: int, size: int) -> Picture:
        self.stream.seek(position)
        return self._picture(self._features(self.stream.read(size)).get(member, (None, ()))[1])

    @cached_property
    def _class_names(self) -> dict[str, list[str]]:
        """The class names in TFDS's `<feature>.labels.txt` files, by feature."""
        folder, ending = self.file.parent, ".labels.txt"
        names = [name for name in folder.names() if name.endswith(ending)]
        texts = {name: decode_text((folder / name).read(), folder / name) for name in names}
        return {name.removesuffix(ending): texts[name].strip().splitlines() for name in names}

    def _features(self, data: bytes) -> dict[str, tuple[str | None, Any]]:
        features, _ = foreign.parse_example(data) or ({}, {})
        return {key: foreign.values_of(feature) for key, feature in features.items()}

    def _image_key(self, features: dict[str, tuple[str | None, Any]]) -> str:
        """Return the name of the feature that holds the image, as a file or as raw pixels."""
        raw_size = math.prod(self.spec.shape or (-1,))
        blobs = {k: v[0] for k, (kind, v) in features.items() if kind == "bytes" and len(v)}
        images = [key for key, data in blobs.items() if image_format(data) or len(data) == raw_size]
        images = [key for key in images if len(features[key][1]) == 1] or images
        key = self.spec.dataset or (images[0] if len(images) == 1 else "image")
        if key not in (features if self.spec.dataset else images):
            problem = f"has images in {some(images)}" if images else "has no image feature"
            raise (SpecError if images else NoImagesError)(
                f"{self.file} {problem}. Its features are: {some(features, 20) or 'none'}. Choose "
                "one with dataset (--dataset). For raw pixels, set their shape (--shape 32x32x3)."
            )
        return key

    def _picture(self, values: Any) -> Picture:
        """Return a feature's image, or empty bytes if it has none, which decoding then rejects."""
        data = values[0] if values and isinstance(values[0], bytes) else b""
        raw = np.frombuffer(data, np.uint8)[None]
        if self.spec.shape and (axes := layouts(raw.shape, raw.dtype, self.spec)):
            picture: Picture = ArrayLayout(str(self.file), axes[0], self.spec).pictures(raw)[0]
            return picture
        return data

    def _column(self, name: str, rows: list[dict[str, Any]], kind: str | None) -> pa.Array:
        """Collect a feature as a column, of scalars if it always has exactly one value."""
        values, type_ = [row.get(name) for row in rows], pa.list_(_TYPES[kind])
        if all(cell is None or len(cell) == 1 for cell in values):
            values, type_ = [cell and cell[0] for cell in values], _TYPES[kind]
        try:
            return text_if_possible(pa.array(values, type_))
        except pa.ArrowException:
            problem = f"In {self.file}, the type of the feature {name} varies between records."
            raise SpecError(f"{problem} Rewrite the file with one type.") from None
