"""Images that exist only in memory go into the store first, so that workers can read them."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageOps

from latentry.errors import SpecError
from latentry.images.color import to_rgb
from latentry.images.pictures import image_bytes
from latentry.ingest.natives import native
from latentry.schemas.project import ImagesSpec
from latentry.sources.formats.image_arrays import ArrayLayout
from latentry.store.fs import Location, locate
from latentry.store.layout import Store
from latentry.support.arrow_ops import conform
from latentry.support.messages import first_line
from latentry.support.threads import chunked

_ROWS_IN_A_GROUP = 128
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def spool(store: Store, source: Any, spec: ImagesSpec) -> Location:
    """For an array, a tuple or dict of arrays, or an iterable such as a `tf.data.Dataset`."""
    store.prepare()
    with (store.inputs / "input").scratch() as path:
        if hasattr(source, "dtype") or isinstance(source, tuple | Mapping):
            name = "images.npz"
            with path.open("wb") as file:
                np.savez(file, allow_pickle=False, **_arrays(source))
        elif isinstance(source, Iterable):
            name = "images.parquet"
            _write_rows(path, _rows(source, spec))
        else:
            raise SpecError(
                f"A {type(source).__name__} is no source. Give a path, an array or a dataset."
            )
        kept = store.inputs / locate(path).digest() / name
        if not kept.is_file():
            kept.adopt(path)
    return kept


def _named(element: Any) -> dict[str, Any]:
    if isinstance(element, tuple):
        names = ["image", "label", *(f"item_{n}" for n in range(2, len(element)))]
        return dict(zip(names, element, strict=False))
    return dict(element) if isinstance(element, Mapping) else {"image": element}


def _arrays(source: Any) -> dict[str, Any]:
    try:
        arrays = {name: np.asarray(native(each, False)) for name, each in _named(source).items()}
    except ValueError:
        arrays = {"": np.empty(0, object)}
    if any(each.dtype == object or not each.ndim for each in arrays.values()):
        raise SpecError(
            "These are not plain arrays. Give a list of images, or one split's dataset."
        )
    lengths = {name: len(each) for name, each in arrays.items()}
    if isinstance(source, tuple) and len(set(lengths.values())) > 1:
        raise SpecError(f"The arrays must have a row for each image, but their rows are {lengths}.")
    return arrays


def _rows(elements: Iterable[Any], spec: ImagesSpec) -> Iterator[dict[str, Any]]:
    for element in elements:
        fields = {name: native(each, False) for name, each in _named(element).items()}
        key = spec.dataset or "image"
        if key not in fields:
            raise SpecError(
                f"The elements have {', '.join(fields)}. Name the images with dataset=."
            )
        image = fields[key]
        is_batch = isinstance(image, list) or getattr(image, "ndim", 0) == 4
        for row in range(len(image)) if is_batch else [None]:
            values = fields if row is None else {name: each[row] for name, each in fields.items()}
            yield {**values, key: _encoded(values[key], spec)}


def _encoded(image: Any, spec: ImagesSpec) -> bytes:
    """As PNG, which loses nothing and lets each image have its own size."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        fitting = upright if upright.mode in _PNG_MODES else to_rgb(upright, True)[0]
        return image_bytes(fitting, "png", compress_level=1)
    shape = getattr(image, "shape", ())
    layout = "HW" if len(shape) == 2 else (spec.layout or "HWC").removeprefix("N")
    if len(shape) != len(layout) or ("C" in layout and shape[layout.index("C")] not in (1, 3, 4)):
        raise SpecError(f"An element of shape {shape} is no {layout} image. Give its layout=.")
    pixels = ArrayLayout("The dataset", layout, spec).pictures(image)[0]
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return image_bytes(picture, "png", compress_level=1)


def _write_rows(path: Path, rows: Iterator[dict[str, Any]]) -> None:
    def column(values: list[Any]) -> Any:
        return pa.array(
            [each.tolist() if getattr(each, "ndim", 0) > 1 else each for each in values]
        )

    def table(group: list[dict[str, Any]]) -> pa.Table:
        names = {name: None for row in group for name in row}
        return pa.table({name: column([row.get(name) for row in group]) for name in names})

    groups = map(table, chunked(rows, _ROWS_IN_A_GROUP))
    try:
        if (first := next(groups, None)) is None:
            raise SpecError("The source holds no images. If it is a generator, it may be used up.")
        with pq.ParquetWriter(path, first.schema, compression="none") as writer:
            for group in chain([first], groups):
                if late := sorted(set(group.column_names) - set(first.column_names)):
                    raise SpecError(
                        f"Only later elements have the field {late[0]}. Give it to all."
                    )
                writer.write_table(conform(group, first.schema))
    except pa.ArrowException as error:
        raise SpecError(f"The elements' fields have no one type: {first_line(error)}") from None
