"""Find the files that `boxes` names, tell their format, and read those that have changed."""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from latentry.errors import AccessError, LatentryError, SpecError
from latentry.sources.image_files import suffix
from latentry.sources.listing import Listing, walk_files
from latentry.sources.names import is_plain_split
from latentry.sources.other_files import is_boilerplate, stem
from latentry.sources.regions import annotations
from latentry.sources.regions.annotations import Annotated, Annotation, YoloConfig
from latentry.store.fs import Location, Stat, locate
from latentry.store.layout import Store
from latentry.store.stamps import in_one_thread, scan_changed_files
from latentry.support.digests import digest_values
from latentry.support.limits import MAX_ANNOTATION_BYTES, MAX_SIDECAR_BYTES
from latentry.support.messages import byte_size, some

Format = Literal["COCO", "YOLO", "VOC", "table"]

CORNER_COLUMNS = [("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2")]
SIZE_COLUMNS = [("x", "y", "width", "height"), ("x", "y", "w", "h")]

_YAML = (".yaml", ".yml")
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_CLASS_LIST = re.compile(r"(?i)(^|/)(classes\.txt|[^/]*\.names|_darknet\.labels)$")
_COCO_HEAD = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[|"info"\s*:\s*\{')
_YOLO_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[0-9]+([ \t]+[-+0-9.e]+){4,}\s")
_HEAD_BYTES, _TAIL_BYTES = 1 << 16, 1 << 22
_SAMPLED = 20
_REVISION = 1  # increase it when a fix changes what a reader returns


@dataclass(frozen=True)
class AnnotationFiles:
    format: Format
    root: Location
    files: dict[str, Stat]  # those with boxes
    config: Location | None = None  # YOLO's data.yaml, or its list of names

    @property
    def urls(self) -> list[str]:
        files = [*(self.root / path for path in self.files), self.config]
        return [file.url for file in files if file]

    @property
    def is_one_for_each_image(self) -> bool:
        return self.format in ("YOLO", "VOC")

    @property
    def stamp(self) -> object:
        return sorted(self.files.items()), self.config and self.config.stat()

    def yolo_config(self, encoding: str | None) -> YoloConfig:
        if not self.config:
            return YoloConfig(None)
        _check_size(self.config, self.config.size(), MAX_SIDECAR_BYTES)
        return annotations.read_yolo_config(self.config, encoding)

    def read(self, store: Store, encoding: str | None) -> dict[str, list[Annotated]]:
        """Return the images of each file. This is not for a table."""
        config = self.yolo_config(encoding)
        readers: dict[str, Callable[[Location, str | None], list[Annotated]]] = {
            "COCO": annotations.read_coco,
            "VOC": annotations.read_voc,
            "YOLO": partial(annotations.read_yolo, config),
        }

        def read(file: Location, _stat: Stat) -> str:
            try:
                return json.dumps(readers[self.format](file, encoding))
            except OSError as error:
                raise SpecError(f"{file} cannot be read: {error.strerror}.") from None

        topic = digest_values(self.format, config.names, config.has_keypoints, encoding, _REVISION)
        texts = scan_changed_files(
            store, self.root, self.files, read, topic=topic, run=in_one_thread
        )
        return {
            path: [
                Annotated(name, size and tuple(size), list(map(Annotation._make, boxes)))
                for name, size, boxes in json.loads(texts[path])
            ]
            for path in sorted(self.files)
        }


def find_annotations(path: str, source: Listing) -> AnnotationFiles:
    """Return the files that the key `boxes` stands for, or raise if there are none."""
    if not (stat := (location := locate(path)).stat()) and not location.is_dir():
        raise SpecError(f"{location} does not exist. Set boxes to a file or folder of annotations.")
    if stat and suffix(location.name) not in _YAML:
        by_suffix: dict[str, Format] = {".json": "COCO", ".xml": "VOC", ".txt": "YOLO"}
        kind = by_suffix.get(suffix(location.name), "table")
        found: AnnotationFiles | None = AnnotationFiles(
            kind, location.parent, {location.name: stat}
        )
    elif stat:
        found = _labels_for(location, source)
    else:
        found = _detect(location, _files_in(location, source))
    if not found:
        raise SpecError(
            f"Found no boxes in {location}. Set boxes to a COCO JSON file, YOLO's data.yaml beside "
            "its labels, a folder of VOC XML files, or a table of boxes."
        )
    limit = MAX_SIDECAR_BYTES if found.is_one_for_each_image else MAX_ANNOTATION_BYTES
    for name, (size, _) in found.files.items():
        _check_size(found.root / name, size, limit)
    return found


def _files_in(folder: Location, source: Listing) -> dict[str, Stat]:
    return source.files if source.is_folder and source.root == folder else walk_files(folder)


def _labels_for(config: Location, source: Listing) -> AnnotationFiles | None:
    """Find the labels beside a data.yaml, or in the source. Sources may share a data.yaml."""
    own = _yolo(source.root, source.files, None) if source.is_folder else None
    if not (own and source.root.url.startswith(f"{config.parent.url}/")):
        own = _yolo(config.parent, _files_in(config.parent, source), config) or own
    return own and replace(own, config=config)


def boxes_hint(source: Listing) -> list[str]:
    """Return a sentence on how to read the source's boxes, if it seems to have any."""
    with suppress(LatentryError, OSError, AccessError):
        if source.is_folder and (found := _detect(source.root, source.files)):
            kind = "a table of boxes" if found.format == "table" else f"{found.format} boxes"
            return [
                f"The source has {kind}: {some(sorted(found.files), 2)}. For a row for each box, "
                "set boxes (--boxes) to the source's folder."
            ]
    return []


def _detect(root: Location, files: dict[str, Stat]) -> AnnotationFiles | None:
    """Find the annotations in a folder, by their first bytes."""
    endings = (".json", ".xml", ".txt", ".names", ".labels", *_YAML, *_TABLES)
    files = {path: stat for path, stat in files.items() if path.lower().endswith(endings)}

    def having(*suffixes: str) -> list[str]:
        return sorted(path for path in files if suffix(path) in suffixes)

    def head(path: str) -> bytes:
        return (root / path).head(_HEAD_BYTES)

    def of(kind: Format, paths: Collection[str]) -> AnnotationFiles:
        return AnnotationFiles(kind, root, {path: files[path] for path in paths})

    largest = sorted(having(".json"), key=lambda path: -files[path].size)[: 5 * _SAMPLED]
    if coco := [path for path in largest if _has_coco_boxes(root / path, files[path].size)]:
        # COCO's own folder also has keypoints.
        return of("COCO", [path for path in coco if "instances" in stem(path)] or coco)
    if any(b"<bndbox" in head(path) for path in having(".xml")[:_SAMPLED]):
        return of("VOC", having(".xml"))
    configs = [path for path in having(*_YAML)[:_SAMPLED] if re.search(rb"(?m)^names:", head(path))]
    if len(configs) > 1:
        raise SpecError(f"{root} has {some(configs)}. Set boxes (--boxes) to one of them.")
    if yolo := _yolo(root, files, root / configs[0] if configs else None):
        return yolo
    tables = having(".csv", ".tsv", ".jsonl", ".ndjson")[:_SAMPLED]
    tables = [path for path in tables if _names_box_columns(head(path).partition(b"\n")[0])]
    return of("table", tables) if tables else None


def _names_box_columns(line: bytes) -> bool:
    words = set(re.findall(r"\w+", line.decode(errors="ignore").lower()))
    return any(map(words.issuperset, CORNER_COLUMNS + SIZE_COLUMNS))


def _has_coco_boxes(file: Location, size: int) -> bool:
    """Check both ends of a file for COCO boxes, which usually follow a long list of images."""
    with file.open() as stream:
        if not _COCO_HEAD.search(head := stream.read(_HEAD_BYTES)):
            return False
        stream.seek(max(size - _TAIL_BYTES, 0))
        return b'"bbox"' in head + stream.read()


def _yolo(
    root: Location, files: dict[str, Stat], config: Location | None
) -> AnnotationFiles | None:
    texts = [path for path in files if suffix(path) == ".txt" and not _CLASS_LIST.search(path)]
    in_labels = [path for path in texts if "/labels/" in f"/{root.name}/{path}".lower()]
    paths = in_labels or [p for p in texts if not (is_plain_split(stem(p)) or is_boilerplate(p))]
    filled = [path for path in paths if files[path].size][:_SAMPLED]
    if not (paths if config else any(_YOLO_LINE.match((root / p).head() + b"\n") for p in filled)):
        return None
    lists = (root / path for path in sorted(files, key=len) if _CLASS_LIST.search(path))
    config = config or next(lists, None)
    return AnnotationFiles("YOLO", root, {path: files[path] for path in paths}, config)


def _check_size(file: Location, size: int, limit: int) -> None:
    if size > limit:
        raise SpecError(
            f"{file} has {byte_size(size)}, over the limit of {limit >> 20:,} MiB. Split it."
        )
