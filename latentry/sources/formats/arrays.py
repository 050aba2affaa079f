"""Files of named arrays: finds the images among them, and the labels and metadata beside."""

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
_MOST_METADATA_VALUES = 4096
_DARK = 64
_OPTIONS = (
    "Name the array with dataset (--dataset), and give its layout (--layout) or, if its rows are "
    "flat, their shape (--shape 16x16)."
)


def words(name: str) -> list[str]:
    """Of an array's own name, without the split: `test_set_x` gives `x`."""
    found = re.split(r"[^a-z0-9]+", posixpath.basename(name).lower())
    return [word for word in found if word not in (*SPLIT_NAMES, "set", "")]


class Arrays(Container):
    _block: tuple[str, int, Any] = ("", 0, ())

    @abstractmethod
    def arrays(self) -> dict[str, Any]:
        """By name. Each has a `shape` and a `dtype`, and slices on its first axis."""

    def array(self, name: str) -> Any:
        return self.arrays()[name]

    def remarks(self) -> list[str]:
        return []

    def array_layouts(self, name: str, array: Any) -> list[ArrayLayout]:
        found = layouts(array.shape, array.dtype, self.spec)
        return [ArrayLayout(f"{self.file} {name}".strip(), each, self.spec) for each in found]

    def scan(self) -> Scan:
        arrays = self.arrays()
        chosen, passed = self._choose(arrays)
        splits = {name: _split_of(name, by_own_name=len(chosen) > 1) for name in chosen}
        others = {name: array for name, array in arrays.items() if name not in chosen}
        used = set(passed)
        scan = concatenated([self._scan(name, splits[name], others, used) for name in chosen])
        scan.warnings += self.remarks()
        if unused := [name for name in others if name not in used and _is_label(name)]:
            scan.warnings.append(
                f"{self.file}: passed over {some(unused)}, for lack of a row for each image "
                "beside it."
            )
        if passed:
            scan.warnings.append(f"{self.file}: the images are {some(chosen)}, not {some(passed)}.")
        return scan

    def read(self, member: str, position: int, size: int) -> Picture:
        name, start, pictures = self._block
        if name != member or not 0 <= position - start < len(pictures):
            images = self._images(member)
            reads_on = name == member and position == start + len(pictures)
            stop = min(position + (images.step if reads_on else 1), len(images))
            _, start, pictures = self._block = member, position, images.read(position, stop)
        picture: Picture = pictures[position - start]
        return picture

    def _candidates(self, name: str, array: Any) -> list[ImageArray]:
        if encoded := encoded_images(array):
            return [encoded]
        readings = self.array_layouts(name, array)
        return [ImageArray(array, each, single="N" not in each.axes) for each in readings]

    def _images(self, name: str) -> ImageArray:
        array = self.array(name)
        candidates = self._candidates(name, array)
        if len(candidates) == 1:
            return candidates[0]
        what = f"{self.file} {name}".strip() + f" has the shape {array.shape}"
        if candidates:
            readings = " or ".join(each.layout.axes for each in candidates if each.layout)
            raise SpecError(f"{what}, which may be {readings}. Say which with layout (--layout).")
        raise SpecError(f"{what}, which does not read as images of 1, 3 or 4 channels. {_OPTIONS}")

    def _choose(self, arrays: dict[str, Any]) -> tuple[list[str], list[str]]:
        """The arrays to read, and those that a guess has passed over."""
        if wanted := self.spec.dataset:
            named = [n for n in arrays if wanted.strip("/") in (n, posixpath.basename(n))]
            if not named:
                raise SpecError(
                    f"{self.file} has no array {wanted}. {choices(wanted, arrays, 'arrays')}"
                )
            return named, []
        found = {n: each for n, array in arrays.items() if (each := self._candidates(n, array))}
        if not found:
            listed = some(
                [f"{n} {array.shape} {array.dtype}".strip() for n, array in arrays.items()], 20
            )
            remarks = "".join(f" {each}" for each in self.remarks())
            if list(arrays) == [""]:
                remarks += " If these are labels, save them in one .npz with their images."
            raise SpecError(
                f"{self.file} has no array of images. It holds: {listed or 'nothing'}. "
                f"{_OPTIONS}{remarks}"
            )
        hinted = [name for name in found if _IMAGE_WORDS & set(words(name))]
        one_a_split = [
            names
            for names in (list(found), hinted)
            if len({_split_of(n, True) for n in names}) == len(names)
        ]
        one_an_array = [
            names for names in (hinted, list(found)) if all(found[n][0].single for n in names)
        ]
        if names := next(filter(None, one_a_split + one_an_array), None):
            return names, [name for name in found if name not in names]
        raise SpecError(
            f"{self.file} has several arrays of images: {some(found)}. Choose one with dataset "
            "(--dataset)."
        )

    def _scan(self, name: str, split: str | None, others: dict[str, Any], used: set[str]) -> Scan:
        images, digests, brightest = self._images(name), [], 0
        for start in range(0, len(images), images.step):
            pictures = images.read(start, min(start + images.step, len(images)))
            digests.append(pa.array(list(map(picture_digest, pictures))))
            brightest = max(brightest, int(pictures.max()) if images.layout else 255)
        count, warnings = len(images), []
        if brightest < _DARK and (images.array.dtype != np.uint8 or brightest <= 16):
            warnings.append(
                f"{self.file} {name} is nearly black: its brightest pixel is {brightest} of 255. "
                "If that is wrong, set value_range (--value-range LOW HIGH)."
            )
        metadata = {}
        siblings = _siblings(name, images, others)
        used.update(siblings)
        beside = [(column, _per_row(others[other], count)) for other, column in siblings.items()]
        for column, values in [*_other_cells(images), *beside]:
            if values is None:
                warnings.append(
                    f"{self.file}: passed over {column}, which is too large or odd for metadata."
                )
            else:
                metadata[column] = values
        columns = {
            "id": [f"{name}/{row}".lstrip("/") for row in range(count)],
            "image": pa.concat_arrays(digests),
            "split": pa.repeat(pa.scalar(split, pa.string()), count),
            "member": pa.repeat(name, count),
            "position": pa.array(np.arange(count)),
        }
        names = take_label(
            metadata, columns, self.spec.label_column, lambda _: _class_names(others, count)
        )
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


