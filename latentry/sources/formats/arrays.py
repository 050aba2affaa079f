"""Find the images, labels and metadata in a file of named arrays, such as .npz or HDF5."""

import math
import posixpath
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.images.decode import Picture
from latentry.images.samples import NEARLY_BLACK
from latentry.ingest.npy import array_files
from latentry.sources.entries import Scan, entries, picture_digest
from latentry.sources.formats.container import Container, NoImagesError
from latentry.sources.formats.image_arrays import ArrayLayout, ImageArray, encoded_images, layouts
from latentry.sources.metadata.columns import column_of_array, scalars
from latentry.sources.metadata.labels import LABEL_WORDS, concatenated, take_label
from latentry.sources.names import is_plain_split, split_word, words
from latentry.support.arrow_ops import BLOCK_ROWS, constant, slices
from latentry.support.digests import digest_rows
from latentry.support.messages import choices, some

_IMAGE_WORDS = {"image", "images", "img", "imgs", "x", "data", "pixels"}
_MAX_CLASSES = 1 << 20
_MAX_METADATA_VALUES = 4096
_NEARLY_BLACK_IF_SCALED = 64  # 14 bits that are stored in 16
_OPTIONS_HINT = (
    "Name the array with dataset (--dataset), and set its layout (--layout) or, if its rows are "
    "flat, their shape (--shape 16x16)."
)


def _words(name: str) -> list[str]:
    """Split an array's base name into words, without its split: `test_set_x` gives `x`."""
    words = re.split(r"[^a-z0-9]+", posixpath.basename(name).lower())
    return [word for word in words if word not in ("set", "") and not is_plain_split(word)]


