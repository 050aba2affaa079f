"""Make a row of each annotated box, placed within its upright image."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.images.decode import upright_size
from latentry.sources.entries import Scan, path_id, with_column
from latentry.sources.metadata.labels import as_labels
from latentry.sources.regions.annotation_files import AnnotationFiles
from latentry.sources.regions.annotations import Annotated, Annotation
from latentry.sources.regions.box_table import class_column, read_box_tables
from latentry.sources.regions.cutting import Box, Files, Region, check_count, cut
from latentry.sources.regions.matching import Images, named_split
from latentry.support.messages import choices, some

# For each EXIF orientation: whether to swap the axes, and then to mirror each of them.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_MOSTLY_INSIDE, _MANY_CLIPPED = 0.9, 10
_NO_IMAGE = "It is not among the images that were selected."
_CROWD = "A crowd is not one object."
_EMPTY = "It is empty, or lies outside its image."
_REPEATED = "It repeats another."


class _Size(NamedTuple):
    width: int
    height: int
    orientation: int


def cut_boxes(scan: Scan, files: Files, source: AnnotationFiles) -> None:
    found, columns = _annotations(scan, files, source)
    _set_yolo_splits(scan, files, source)
    has_boxes = [any(each.boxes for each in found[n]) for n in range(len(scan.table))]
    scan.drop([not has for has in has_boxes], "image", "It has no box.")
    annotated = [found[number] for number, has in enumerate(has_boxes) if has]
    ids = scan.table["id"].to_pylist()
    for id_, each in zip(ids, annotated, strict=True):
        check_count(id_, sum(len(part.boxes) for part in each), "boxes", "Check the annotations.")
    measured = files.measure(scan.table, upright_size, "size")
    sizes = [size if isinstance(size, str) else _Size(*size) for size in measured]
    # A tool that ignored the orientation of one image ignored that of all.
    unturned = [
        id_
        for id_, each, size in zip(ids, annotated, sizes, strict=True)
        if any(_is_as_stored(part, size) for part in each)
    ]
    if ignores_turns := bool(unturned):
        scan.warnings.append(
            f"The annotations ignore the EXIF orientation of {some(unturned, 2)}, going by the "
            "width and height that they give. So all boxes are turned with their images."
        )
    is_clipped: list[bool] = []
    regions: list[list[Region] | str] = []
    kept: list[Annotation | None] = []
    for id_, each, size in zip(ids, annotated, sizes, strict=True):
        if isinstance(problem := _size_problem(each, size), str) or isinstance(size, str):
            regions.append(str(problem))
            kept.append(None)
            continue
        is_share = source.format == "YOLO"
        boxes = [
            (_placed(b, part, size, is_share, ignores_turns), b)
            for part in each
            for b in part.boxes
        ]
        is_clipped += (_area(_clipped(box, size)) < _MOSTLY_INSIDE * _area(box) for box, _ in boxes)
        usable = dict(_usable(scan, id_, boxes, size, files.spec.box_margin, columns))
        regions.append(list(usable))
        kept += usable.values()
    if sum(is_clipped) >= max(len(is_clipped) / 2, _MANY_CLIPPED):
        raise SpecError(
            f"{sum(is_clipped):,} of the {len(is_clipped):,} boxes in {files.spec.boxes} reach far "
            "beyond their images. Check that a width and a height are the box's own, and not a "
            "corner, and that the images were not resized."
        )
    cut(scan, regions, "box")
    _describe(scan, kept, columns, files.spec.label_column)


def _annotations(
    scan: Scan, files: Files, source: AnnotationFiles
) -> tuple[dict[int, list[Annotated]], pa.Table | None]:
    """Return the annotations of each image by its position, and a table's other columns."""
    ids, root, columns = scan.table["id"].to_pylist(), files.listing.root, None
    if source.format == "table":
        read, columns = read_box_tables(source, root, ids, files.spec, scan.warnings)
    else:
        read = source.read(files.store, files.spec.encoding)
    images, splits = Images(root, ids), dict[int, str | None]()
    entries = [(path, entry) for path in read for entry in read[path]]
    if source.is_one_for_each_image:
        numbers = images.of_sidecars(source.root, list(map(path_id, read)))
    else:
        numbers = []
        for path, each in read.items():
            own = images.named_in(source.root / path, [x.name for x in each], len(read) == 1)
            splits |= {
                n: named_split(source.root / path) for n in own if n is not None and len(read) > 1
            }
            numbers += own
    found: dict[int, list[Annotated]] = defaultdict(list)
    for number, (path, entry) in zip(numbers, entries, strict=True):
        if number is None:
            name = f"{entry.name} in {path}" if entry.name else path
            scan.ignore("annotated image", [name] if entry.boxes else [], _NO_IMAGE)
        else:
            found[number].append(entry)
    if not any(entry.boxes for each in found.values() for entry in each):
        names = [entry.name or path_id(path) for path, entry in entries if entry.boxes]
        raise SpecError(
            f"No box in {files.spec.boxes} is in an image of the source. The annotations are for "
            f"{some(names, 2) or 'no boxes'}, and the images are {some(ids, 2)}."
        )
    _fill_splits(scan, list(map(splits.get, range(len(ids)))))
    return found, columns


