"""Write in-memory images to the store, so that workers can read them."""

import io
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageOps

from latentry.errors import SpecError
from latentry.images.color import to_rgb
from latentry.images.decode import from_pixels, load, pillow_settings
from latentry.images.pictures import image_bytes
from latentry.images.samples import AS_STORED, PixelOptions, to_eight_bits
from latentry.images.sniff import image_format
from latentry.ingest.natives import native
from latentry.schemas.base import snake_case
from latentry.schemas.project import ImagesSpec, check_split
from latentry.sources.formats.image_arrays import ArrayLayout
from latentry.sources.formats.parquet import DTYPE_COLUMN, SPLIT_COLUMN
from latentry.sources.names import split_word
from latentry.store.fs import locate
from latentry.store.layout import Store
from latentry.support.arrow_ops import conform
from latentry.support.messages import first_line, some
from latentry.support.threads import chunked

_ROW_GROUP_SIZE = 128
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def store_in_memory_source(store: Store, source: Any, spec: ImagesSpec) -> dict[str, str]:
    """Write the source to a file in the store, and return the keys of a spec that reads it.

    The source is an array, a tuple or dict of arrays, an iterable such as a `tf.data.Dataset`, or
    a dict of splits. Of a list of paths, only the list is stored.
    """
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        kind = type(source).__name__
        raise SpecError(f"Cannot read images from a {kind}. Pass a path, array or dataset.")
    store.prepare()
    head, source = _peek(source)
    with (store.inputs / "input").scratch() as path:
        if isinstance(head, str | os.PathLike):
            root = _write_paths(path, list(source))
            return {"path": root, "files": _adopt(store, path, "images.txt")}
        if arrays := _plain_arrays(source):
            with path.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
            return {"path": _adopt(store, path, "images.npz")}
        _write_rows(path, _rows_of_splits(source, spec))
        return {"path": _adopt(store, path, "images.parquet")}


def _adopt(store: Store, path: Path, name: str) -> str:
    stored = store.inputs / locate(path).digest() / name
    if not stored.is_file():
        stored.adopt(path)
    return stored.url


def _peek(source: Any) -> tuple[Any, Any]:
    """Return the first element, if it could be a path, and the source with nothing used up."""
    if isinstance(source, Iterator):
        head = list(islice(source, 1))
        return next(iter(head), None), chain(head, source)
    is_text = getattr(getattr(source, "dtype", None), "kind", None) in ("U", "O")
    may_hold_paths = is_text or isinstance(source, Sequence | Set)
    return (next(iter(source), None) if may_hold_paths else None), source


def _write_paths(path: Path, files: list[Any]) -> str:
    """Write the paths relative to the folder that has them all, and return that folder."""
    if not all(isinstance(file, str | os.PathLike) for file in files):
        raise SpecError("The list mixes paths with other things. Pass only paths, or only images.")
    urls = [locate(file).url for file in files]
    if twice := [url for url, count in Counter(urls).items() if count > 1]:
        raise SpecError(f"The list has {some(twice)} more than once. Give each path once.")
    root = "/".join(posixpath.commonprefix([url.split("/")[:-1] for url in urls])) or "/"
    lines = [url.removeprefix(root).lstrip("/") for url in urls]
    if odd := [line for line in lines if re.search("[\r\n\ud800-\udfff]", line)]:
        raise SpecError(
            f"{some(odd)} cannot be listed, since it is not one line of text. Rename it."
        )
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8-sig")  # whatever `encoding` is
    return root


def _fields(element: Any) -> dict[str, Any]:
    """Return an element's fields by name. A tuple is read as (image, label, ...)."""
    if isinstance(element, tuple):
        names = ["image", "label", *(f"item_{n}" for n in range(2, len(element)))]
        return dict(zip(names, element, strict=False))
    return dict(element) if isinstance(element, Mapping) else {"image": element}


def _plain_arrays(source: Any) -> dict[str, Any] | None:
    """Return an array, or a tuple or dict of them, as named arrays. Return None for the rest."""
    if not (hasattr(source, "dtype") or isinstance(source, tuple | Mapping)):
        return None
    fields = _fields(source)
    if not all(map(_is_array, fields.values())):
        return None
    try:
        arrays = {name: np.asarray(native(array, False)) for name, array in fields.items()}
    except ValueError:
        return None
    if any(array.dtype == object or not array.ndim for array in arrays.values()):
        return None
    if not any(array.ndim > 1 or array.dtype.kind in "SV" for array in arrays.values()):
        return None
    if isinstance(source, tuple):
        _check_lengths(arrays)
    return arrays


def _is_array(value: Any) -> bool:
    """Return whether NumPy can convert it safely, unlike a dataset or a palette image."""
    if isinstance(value, list | range):
        return all(item.mode in ("RGB", "L") for item in value if isinstance(item, Image.Image))
    return hasattr(value, "dtype") or (isinstance(value, tuple) and all(map(np.isscalar, value)))