class Arrays(Container):
    """A file of named arrays."""

    options: ClassVar[tuple[str, ...]] = ("dataset", "layout", "shape")
    _block: tuple[str, int, Any] = ("", 0, ())  # the last read: array name, first row, images

    @abstractmethod
    def arrays(self) -> dict[str, Any]:
        """Return the arrays by name. Each has `shape` and `dtype`, and slices on axis 0."""

    def array(self, name: str) -> Any:
        return self.arrays()[name]

    def warnings(self) -> list[str]:
        """Return warnings about the file as a whole."""
        return []

    def enum_names(self, name: str) -> list[str]:
        """Return the names that an array's own type gives to its values 0, 1 and so on."""
        return []

    def only_column(self, rows: int) -> tuple[Any, list[str]] | None:
        """Return the file's one array with that many rows as a column, with any class names."""
        arrays = self.arrays()
        names = [name for name, array in arrays.items() if _has_rows(array, rows)]
        if len(names) != 1 or (column := _metadata_column(arrays[names[0]], rows)) is None:
            return None
        return column, self.enum_names(names[0]) or _class_names(arrays, rows)

    def array_layouts(self, name: str, array: Any) -> list[ArrayLayout]:
        """Return the ways in which the array can be read as pixels."""
        possible = layouts(array.shape, array.dtype, self.spec)
        return [ArrayLayout(f"{self.file} {name}".strip(), axes, self.spec) for axes in possible]

    def scan(self) -> Scan:
        arrays = self.arrays()
        chosen, ignored = self._choose(arrays)
        others = {name: array for name, array in arrays.items() if name not in chosen}
        used = set(ignored)
        scan = concatenated([self._scan(name, others, used) for name in chosen])
        scan.warnings += self.warnings()
        if unused := [name for name in others if name not in used and _is_label(name)]:
            reason = "no image array in the same group and split has that many rows"
            scan.warnings.append(f"{self.file}: ignored {some(unused)}, because {reason}.")
        if ignored:
            scan.warnings.append(f"{self.file}: read {some(chosen)} and ignored {some(ignored)}.")
        return scan

    def read(self, member: str, position: int, size: int) -> Picture:
        name, start, pictures = self._block
        if name != member or not 0 <= position - start < len(pictures):
            images = self._images(member)
            is_sequential = name == member and position == start + len(pictures)
            stop = min(position + (images.step if is_sequential else 1), len(images))
            _, start, pictures = self._block = member, position, images.read(position, stop)
        picture: Picture = pictures[position - start]
        return picture

    def _candidates(self, name: str, array: Any) -> list[ImageArray]:
        """Return the ways in which the array can be read as image files or as pixels."""
        if encoded := encoded_images(array):
            return [encoded]
        possible = self.array_layouts(name, array)
        return [ImageArray(array, layout, single="N" not in layout.axes) for layout in possible]

    def _images(self, name: str) -> ImageArray:
        """Return the array as images. Raise unless there is exactly one way to read it."""
        array = self.array(name)
        candidates = self._candidates(name, array)
        subject = f"{self.file} {name}".strip() + f" has the shape {array.shape}"
        if len(candidates) == 1:
            candidates[0].check_limits(subject)
            return candidates[0]
        if candidates:
            axes = " or ".join(images.layout.axes for images in candidates if images.layout)
            raise SpecError(f"{subject}, which may be {axes}. Choose one with layout (--layout).")
        raise SpecError(f"{subject}, not that of images with 1, 3 or 4 channels. {_OPTIONS_HINT}")

    def _choose(self, arrays: dict[str, Any]) -> tuple[list[str], list[str]]:
        """Return the names of the image arrays to read, and of those to ignore."""
        if wanted := self.spec.dataset:
            named = [n for n in arrays if wanted.strip("/") in (n, posixpath.basename(n))]
            if not named:
                available = choices(wanted, arrays, "arrays")
                raise NoImagesError(f"Unknown array '{wanted}' in {self.file}. {available}")
            return named, []
        candidates = {name: self._candidates(name, array) for name, array in arrays.items()}
        usable = [name for name in arrays if candidates[name]]
        if not usable:
            shapes = [f"{n} {array.shape} {array.dtype}".strip() for n, array in arrays.items()]
            listed, hints = some(shapes, 20) or "nothing", [_OPTIONS_HINT, *self.warnings()]
            if list(arrays) == [""]:
                hints.append("If these are labels, save them in one .npz with their images.")
            problem = f"{self.file} has no array of images. It holds: {listed}."
            raise NoImagesError(" ".join([problem, *hints]))
        hinted = [name for name in usable if _IMAGE_WORDS & set(_words(name))]
        single = {name for name in usable if candidates[name][0].single}
        # Prefer one array per split. Failing that, take arrays that each hold a single image.
        options = [names for names in (usable, hinted) if _one_per_split(names)]
        options += [names for names in (hinted, usable) if single.issuperset(names)]
        # The groups of arrays with one name are classes, and a pattern says what any name means.
        options += [
            names for names in (hinted, usable) if len({*map(posixpath.basename, names)}) == 1
        ]
        options += [usable] if self.spec.pattern else []
        if chosen := next(filter(None, options), None):
            return chosen, [name for name in usable if name not in chosen]
        problem = f"{self.file} has several arrays of images: {some(usable)}."
        raise SpecError(f"{problem} Choose one with dataset (--dataset).")

    def _scan(self, name: str, others: dict[str, Any], used: set[str]) -> Scan:
        """Scan one array of images, and add the arrays that it takes metadata from to `used`."""
        count = len(images := self._images(name))
        digests, warnings = self._digests(images, f"{self.file} {name}".strip()), []
        metadata = {}
        siblings = _siblings(name, images, others)
        used.update(siblings)
        beside = [(column, _metadata_column(others[n], count)) for n, column in siblings.items()]
        for column, values in [*_other_cells(images), *beside]:
            if values is None:
                reason = "it is too large for metadata or has an unsupported type"
                warnings.append(f"{self.file}: ignored {column}, because {reason}.")
            else:
                metadata[column] = values
        columns = {
            "id": _numbered_ids(name, count),
            "image": digests,
            "member": constant(name, count),
            "position": pa.array(np.arange(count)),
        }
        listed = _class_names(others, count)
        classes: dict[str, Sequence[str]] = dict.fromkeys(metadata, listed)
        classes |= {column: self.enum_names(n) or listed for n, column in siblings.items()}
        scan = Scan(entries(columns, metadata), warnings=warnings, classes=classes)
        scan.array_dtypes = [images.array.dtype.name] if images.layout else []
        take_label(scan, self.spec.label_column)
        return scan

    def _digests(self, images: ImageArray, subject: str) -> Any:
        """Return the images' digests. Raise if the default range makes them all nearly black."""
        digests, brightest = [], 0
        for start in range(0, len(images) if self.hashes else 1, images.step):
            pictures = images.read(start, min(start + images.step, len(images)))
            if images.layout:
                digests.append(pa.array(digest_rows(pictures)))
                brightest = max(brightest, int(pictures.max()))
            else:
                digests.append(pa.array(picture_digest(p, self.pixel_options) for p in pictures))
        is_scaled = images.array.dtype != np.uint8
        is_dark = (
            brightest <= _NEARLY_BLACK_IF_SCALED if is_scaled else 0 < brightest <= NEARLY_BLACK
        )
        if self.hashes and images.layout and is_dark and not self.spec.value_range:
            raise SpecError(
                f"{subject} would be nearly black: its brightest pixel is {brightest} of 255. Set "
                "its values of black and white with value_range (--value-range LOW HIGH)."
            )
        return pa.chunked_array(digests) if self.hashes else constant("", len(images))


