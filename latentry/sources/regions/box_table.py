"""Read a table with a row for each box. Its other columns become those of the rows."""

from typing import NamedTuple

import pyarrow as pa

from latentry.errors import SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.metadata.join import MetadataFile, read_keyed
from latentry.sources.metadata.keys import clean_key
from latentry.sources.metadata.labels import label_like
from latentry.sources.regions.annotation_files import BOX_COLUMNS
from latentry.sources.regions.annotations import Annotated, Annotation, malformed, numbers
from latentry.store.fs import Location
from latentry.support.globs import nfc
from latentry.support.messages import some

_CROWD = "iscrowd"
_CLASS_COLUMNS = ("category", "class_name", "name", "category_id", "class_id")


class BoxTable(NamedTuple):
    images: list[Annotated]
    columns: pa.Table  # the others, with a row for each box


def read_box_table(
    file: Location, root: Location, ids: list[str], spec: ImagesSpec, warnings: list[str]
) -> BoxTable:
    table = MetadataFile(file, file.name)
    keyed = read_keyed(table, list(map(nfc, ids)), clean_key(root), spec, warnings)
    assert keyed
    keys, columns, _ = keyed
    by_name = {name.lower(): name for name in columns.column_names}
    if missing := [name for name in BOX_COLUMNS if name not in by_name]:
        raise SpecError(
            f"{file} has no column {some(missing)}. A box needs x and y, of its top left corner, "
            f"and width and height, all in pixels. It has {some(columns.column_names, 20)}."
        )
    own = [by_name[name] for name in (*BOX_COLUMNS, _CROWD) if name in by_name]
    boxes: dict[str, list[Annotation]] = {}
    for row, (key, *values) in enumerate(
        zip(keys, *columns.select(own).to_pydict().values(), strict=True)
    ):
        if values[:4] == [None] * 4:  # which is how a table lists an image with no objects
            continue
        try:
            x, y, width, height = numbers(values[:4])
        except (ValueError, TypeError) as error:
            raise malformed(file, f"row {row + 1} ({key})", error) from None
        is_crowd = values[4:] in ([1], ["1"])
        boxes.setdefault(key, []).append(Annotation(x, y, width, height, None, is_crowd, row))
    if boxes and max(max(box[:4]) for each in boxes.values() for box in each) <= 1:
        raise SpecError(f"The boxes in {file} all lie within 0..1. Give them in pixels.")
    images = [Annotated(key, None, each) for key, each in boxes.items()]
    return BoxTable(images, columns.drop_columns(own))


def class_column(columns: list[str]) -> str | None:
    others = (name for usual in _CLASS_COLUMNS for name in columns if name.lower() == usual)
    return next(iter(label_like(columns)), None) or next(others, None)