def _split_of(name: str, by_own_name: bool) -> str | None:
    groups = [each.lower() for each in name.split("/")[:-1] if each.lower() in SPLIT_NAMES]
    return groups[0] if groups else split_in_name(posixpath.basename(name)) if by_own_name else None


def _class_names(others: dict[str, Any], rows: int) -> list[str]:
    for name, array in others.items():
        is_list = len(array.shape) == 1 and array.shape[0] != rows and array.dtype.kind in "OSU"
        if is_list and ("class" in name.lower() or "label_names" in name.lower()):
            names = column_of_array(array[:])
            return (
                list(names.to_pylist()) if names is not None and names.type == pa.string() else []
            )
    return []


def _other_cells(images: ImageArray) -> Iterator[tuple[str, Any]]:
    """Of a compound or two-dimensional row that has the image in one cell."""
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
    """The arrays of the same group and split that have a row for each image, and their columns."""
    return {
        other: _place(other)[1]
        for other, array in others.items()
        if _place(other)[0] == _place(name)[0]
        and not images.single
        and (array.shape == (1, len(images)) or array.shape[:1] == (len(images),))
    }


def _place(name: str) -> tuple[tuple[str, str | None], str]:
    """Its group and split, and what it is called there: `labels/train` is `labels` in train."""
    group, own = posixpath.split(name)
    if own.lower() in SPLIT_NAMES and group:
        group, own = posixpath.split(group)
    column = "_".join(words(own)) or own if split_in_name(own) else own
    return (group, split_in_name(name)), column


def _is_label(name: str) -> bool:
    return _place(name)[1].lower() in LABEL_WORDS


def _per_row(array: Any, rows: int) -> Any:
    if array.shape == (1, rows):
        return column_of_array(scalars(array[:].T))
    too_large = math.prod(array.shape[1:]) > _MOST_METADATA_VALUES
    return None if too_large else column_of_array(scalars(array[:]))
