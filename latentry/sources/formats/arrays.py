"""Find the images, labels and metadata in a file of named arrays, such as .npz or HDF5."""

import math
import posixpath
import re
from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import SpecError
from latentry.images.decode import Picture
from latentry.ingest.npy import array_files
from latentry.sources.entries import Scan, entries, picture_digest
from latentry.sources.formats.container import Container
from latentry.sources.formats.image_arrays import ArrayLayout, ImageArray, encoded_images, layouts
from latentry.sources.metadata.columns import column_of_array, scalars
from latentry.sources.metadata.labels import LABEL_WORDS, concatenated, take_label
from latentry.sources.metadata.splits import SPLIT_NAMES, split_in_name
from latentry.support.messages import choices, some

_IMAGE_WORDS = {"image", "images", "img", "imgs", "x", "data", "pixels"}
_MAX_CLASSES = 1 << 20
_MAX_METADATA_VALUES = 4096
_NEARLY_BLACK = 64
_OPTIONS_HINT = (
    "Name the array with dataset (--dataset), and set its layout (--layout) or, if its rows are "
    "flat, their shape (--shape 16x16)."
)


def _words(name: str) -> list[str]:
    """Split an array's base name into words, without its split: `test_set_x` gives `x`."""
    words = re.split(r"[^a-z0-9]+", posixpath.basename(name).lower())
    return [word for word in words if word not in (*SPLIT_NAMES, "set", "")]


class Arrays(Container):
    """A file of named arrays."""

    _block: tuple[str, int, Any] = ("", 0, ())  # the last read: array name, first row, images

    @abstractmethod
    def arrays(self) -> dict[str, Any]:
        """Return the arrays by name. Each has `shape` and `dtype`, and slices on axis 0."""

    def array(self, name: str) -> Any:
        return self.arrays()[name]

    def warnings(self) -> list[str]:
        """Return warnings about the file as a whole."""
        return []

    def array_layouts(self, name: str, array: Any) -> list[ArrayLayout]:
        """Return the ways in which the array can be read as pixels."""
        possible = layouts(array.shape, array.dtype, self.spec)
        return [ArrayLayout(f"{self.file} {name}".strip(), axes, self.spec) for axes in possible]

    def scan(self) -> Scan:
        arrays = self.arrays()
        chosen, ignored = self._choose(arrays)
        splits = {name: _split_of(name, by_base_name=len(chosen) > 1) for name in chosen}
        others = {name: array for name, array in arrays.items() if name not in chosen}
        used = set(ignored)
        scan = concatenated([self._scan(name, splits[name], others, used) for name in chosen])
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
                raise SpecError(f"Unknown array '{wanted}' in {self.file}. {available}")
            return named, []
        candidates = {name: self._candidates(name, array) for name, array in arrays.items()}
        usable = [name for name in arrays if candidates[name]]
        if not usable:
            shapes = [f"{n} {array.shape} {array.dtype}".strip() for n, array in arrays.items()]
            listed, hints = some(shapes, 20) or "nothing", [_OPTIONS_HINT, *self.warnings()]
            if list(arrays) == [""]:
                hints.append("If these are labels, save them in one .npz with their images.")
            problem = f"{self.file} has no array of images. It holds: {listed}."
            raise SpecError(" ".join([problem, *hints]))
        hinted = [name for name in usable if _IMAGE_WORDS & set(_words(name))]
        single = {name for name in usable if candidates[name][0].single}
        # Prefer one array per split. Failing that, take arrays that each hold a single image.
        options = [names for names in (usable, hinted) if _one_per_split(names)]
        options += [names for names in (hinted, usable) if single.issuperset(names)]
        if chosen := next(filter(None, options), None):
            return chosen, [name for name in usable if name not in chosen]
        problem = f"{self.file} has several arrays of images: {some(usable)}."
        raise SpecError(f"{problem} Choose one with dataset (--dataset).")

    def _scan(self, name: str, split: str | None, others: dict[str, Any], used: set[str]) -> Scan:
        """Scan one array of images, and add the arrays that it takes metadata from to `used`."""
        images, digests, brightest = self._images(name), [], 0
        for start in range(0, len(images), images.step):
            pictures = images.read(start, min(start + images.step, len(images)))
            digests.append(pa.array(list(map(picture_digest, pictures))))
            brightest = max(brightest, int(pictures.max()) if images.layout else 255)
        count, warnings = len(images), []
        if brightest < _NEARLY_BLACK and (images.array.dtype != np.uint8 or brightest <= 16):
            warnings.append(
                f"{self.file} {name} is nearly black: its brightest pixel is {brightest} of 255. "
                "If that is wrong, set value_range (--value-range LOW HIGH)."
            )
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
            "id": [f"{name}/{row}".lstrip("/") for row in range(count)],
            "image": pa.concat_arrays(digests),
            "split": pa.repeat(pa.scalar(split, pa.string()), count),
            "member": pa.repeat(name, count),
            "position": pa.array(np.arange(count)),
        }
        chosen = self.spec.label_column
        names = take_label(metadata, columns, chosen, lambda _: _class_names(others, count))
        return Scan(entries(columns, metadata), names, warnings)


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


def _split_of(name: str, by_base_name: bool) -> str | None:
    """Return the split that the array's groups name, or else, if allowed, its base name."""
    if groups := [group for group in name.lower().split("/")[:-1] if group in SPLIT_NAMES]:
        return groups[0]
    return split_in_name(posixpath.basename(name)) if by_base_name else None


def _one_per_split(names: list[str]) -> bool:
    return len({_split_of(name, by_base_name=True) for name in names}) == len(names)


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
        and (array.shape == (1, len(images)) or array.shape[:1] == (len(images),))
    }


def _parse_name(name: str) -> tuple[tuple[str, str | None], str]:
    """Return an array's (group, split) and column name: `labels/train` is `labels` in train."""
    group, base = posixpath.split(name)
    if base.lower() in SPLIT_NAMES and group:
        group, base = posixpath.split(group)
    column = ("_".join(_words(base)) or base) if split_in_name(base) else base
    return (group, split_in_name(name)), column


def _is_label(name: str) -> bool:
    return _parse_name(name)[1].lower() in LABEL_WORDS


def _metadata_column(array: Any, rows: int) -> Any:
    """Convert an array with a row per image to a column. Return None if it is unsuitable."""
    if array.shape == (1, rows):
        return column_of_array(scalars(array[:].T))
    too_large = math.prod(array.shape[1:]) > _MAX_METADATA_VALUES
    return None if too_large else column_of_array(scalars(array[:]))
