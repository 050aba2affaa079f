"""Read HDF5 files, including MATLAB v7.3 files."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any
from uuid import uuid4

import h5py
import numpy as np

from latentry.errors import SpecError
from latentry.sources.entries import Scan
from latentry.sources.formats.arrays import Arrays
from latentry.sources.formats.image_arrays import ArrayLayout
from latentry.sources.metadata.labels import MAX_NUMBERED_CLASSES
from latentry.store.fs import Disk
from latentry.support.imports import install_hint
from latentry.support.messages import first_line, some


class Hdf5(Arrays):
    name = "hdf5"
    suffixes = r"\.(h5|hdf5?|he5|mat)$"
    options = (*Arrays.options, "follow_external")

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return any(head.startswith(b"\x89HDF\r\n\x1a\n", at) for at in (0, 512, 1024, 2048))

    def context(self) -> object:
        return uuid4().hex if self.spec.follow_external else None  # other files may have changed

    def scan(self) -> Scan:
        try:
            return super().scan()
        except OSError:
            if missing := self._missing_filters():
                raise SpecError(
                    f"{self.file} is compressed with {some(missing)}, which needs the hdf5plugin "
                    f"extra: {install_hint('hdf5plugin')}."
                ) from None
            raise

    def enum_names(self, name: str) -> list[str]:
        members = h5py.check_enum_dtype(self._root[name].dtype) or {}
        names = {value: key for key, value in members.items()}
        highest = min(max(names, default=-1), MAX_NUMBERED_CLASSES)
        return [names.get(value, str(value)) for value in range(highest + 1)]

    def arrays(self) -> dict[str, Any]:
        return {name: self.array(name) for name, allowed in self._contents.items() if allowed}

    def array(self, name: str) -> Any:
        dataset = self._root[name]
        if isinstance(palettes := dataset.attrs.get("PALETTE"), h5py.Reference | np.ndarray):
            return self._root[np.ravel(palettes)[0]][()][dataset[()]]
        return dataset

    def warnings(self) -> list[str]:
        if not (external := [name for name, allowed in self._contents.items() if not allowed]):
            return []
        problem = f"{self.file.name}: ignored {some(external)}, which may read other files."
        return [f"{problem} Allow that with follow_external (--follow-external)."]

    def array_layouts(self, name: str, array: Any) -> list[ArrayLayout]:
        layouts, attributes = super().array_layouts(name, array), self._root[name].attrs
        is_matlab = "MATLAB_class" in attributes
        if self.spec.layout or self.spec.shape:
            return [replace(layout, transposed=is_matlab) for layout in layouts]
        grey = [ArrayLayout(f"{self.file} {name}", "HW", self.spec)]
        if is_matlab:
            if len(array.shape) == 2 and min(array.shape) >= 16 and array.dtype.kind in "iuf":
                layouts = grey
            colour = [layout for layout in layouts if layout.axes in ("CHW", "NCHW")]
            return [replace(layout, transposed=True) for layout in colour or layouts]
        if attributes.get("CLASS") in (b"IMAGE", "IMAGE"):  # HDF5's own convention for one image
            single = [layout for layout in layouts if "N" not in layout.axes]
            return grey if len(array.shape) == 2 else single
        return layouts

    @cached_property
    def _root(self) -> h5py.File:
        # Open a local file by path, so that HDF5 can resolve relative links to other files.
        file = self.file
        with suppress(ImportError):
            import hdf5plugin  # noqa: F401  (registers Blosc, LZ4, Zstandard and other filters)
        source = file.path if isinstance(file, Disk) else self.enter_context(file.open())
        try:
            return self.enter_context(h5py.File(source, "r"))
        except BlockingIOError:
            raise SpecError(f"Another program is writing {file}. Close it there first.") from None
        except OSError as error:
            raise SpecError(f"{file} is a damaged HDF5 file: {first_line(error)}") from None

    @cached_property
    def _contents(self) -> dict[str, bool]:
        """The name of every dataset, and whether reading it is allowed."""
        return dict(self._walk(self._root, "", {self._root.id}))

    def _missing_filters(self) -> set[str]:
        settings = [self._root[name].id.get_create_plist() for name in self.arrays()]
        filters = [plist.get_filter(n) for plist in settings for n in range(plist.get_nfilters())]
        return {
            name.decode(errors="replace").partition(" ")[0] or f"filter {code}"
            for code, _, _, name in filters
            if not h5py.h5z.filter_avail(code)
        }

    def _walk(self, group: h5py.Group, path: str, above: set[Any]) -> Iterator[tuple[str, bool]]:
        for key in group:
            name, link = posixpath.join(path, key), group.get(key, getlink=True)
            # A soft link can lead through an external one.
            if not (isinstance(link, h5py.HardLink) or self.spec.follow_external):
                yield name, False
            elif (item := group.get(key)) is None:
                raise SpecError(f"In {self.file}, the link {name} is broken. Restore its target.")
            elif isinstance(item, h5py.Group) and item.id not in above and not key.startswith("#"):
                yield from self._walk(item, name, above | {item.id})
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                is_external = item.is_virtual or item.external
                if item.is_virtual and self.spec.follow_external:
                    self._check_sources(name, item)
                yield name, self.spec.follow_external or not is_external

    def _check_sources(self, name: str, dataset: h5py.Dataset) -> None:
        """Raise if a virtual dataset's source is missing, because HDF5 would read it as zeros."""
        for source in dataset.virtual_sources():
            other_file = posixpath.join(self.file.parent.url, source.file_name)
            path = dataset.file.filename if source.file_name == "." else other_file
            try:
                with h5py.File(path, "r") as file:
                    file[source.dset_name]
            except (OSError, KeyError):
                target = f"{source.dset_name} in {path}"
                raise SpecError(f"{self.file}: {name} needs {target}, which is missing.") from None