def _check_lengths(columns: Mapping[str, Any]) -> None:
    lengths = {name: len(v) if isinstance(v, Sized) else None for name, v in columns.items()}
    if len(set(lengths.values())) > 1 or None in lengths.values():
        raise SpecError(f"The arrays need a row for each image, but their lengths are {lengths}.")


def _rows_of_splits(source: Any, spec: ImagesSpec) -> Iterator[dict[str, Any]]:
    """Yield the rows of one dataset, or those of a dict of splits with each one's name."""
    if not isinstance(source, Mapping) or (spec.dataset or "image") in source:
        yield from _rows(source, spec)
        return
    if not any(split_word(str(name)) for name in source):
        fields = some(list(source))
        raise SpecError(
            f"The dict's keys are neither splits nor 'image'. Set dataset= to one of: {fields}."
        )
    for name, dataset in source.items():
        split = check_split(snake_case(str(name)))
        yield from ({**row, SPLIT_COLUMN: split} for row in _rows(dataset, spec))


def _elements(dataset: Any) -> Iterable[Any]:
    """Return a dataset's elements. A tuple or a dict holds columns."""
    is_images = isinstance(dataset, tuple) and all(isinstance(i, Image.Image) for i in dataset)
    if is_images or not isinstance(dataset, tuple | Mapping):
        if isinstance(dataset, str | os.PathLike) or not isinstance(dataset, Iterable):
            raise SpecError(f"A split must be a list, an array or a dataset, not {dataset!r:.80}.")
        return dataset
    _check_lengths(columns := _fields(dataset))
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _rows(dataset: Any, spec: ImagesSpec) -> Iterator[dict[str, Any]]:
    """Yield one row per image, unbatching the elements that are batches."""
    for element in _elements(dataset):
        fields = {name: native(value, False) for name, value in _fields(element).items()}
        key = spec.dataset or "image"
        if key not in fields:
            raise SpecError(f"Unknown field '{key}'. Set dataset= to one of: {', '.join(fields)}.")
        image = fields[key]
        is_batch = isinstance(image, list) or getattr(image, "ndim", 0) == 4
        for values in _unbatch(fields) if is_batch else [fields]:
            dtype = values[key].dtype.name if isinstance(values[key], np.ndarray) else ""
            yield {**values, key: _encode_png(values[key], spec), DTYPE_COLUMN: dtype}


def _unbatch(fields: dict[str, Any]) -> Iterable[dict[str, Any]]:
    """Split a batch into rows. A single value, such as one string, belongs to every row."""
    columns = {
        name: list(_unbatch(value)) if isinstance(value, dict) else value
        for name, value in fields.items()
        if isinstance(value, dict | list | tuple | np.ndarray)
    }
    return (fields | row for row in _elements(columns))


def _encode_png(image: Any, spec: ImagesSpec) -> bytes:
    """Encode an image as PNG, which is lossless and lets sizes differ. A file is kept as it is."""
    options = PixelOptions(spec.value_range, spec.channel_order)
    if isinstance(image, dict) and "bytes" in image:  # Hugging Face's undecoded image
        image = image["bytes"] or image.get("path")
    if isinstance(image, str | os.PathLike):
        if not (file := locate(image)).is_file():
            raise SpecError(f"The image {file} does not exist.")
        image = file.read()
    if isinstance(image, bytes) and (options == AS_STORED or not image_format(image)):
        return image
    if isinstance(image, bytes | Image.Image):
        return image_bytes(_upright(image, options), "png", compress_level=1)
    shape = getattr(image, "shape", ())
    layout = "HW" if len(shape) == 2 else (spec.layout or "HWC").removeprefix("N")
    if len(shape) != len(layout) or ("C" in layout and shape[layout.index("C")] not in (1, 3, 4)):
        raise SpecError(
            f"An element's shape {shape} does not fit the layout {layout}. Set layout=."
        )
    pixels = ArrayLayout("The dataset", layout, spec).pictures(image)[0]
    return image_bytes(from_pixels(pixels), "png", compress_level=1)


@pillow_settings()
def _upright(image: bytes | Image.Image, options: PixelOptions) -> Image.Image:
    """Apply the orientation and the options, and return an image that PNG can hold."""
    try:
        if isinstance(image, bytes):
            opened = Image.open(io.BytesIO(image), formats=[str(image_format(image))])
            return load(opened, options, image)[0]
        upright = ImageOps.exif_transpose(image)
        if upright.mode in _PNG_MODES and options == AS_STORED:
            return upright
        eight_bits = to_eight_bits(upright, options)
    except (OSError, ValueError) as error:
        raise SpecError(f"An image cannot be read: {first_line(error)}.") from None
    return eight_bits if eight_bits.mode in _PNG_MODES else to_rgb(eight_bits, True)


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
