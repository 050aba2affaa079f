"""Read the boxes in COCO, YOLO and Pascal VOC files, and in a table."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from xml.etree import ElementTree

import yaml

from latentry.errors import LatentryError, SpecError
from latentry.store.fs import Location
from latentry.support.messages import first_line
from latentry.support.text import decode_text

_SLACK = 0.5  # how far a share of the image's side may lie outside 0..1


class Annotation(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    label: str | None
    is_crowd: bool = False
    row: int | None = None  # in a table


class Annotated(NamedTuple):
    """The boxes of one image. As JSON it is plain lists, so that it can be cached."""

    name: str  # empty in a file that is named after its image
    size: tuple[float, float] | None  # the width and height that were annotated, if it says
    boxes: Sequence[Annotation]


class YoloConfig(NamedTuple):
    names: dict[int, str] | None
    has_keypoints: bool = False
    splits: dict[str, list[str]] | None = None  # the folders of each


def read_coco(file: Location, encoding: str | None) -> list[Annotated]:
    with _naming(file):
        document = json.loads(decode_text(file.read(), file, encoding), object_hook=_without_masks)
        if not isinstance(document, dict):
            raise ValueError("it must be an object with images, annotations and categories")
        sections = [document[key] for key in ("images", "annotations")]
        categories = {each["id"]: str(each["name"]) for each in document.get("categories") or ()}
    images: dict[Any, Annotated] = {}
    boxes: dict[Any, list[Annotation]] = {}
    for number, image in enumerate(sections[0]):
        with _naming(file, f"images[{number}]"):
            name = image.get("file_name") or image["coco_url"].split("/", 3)[-1]  # as in LVIS
            if image["id"] in images:
                raise ValueError(f"another image has the id {image['id']}")
            size = _size(image.get("width"), image.get("height"))
            images[image["id"]] = Annotated(str(name), size, boxes.setdefault(image["id"], []))
    for number, entry in enumerate(sections[1]):
        with _naming(file, f"annotations[{number}]"):
            image, category = entry["image_id"], entry.get("category_id")
            if image not in images:
                raise ValueError(f"no image has the id {image!r}")
            if categories and category not in categories:
                raise ValueError(f"no category has the id {category!r}")
            label = categories.get(category, None if category is None else str(category))
            is_crowd = entry.get("iscrowd") in (1, "1")
            x, y, width, height = numbers(entry["bbox"])
            boxes[image].append(Annotation(x, y, width, height, label, is_crowd))
    return list(images.values())


def _without_masks(fields: dict[str, Any]) -> dict[str, Any]:
    fields.pop("segmentation", None)  # they are most of a file's memory
    return fields


def read_voc(file: Location, encoding: str | None) -> list[Annotated]:
    with _naming(file):
        if "<!ENTITY" in (text := decode_text(file.read(), file, encoding)):
            raise ValueError("it declares entities, which are not expanded")
        if (root := ElementTree.fromstring(text.strip())).tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, and not with VOC's <annotation>")
        size = _size(root.findtext("size/width"), root.findtext("size/height"))
    boxes = []
    for number, entry in enumerate(root.findall("object"), 1):
        with _naming(file, f"object {number}"):
            corners = [entry.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
            left, top, right, bottom = numbers(corners)
            label = (entry.findtext("name") or "").strip() or None
            # VOC counts pixels from 1, and a box includes its last.
            boxes.append(Annotation(left - 1, top - 1, right - left + 1, bottom - top + 1, label))
    return [Annotated("", size, boxes)]


def read_yolo(config: YoloConfig, file: Location, encoding: str | None) -> list[Annotated]:
    """Read a label file. Its boxes are in shares of the image's sides."""
    boxes = []
    for number, line in enumerate(decode_text(file.read(), file, encoding).splitlines(), 1):
        if not (cells := line.split()):
            continue
        with _naming(file, f"line {number}"):
            category, *values = numbers(cells, len(cells))
            if len(values) in (4, 5) or (config.has_keypoints and len(values) > 4):
                x, y, width, height = values = values[:4]  # a fifth is a confidence
                box = x - width / 2, y - height / 2, width, height
            elif len(values) > 5 and len(values) % 2 == 0:  # a polygon, or a rotated box
                xs, ys = values[::2], values[1::2]
                box = min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
            else:
                raise ValueError(
                    "it is not a box or a polygon. Keypoints need kpt_shape in data.yaml"
                )
            if max(values) > 1 + _SLACK:
                raise ValueError("YOLO's values are shares of the image, from 0 to 1")
            if category % 1 or category < 0 or (config.names and category not in config.names):
                raise ValueError(f"there is no class {cells[0]} among the names")
            label = (config.names or {}).get(int(category), str(int(category)))
            boxes.append(Annotation(*box, label))
    return [Annotated("", None, boxes)]


def read_yolo_config(file: Location, encoding: str | None) -> YoloConfig:
    """Read data.yaml, or a list with the name of a class on each line."""
    text = decode_text(file.read(), file, encoding)
    if not file.name.lower().endswith((".yaml", ".yml")):
        return YoloConfig(dict(enumerate(line.strip() for line in text.strip().splitlines())))
    with _naming(file):
        fields = yaml.load(text, yaml.BaseLoader)  # all text, so that a class may be called `no`
        names = fields["names"] if "names" in fields or "nc" not in fields else []
        names = dict(enumerate(names)) if isinstance(names, list) else names
        if not all(isinstance(name, str) for name in names.values()):
            raise ValueError("names must be a list of names")
        listed = {split: fields.get(split) or [] for split in ("train", "val", "test")}
        splits = {
            split: [
                path for path in ([paths] if type(paths) is str else paths) if type(path) is str
            ]
            for split, paths in listed.items()
        }
        return YoloConfig(
            {int(n): name for n, name in names.items()}, "kpt_shape" in fields, splits
        )


def numbers(values: Any, count: int = 4) -> list[float]:
    if not isinstance(values, list | tuple) or len(values) != count or None in values:
        raise ValueError(f"a box needs {count} numbers")
    if not all(map(math.isfinite, parsed := list(map(float, values)))):
        raise ValueError("a value is not finite")
    return parsed


def _size(width: Any, height: Any) -> tuple[float, float] | None:
    size = float(width or 0), float(height or 0)
    return size if all(size) else None  # tools write 0 if they did not look


@contextmanager
def _naming(file: Location, entry: str = "") -> Iterator[None]:
    """Turn any fault in the block into an error that names the file and the entry."""
    try:
        yield
    except LatentryError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        ElementTree.ParseError,
        yaml.YAMLError,
    ) as error:
        raise malformed(file, entry, error) from None


def malformed(file: Location, entry: str, error: Exception) -> SpecError:
    reason = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
    if isinstance(error, TypeError | AttributeError):
        reason = "a value has the wrong type"
    return SpecError(f"{file}{entry and f', {entry},'} is malformed: {reason}. Correct it.")
