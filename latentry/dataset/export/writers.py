"""One writer for each file format. All are given a split's rows a block at a time."""

import json
import math
import re
import struct
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, ClassVar
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from latentry.dataset.arrow_data import arrow_schema, record_batch, without_bfloat16
from latentry.dataset.export.class_names import with_class_names
from latentry.dataset.padding import is_dense
from latentry.dataset.view import View
from latentry.errors import DataError
from latentry.schemas.export import ExportManifest
from latentry.schemas.features import Feature, Text, children
from latentry.tfrecord.leaves import Column

LINEAGE_KEY = "latentry"

_ROW_GROUP_BYTES = 64 << 20
_UNSAFE = re.compile(r'[\x00-\x1f%.\\:*?"<>|]')  # in a file's name, on any system


class Writer(ExitStack):
    """Writes some top-level columns of one split, to files whose paths start with `stem`."""

    keeps_bfloat16: ClassVar[bool] = False

    def __init__(self, view: View, names: list[str], stem: Path, manifest: ExportManifest) -> None:
        super().__init__()
        self.view, self.stem, self.manifest = view, stem, manifest
        self.lineage = manifest.model_dump_json(exclude={"files"})
        self.files: dict[str, str] = {}  # the file of each column
        self.open(names)

    @staticmethod
    def holds(feature: Feature) -> bool:
        """Return whether the format has a type for the feature."""
        members = children(feature).values()
        return all(map(Writer.holds, members)) if members else is_dense(feature)

    @abstractmethod
    def open(self, names: list[str]) -> None: ...

    @abstractmethod
    def write(self, columns: Mapping[str, Column], start: int) -> None:
        """Write a block whose first row is the split's row `start`."""

    def path(self, suffix: str) -> Path:
        return self.stem.with_name(self.stem.name + suffix)

    def arrays(self, names: list[str]) -> dict[str, Any]:
        """Return an array without rows for each leaf of these columns, in the type to write."""
        columns = self.view.select(names).read(np.empty(0, np.int64)) if names else {}
        return {key: self.values(column) for key, column in columns.items()}

    def values(self, column: Column) -> Any:
        return column.values if self.keeps_bfloat16 else without_bfloat16(column.values)


class Parquet(Writer):
    suffix: ClassVar[str] = ".parquet"

    @staticmethod
    def holds(feature: Feature) -> bool:
        return True

    def open(self, names: list[str]) -> None:
        schema = arrow_schema(self.view, names, empty := self.view.read(np.empty(0, np.int64)))
        self.schema = schema.with_metadata({**(schema.metadata or {}), LINEAGE_KEY: self.lineage})
        written = self._batch(empty).schema
        text = [field.name for field in written if field.type == pa.string()]
        self.file = pq.ParquetWriter(self.path(self.suffix), written, use_dictionary=text)
        self.files = dict.fromkeys(written.names, self.path(self.suffix).name)
        self.pending: list[pa.RecordBatch] = []
        self.callback(self.file.close)
        self.callback(self._write_row_group)

    def write(self, columns: Mapping[str, Column], start: int) -> None:
        self.pending.append(self._batch(columns))
        if sum(batch.nbytes for batch in self.pending) >= _ROW_GROUP_BYTES:
            self._write_row_group()

    def _batch(self, columns: Mapping[str, Column]) -> pa.RecordBatch:
        return with_class_names(record_batch(self.view, columns, self.schema), self.manifest)

    def _write_row_group(self) -> None:
        batches, self.pending = self.pending, []
        if batches:
            self.file.write_table(pa.Table.from_batches(batches))


class IdTable(Parquet):
    """The ids, and the columns that a format of arrays cannot hold, in the order of its rows."""

    suffix = ".ids.parquet"


