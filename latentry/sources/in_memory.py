"""Write in-memory images to the store, so that workers can read them."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageOps

from latentry.errors import SpecError
from latentry.images.color import to_eight_bits, to_rgb
from latentry.images.decode import from_pixels
from latentry.images.pictures import image_bytes
from latentry.ingest.natives import native
from latentry.schemas.project import ImagesSpec
from latentry.sources.formats.image_arrays import ArrayLayout
from latentry.store.fs import Location, locate
from latentry.store.layout import Store
from latentry.support.arrow_ops import conform
from latentry.support.messages import first_line
from latentry.support.threads import chunked

_ROW_GROUP_SIZE = 128
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def store_in_memory_source(store: Store, source: Any, spec: ImagesSpec) -> Location:
    """Write the source to a file in the store, and return the file.

    The source is an array, a tuple or dict of arrays, or an iterable such as a `tf.data.Dataset`.
    """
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
            kind = type(source).__name__
            raise SpecError(f"Cannot read images from a {kind}. Pass a path, array or dataset.")
        stored = store.inputs / locate(path).digest() / name
        if not stored.is_file():
            stored.adopt(path)
    return stored


def _fields(element: Any) -> dict[str, Any]:
    """Return an element's fields by name. A tuple is read as (image, label, ...)."""
    if isinstance(element, tuple):
        names = ["image", "label", *(f"item_{n}" for n in range(2, len(element)))]
        return dict(zip(names, element, strict=False))
    return dict(element) if isinstance(element, Mapping) else {"image": element}


def _arrays(source: Any) -> dict[str, Any]:
    try:
        arrays = {name: np.asarray(native(array, False)) for name, array in _fields(source).items()}
    except ValueError:
        arrays = {"": np.empty(0, object)}
    if any(array.dtype == object or not array.ndim for array in arrays.values()):
        raise SpecError("These are not plain arrays. Pass a list of images or one split's dataset.")
    lengths = {name: len(array) for name, array in arrays.items()}
    if isinstance(source, tuple) and len(set(lengths.values())) > 1:
        raise SpecError(f"The arrays need a row for each image, but their lengths are {lengths}.")
    return arrays


def _rows(elements: Iterable[Any], spec: ImagesSpec) -> Iterator[dict[str, Any]]:
    """Yield one row per image, unbatching the elements that are batches."""
    for element in elements:
        fields = {name: native(value, False) for name, value in _fields(element).items()}
        key = spec.dataset or "image"
        if key not in fields:
            raise SpecError(f"Unknown field '{key}'. Set dataset= to one of: {', '.join(fields)}.")
        image = fields[key]
        is_batch = isinstance(image, list) or getattr(image, "ndim", 0) == 4
        for row in range(len(image)) if is_batch else [None]:
            values = fields if row is None else {name: value[row] for name, value in fields.items()}
            yield {**values, key: _encode_png(values[key], spec)}


def _encode_png(image: Any, spec: ImagesSpec) -> bytes:
    """Encode an image as PNG, which is lossless and lets sizes differ. Bytes are kept as is."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        converted = (
            upright if upright.mode in _PNG_MODES else to_rgb(to_eight_bits(upright)[0], True)
        )
        return image_bytes(converted, "png", compress_level=1)
    shape = getattr(image, "shape", ())
    layout = "HW" if len(shape) == 2 else (spec.layout or "HWC").removeprefix("N")
    if len(shape) != len(layout) or ("C" in layout and shape[layout.index("C")] not in (1, 3, 4)):
        raise SpecError(
            f"An element's shape {shape} does not fit the layout {layout}. Set layout=."
        )
    pixels = ArrayLayout("The dataset", layout, spec).pictures(image)[0]
    return image_bytes(from_pixels(pixels), "png", compress_level=1)


def _write_rows(path: Path, rows: Iterator[dict[str, Any]]) -> None:
    def cell(value: Any) -> Any:
        return value.tolist() if getattr(value, "ndim", 0) > 1 else value

    def table(group: list[dict[str, Any]]) -> pa.Table:
        names = {name: None for row in group for name in row}
        return pa.table({name: pa.array([cell(row.get(name)) for row in group]) for name in names})

    groups = map(table, chunked(rows, _ROW_GROUP_SIZE))
    try:
        if (first := next(groups, None)) is None:
            raise SpecError(
                "The source holds no images. If it is a generator, it may be exhausted."
            )
        with pq.ParquetWriter(path, first.schema, compression="none") as writer:
            for group in chain([first], groups):
                if late := sorted(set(group.column_names) - set(first.column_names)):
                    raise SpecError(f"Only later elements have the field {late[0]}. Add it to all.")
                writer.write_table(conform(group, first.schema))
    except pa.ArrowException as error:
        raise SpecError(f"A field's type varies between elements: {first_line(error)}") from None
