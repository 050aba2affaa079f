"""Read tables with a row for each box. Their other columns become those of the rows."""

from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from latentry.errors import SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.metadata.join import MetadataFile, read_keyed
from latentry.sources.metadata.keys import clean_key
from latentry.sources.metadata.labels import label_like
from latentry.sources.regions.annotation_files import CORNER_COLUMNS, SIZE_COLUMNS, AnnotationFiles
from latentry.sources.regions.annotations import Annotated, Annotation, malformed, numbers
from latentry.store.fs import Location
from latentry.support.globs import nfc
from latentry.support.messages import first_line, some

_CROWD = "iscrowd"
_CLASS_COLUMNS = ("category", "class_name", "name", "category_id", "class_id")


class BoxTables(NamedTuple):
    images: dict[str, list[Annotated]]  # of each file
    columns: pa.Table  # the others, with a row for each box


def read_box_tables(
    source: AnnotationFiles, root: Location, ids: list[str], spec: ImagesSpec, warnings: list[str]
) -> BoxTables:
    images, others = {}, list[pa.Table]()
    for path in sorted(source.files):
        file = source.root / path
        table = MetadataFile(file, path)
        keyed = read_keyed(table, list(map(nfc, ids)), clean_key(root), spec, warnings)
        assert keyed
        images[path], columns = _boxes(file, *keyed[:2], first_row=sum(map(len, others)))
        others.append(columns)
    try:
        return BoxTables(images, pa.concat_tables(others, promote_options="permissive"))
    except pa.ArrowException as error:
        names = some(sorted(source.files))
        raise SpecError(f"The columns of {names} differ: {first_line(error)}.") from None


def _boxes(
    file: Location, keys: list[str], columns: pa.Table, first_row: int
) -> tuple[list[Annotated], pa.Table]:
    """Return a table's boxes, and its columns that say something else."""
    by_name = {name.lower(): name for name in columns.column_names}
    forms = [form for form in CORNER_COLUMNS + SIZE_COLUMNS if by_name.keys() >= set(form)]
    if not forms:
        raise SpecError(
            f"{file} has no columns for a box. It needs x, y, width and height, or xmin, ymin, "
            f"xmax and ymax, in pixels. It has {some(columns.column_names, 20)}."
        )
    names = forms[:1] if forms[0] in CORNER_COLUMNS else forms
    readings = [_places(file, keys, columns.select([by_name[x] for x in each])) for each in names]
    # Of `w` and `width`, the larger is the image's.
    places = min(readings, key=lambda each: sum(sum(place[2:]) for place in each.values()))
    if places and max(map(max, places.values())) <= 1:
        raise SpecError(f"The boxes in {file} all lie within 0..1. Give them in pixels.")
    crowds = columns[by_name[_CROWD]].to_pylist() if _CROWD in by_name else [0] * len(keys)
    boxes: dict[str, list[Annotation]] = {}
    for row, (x, y, width, height) in places.items():
        if forms[0] in CORNER_COLUMNS:
            width, height = width - x, height - y
        box = Annotation(x, y, width, height, None, crowds[row] in (1, "1"), first_row + row)
        boxes.setdefault(keys[row], []).append(box)
    used = [by_name[name] for name in by_name.keys() & set(chain([_CROWD], *forms))]
    return [Annotated(key, None, each) for key, each in boxes.items()], columns.drop_columns(used)


def _places(file: Location, keys: list[str], columns: pa.Table) -> dict[int, list[float]]:
    places = {}
    for row, values in enumerate(zip(*columns.to_pydict().values(), strict=True)):
        if values[:2] == (None, None):  # which is how a table lists an image with no objects
            continue
        try:
            places[row] = numbers(values)
        except (ValueError, TypeError) as error:
            raise malformed(file, f"row {row + 1} ({keys[row]})", error) from None
    return places


def class_column(columns: list[str]) -> str | None:
    others = (name for usual in _CLASS_COLUMNS for name in columns if name.lower() == usual)
    return next(iter(label_like(columns)), None) or next(others, None)