class NumpyFile(Arrays):
    name = "numpy"
    suffixes = r"\.np[yz]$"

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return head.startswith(b"\x93NUMPY") or (head.startswith(b"PK") and name.endswith(".npz"))

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        return self.enter_context(array_files(self.file))

    def arrays(self) -> dict[str, Any]:
        return self._arrays


def _numbered_ids(name: str, count: int) -> Any:
    """Return the ids `name/0`, `name/1` and so on, built a block at a time."""
    blocks = slices(pa.array(np.arange(count)), BLOCK_ROWS)
    prefix = f"{name}/".lstrip("/")
    ids = (pc.binary_join_element_wise(prefix, rows.cast(pa.string()), "") for rows in blocks)
    return pa.chunked_array(ids, pa.string())


def _one_per_split(names: list[str]) -> bool:
    return len(set(map(split_word, names))) == len(names)


def _class_names(others: dict[str, Any], rows: int) -> list[str]:
    """Return the class names from an array such as `classes` or `label_names`, if there is one."""
    for name, array in others.items():
        is_list = len(array.shape) == 1 and array.shape[0] != rows and array.dtype.kind in "OSU"
        if (
            is_list
            and array.shape[0] <= _MAX_CLASSES
            and ("class" in name.lower() or "label_names" in name.lower())
        ):
            names = column_of_array(array[:])
            return [] if names is None or names.type != pa.string() else list(names.to_pylist())
    return []


def _other_cells(images: ImageArray) -> Iterator[tuple[str, Any]]:
    """Yield the other cells of compound or two-dimensional rows as (name, column) pairs."""
    if images.cell is None:
        return
    array, fields = images.array, images.array.dtype.names
    cells = [cell for cell in fields or range(array.shape[1]) if cell != images.cell]
    blocks = (array[start : start + 256] for start in range(0, len(images), 256))
    rows = [[copy(row[cell]) for cell in cells] for block in blocks for row in block]
    for cell, values in zip(cells, zip(*rows, strict=True), strict=True):
        if fields and array.dtype[cell].base.kind in "biuf":
            column = np.array(values)
        else:  # in rows of variable-length bytes, a name is bytes too
            is_bytes = getattr(values[0], "dtype", None) == np.uint8
            column = np.fromiter(map(bytes, values) if is_bytes else values, object)
        yield str(cell) if fields else f"cell_{cell}", column_of_array(column)


def _siblings(name: str, images: ImageArray, others: dict[str, Any]) -> dict[str, str]:
    """Map the arrays with a row per image, in the same group and split, to their column names."""
    return {
        other: _parse_name(other)[1]
        for other, array in others.items()
        if _parse_name(other)[0] == _parse_name(name)[0]
        and not images.single
        and _has_rows(array, len(images))
    }


def _has_rows(array: Any, rows: int) -> bool:
    return bool(array.shape == (1, rows) or array.shape[:1] == (rows,))


def _parse_name(name: str) -> tuple[tuple[str, str | None], str]:
    """Return an array's (group, split) and column name: `labels/train` is `labels` in train."""
    group, base = posixpath.split(name)
    if len(words(base)) == 1 and split_word(base) and group:
        group, base = posixpath.split(group)
    column = ("_".join(_words(base)) or base) if split_word(base) else base
    return (group, split_word(name)), column


def _is_label(name: str) -> bool:
    return _parse_name(name)[1].lower() in LABEL_WORDS


def _metadata_column(array: Any, rows: int) -> Any:
    """Convert an array with a row per image to a column. Return None if it is unsuitable."""
    if array.shape == (1, rows):
        return column_of_array(scalars(array[:].T))
    too_large = math.prod(array.shape[1:]) > _MAX_METADATA_VALUES
    return None if too_large else column_of_array(scalars(array[:]))