def _set_yolo_splits(scan: Scan, files: Files, source: AnnotationFiles) -> None:
    """Take the splits from data.yaml, for the images whose folders do not say them."""
    splits = source.yolo_config(files.spec.encoding).splits or {}
    folders = [
        (f"/{path.lstrip('./').rstrip('/')}/", name) for name in splits for path in splits[name]
    ]
    paths = (f"{files.listing.root.url}/{id_}" for id_ in scan.table["id"].to_pylist())
    _fill_splits(scan, [next((name for x, name in folders if x in path), None) for path in paths])


def _fill_splits(scan: Scan, splits: list[str | None]) -> None:
    given = pc.coalesce(scan.table["split"], pa.array(splits, pa.string()))
    scan.table = with_column(scan.table, "split", given)


def _is_as_stored(annotated: Annotated, size: _Size | str) -> bool:
    """Return whether the annotation gives the image's size before its EXIF rotation."""
    if isinstance(size, str) or size.width == size.height or size.orientation < 5:
        return False
    return annotated.size == (size.height, size.width)


def _size_problem(each: list[Annotated], size: _Size | str) -> str | None:
    if isinstance(size, str):
        return size
    for annotated in each:
        if annotated.size and annotated.size != size[:2] and not _is_as_stored(annotated, size):
            width, height = annotated.size
            return f"it is {size.width}x{size.height}, but its boxes are for {width:g}x{height:g}"
    return None


def _placed(
    box: Annotation, annotated: Annotated, size: _Size, is_share: bool, ignores_turns: bool
) -> Box:
    """Return a box in whole, upright pixels, before it is clipped."""
    across, down = size[:2] if is_share else (1, 1)
    left, right = round(box.x * across), round((box.x + box.width) * across)
    top, bottom = round(box.y * down), round((box.y + box.height) * down)
    is_upright = size.orientation > 4 and size.width != size.height and annotated.size == size[:2]
    if ignores_turns and not is_upright and size.orientation in _TURNS:
        swaps, mirrors_x, mirrors_y = _TURNS[size.orientation]
        if swaps:
            left, right, top, bottom = top, bottom, left, right
        left, right = (size.width - right, size.width - left) if mirrors_x else (left, right)
        top, bottom = (size.height - bottom, size.height - top) if mirrors_y else (top, bottom)
    return left, top, right - left, bottom - top


def _clipped(box: Box, size: _Size, margin: float = 0) -> Box:
    x, y, width, height = box
    left, top = max(round(x - margin * width), 0), max(round(y - margin * height), 0)
    right = min(round(x + width + margin * width), size.width)
    bottom = min(round(y + height + margin * height), size.height)
    return left, top, right - left, bottom - top


def _area(box: Box) -> int:
    return max(box[2], 0) * max(box[3], 0)


def _usable(
    scan: Scan,
    id_: str,
    boxes: list[tuple[Box, Annotation]],
    size: _Size,
    margin: float,
    columns: pa.Table | None,
) -> Iterator[tuple[Region, Annotation]]:
    """Yield an image's regions, and record the boxes that are left out."""
    seen, counts = set[object](), Counter[Box]()
    for placed, annotation in sorted(boxes, key=lambda pair: (pair[0], pair[1].label or "")):
        box = _clipped(placed, size)
        row = annotation.row or 0
        others = None if columns is None else str(columns[row : row + 1].to_pydict())
        if annotation.is_crowd or min(box[2:]) < 1 or (box, annotation.label, others) in seen:
            reason = _CROWD if annotation.is_crowd else _EMPTY if min(box[2:]) < 1 else _REPEATED
            scan.ignore("box", [id_ + Region.of_box(placed).fragment], reason)
            continue
        seen.add((box, annotation.label, others))
        counts[box] += 1
        region = Region.of_box(box, _clipped(box, size, margin))
        number = f"&n={counts[box]}" if counts[box] > 1 else ""  # the same box, as another class
        yield region._replace(fragment=region.fragment + number), annotation


def _describe(
    scan: Scan, kept: list[Annotation | None], columns: pa.Table | None, label_column: str | None
) -> None:
    """Give the rows their boxes' classes, and a table's other columns."""
    labels = pa.array([box and box.label for box in kept], pa.string())
    if columns is not None and columns.num_columns:
        columns = columns.take(pa.array([box and box.row for box in kept], pa.int64()))
        name = label_column or class_column(columns.column_names)
        if name and name not in columns.column_names:
            hint = choices(name, columns.column_names, "columns")
            raise SpecError(f"Unknown column '{name}' in label_column. {hint}")
        labels, columns = (columns[name], columns.drop_columns(name)) if name else (labels, columns)
        for name in columns.column_names:
            scan.add_column(name, columns[name], "the boxes")
    if (
        labels.type == pa.string()
        and "".join(filter(None, labels.unique().to_pylist())).isdecimal()
    ):
        labels = labels.cast(pa.int64())  # so that numbered classes keep their numbers
    if labels.null_count < len(labels):
        if not (classes := as_labels(labels)):
            raise SpecError("The boxes' classes are neither names nor whole numbers.")
        scan.table, scan.labels = with_column(scan.table, "label", classes[0]), classes[1]