class Npy(Writer):
    def open(self, names: list[str]) -> None:
        self.streams: dict[str, IO[bytes]] = {}
        for key, array in self.arrays(names).items():
            path = self.path(f".{_escaped(key).replace('/', '.')}.npy")
            self.streams[key] = self.enter_context(path.open("xb"))
            self.files[key] = path.name
            shape = (len(self.view), *array.shape[1:])
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(self.streams[key], header)

    def write(self, columns: Mapping[str, Column], start: int) -> None:
        for key, stream in self.streams.items():
            stream.write(_raw(self.values(columns[key])))


class Safetensors(Writer):
    """The library writes only whole tensors from memory, but the layout is simple to stream."""

    keeps_bfloat16 = True

    def open(self, names: list[str]) -> None:
        header: dict[str, Any] = {"__metadata__": {LINEAGE_KEY: self.lineage, "format": "pt"}}
        self.regions: dict[str, tuple[int, int]] = {}  # the offset, and the bytes of a row
        end = 0
        # The widest types come first, so that every tensor is aligned.
        for key, array in sorted(self.arrays(names).items(), key=lambda item: -item[1].itemsize):
            if key in header:
                raise DataError(f"safetensors reserves the name {key}. Leave that column out.")
            self.regions[key] = start, row_bytes = end, array.itemsize * math.prod(array.shape[1:])
            end += row_bytes * len(self.view)
            kind = "BF" if array.dtype.name == "bfloat16" else array.dtype.kind.upper()
            dtype = "BOOL" if kind == "B" else f"{kind}{8 * array.itemsize}"
            shape = [len(self.view), *array.shape[1:]]
            header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        self.stream = self.enter_context(self.path(".safetensors").open("xb"))
        self.data_start = self.stream.write(struct.pack("<Q", len(text)) + text)
        self.files = dict.fromkeys(self.regions, self.path(".safetensors").name)

    def write(self, columns: Mapping[str, Column], start: int) -> None:
        for key, (offset, row_bytes) in self.regions.items():
            self.stream.seek(self.data_start + offset + start * row_bytes)
            self.stream.write(_raw(columns[key].values))


class Hdf5(Writer):
    @staticmethod
    def holds(feature: Feature) -> bool:
        return isinstance(feature, Text) or Writer.holds(feature)

    def open(self, names: list[str]) -> None:
        import h5py

        file = self.enter_context(h5py.File(self.path(".h5"), "x"))
        file.attrs[LINEAGE_KEY] = self.lineage
        self.datasets = {}
        for key, array in self.arrays(names).items():
            dtype = h5py.string_dtype() if array.dtype == object else array.dtype
            is_plain = all(name not in ("", ".") for name in key.split("/")) and "\0" not in key
            name = key if is_plain else quote(key, safe="").replace(".", "%2E")
            self.datasets[key] = file.create_dataset(
                name, (len(self.view), *array.shape[1:]), dtype
            )
        self.files = dict.fromkeys(self.datasets, self.path(".h5").name)

    def write(self, columns: Mapping[str, Column], start: int) -> None:
        for key, dataset in self.datasets.items():
            values = self.values(columns[key])
            if values.dtype == object and any("\0" in text for text in values):
                raise DataError(
                    f"HDF5 cannot store the NUL characters in the column {key}. Leave it out, or "
                    "use another format."
                )
            dataset[start : start + len(values)] = values


WRITERS: dict[str, type[Writer]] = {
    "parquet": Parquet,
    "npy": Npy,
    "safetensors": Safetensors,
    "hdf5": Hdf5,
}


def divide_columns(view: View, writer: type[Writer]) -> dict[type[Writer], list[str]]:
    """Give a format the columns that it can hold, and the table of ids the others."""
    columns = view.schema.columns
    held = [name for name, feature in columns.items() if writer.holds(feature)]
    needs_ids = writer in (Npy, Safetensors)  # even integer ids, which are an array as well
    rest = [name for name in columns if name not in held or (needs_ids and name == "id")]
    return {writer: held, IdTable: rest} if rest else {writer: held}


def _escaped(key: str) -> str:
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", key)


def _raw(values: Any) -> Any:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
