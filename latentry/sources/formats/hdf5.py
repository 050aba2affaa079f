"""HDF5 files, MATLAB v7.3 among them."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any
from uuid import uuid4

import h5py
import numpy as np

from latentry.errors import SpecError
from latentry.sources.formats.arrays import Arrays
from latentry.sources.formats.image_arrays import ArrayLayout
from latentry.store.fs import Disk
from latentry.support.messages import first_line, some


class Hdf5(Arrays):
    name = "hdf5"
    suffixes = r"\.(h5|hdf5?|he5|mat)$"

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return any(head.startswith(b"\x89HDF\r\n\x1a\n", at) for at in (0, 512, 1024, 2048))

    def context(self) -> object:
        return uuid4().hex if self.spec.follow_external else None  # other files may have changed

    def arrays(self) -> dict[str, Any]:
        return {name: self.array(name) for name, inside in self._contents.items() if inside}

    def array(self, name: str) -> Any:
        dataset = self._root[name]
        if isinstance(palettes := dataset.attrs.get("PALETTE"), h5py.Reference | np.ndarray):
            return self._root[np.ravel(palettes)[0]][()][dataset[()]]
        return dataset

    def remarks(self) -> list[str]:
        if not (outside := [name for name, inside in self._contents.items() if not inside]):
            return []
        return [
            f"In {self.file.name}, {some(outside)} may read other files, and so was passed over. "
            "Allow that with follow_external (--follow-external)."
        ]

    def array_layouts(self, name: str, array: Any) -> list[ArrayLayout]:
        readings, attributes = super().array_layouts(name, array), self._root[name].attrs
        if self.spec.layout or self.spec.shape:
            return [replace(each, transposed="MATLAB_class" in attributes) for each in readings]
        single = ArrayLayout(f"{self.file} {name}", "HW", self.spec)
        if "MATLAB_class" in attributes:
            if len(array.shape) == 2 and min(array.shape) >= 16 and array.dtype.kind in "iuf":
                readings = [single]
            colour = [each for each in readings if each.axes in ("CHW", "NCHW")]
            return [replace(each, transposed=True) for each in colour or readings]
        if attributes.get("CLASS") in (b"IMAGE", "IMAGE"):  # HDF5's own convention for one image
            return [single] if len(array.shape) == 2 else [r for r in readings if "N" not in r.axes]
        return readings

    @cached_property
    def _root(self) -> h5py.File:
        # By path where there is one, so that links to other files have a folder to start from.
        source = (
            self.file.path if isinstance(self.file, Disk) else self.enter_context(self.file.open())
        )
        try:
            try:
                return self.enter_context(h5py.File(source, "r"))
            except BlockingIOError:
                raise SpecError(
                    f"Another program is writing {self.file}. Close it there first."
                ) from None
        except OSError as error:
            raise SpecError(f"{self.file} is a damaged HDF5 file: {first_line(error)}") from None

    @cached_property
    def _contents(self) -> dict[str, bool]:
        """Every dataset, and whether it may be read."""
        return dict(self._walk(self._root, "", {self._root.id}))

    def _walk(self, group: h5py.Group, path: str, above: set[Any]) -> Iterator[tuple[str, bool]]:
        for key in group:
            name, link = posixpath.join(path, key), group.get(key, getlink=True)
            # A soft link can lead through an external one.
            if not (isinstance(link, h5py.HardLink) or self.spec.follow_external):
                yield name, False
            elif (item := group.get(key)) is None:
                raise SpecError(f"In {self.file}, the link {name} leads nowhere. Restore its file.")
            elif isinstance(item, h5py.Group) and item.id not in above and not key.startswith("#"):
                yield from self._walk(item, name, above | {item.id})
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                elsewhere = item.is_virtual or item.external
                if item.is_virtual and self.spec.follow_external:
                    self._check_sources(name, item)
                yield name, self.spec.follow_external or not elsewhere

    def _check_sources(self, name: str, dataset: h5py.Dataset) -> None:
        """HDF5 would read what is missing as zeros."""
        for source in dataset.virtual_sources():
            own = source.file_name == "."
            path = (
                dataset.file.filename
                if own
                else posixpath.join(self.file.parent.url, source.file_name)
            )
            try:
                with h5py.File(path, "r") as file:
                    file[source.dset_name]
            except (OSError, KeyError):
                raise SpecError(
                    f"In {self.file}, {name} draws on {source.dset_name} of {path}, which is "
                    "missing."
                ) from None
