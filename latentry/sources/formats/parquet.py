"""Read Parquet files with embedded images, as Hugging Face writes them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.errors import SpecError
from latentry.images.sniff import image_format
from latentry.ingest.arrow import class_names
from latentry.ingest.tables.files import open_parquet
from latentry.sources.entries import Scan, entries, picture_digest
from latentry.sources.formats.container import Container, NoImagesError
from latentry.sources.metadata.columns import text_if_possible
from latentry.support.messages import some

_NO_BYTES = "the table has no bytes for it, at most a path"  # hashed, so do not reword it
SPLIT_COLUMN = "latentry:split"  # in the copy of a dict of splits
DTYPE_COLUMN = "latentry:dtype"  # in the copy of images in memory: that of each array, or empty


class Parquet(Container):
    name = "parquet"
    suffixes = r"\.parquet$"
    options = ("dataset",)
    _group: Mapping[int, Any] = {}  # the last row group read

    @staticmethod
    def matches(name: str, head: bytes) -> bool:
        return head.startswith(b"PAR1")

    @cached_property
    def _parquet(self) -> Any:
        return self.enter_context(open_parquet(self.file))

    def scan(self) -> Scan:
        parquet, images = self._parquet, self._image_columns()
        column = self.spec.dataset or (images[0] if len(images) == 1 else "image")
        if column not in images:
            problem = f"has images in {some(images)}" if images else "has no image column"
            listed = some(parquet.schema_arrow.names, 20)
            hint = "Choose one with dataset (--dataset)."
            error = SpecError if images else NoImagesError
            raise error(f"{self.file} {problem}. Its columns are: {listed}. {hint}")
        columns: dict[str, Any] = {"image": [], "problem": [], "position": [], "size": []}
        for group in range(parquet.num_row_groups):
            for row, data in enumerate(self._cells(group, column)):
                columns["image"].append(
                    picture_digest(data or _NO_BYTES.encode(), self.pixel_options)
                )
                columns["problem"].append(None if data else _NO_BYTES)
                columns["position"].append(group)
                columns["size"].append(row)
        count = len(columns["image"])
        columns |= {"id": [f"{column}/{row}" for row in range(count)], "member": [column] * count}
        table = parquet.read([name for name in parquet.schema_arrow.names if name not in images])
        metadata = {name: text_if_possible(table[name]) for name in table.column_names}
        if SPLIT_COLUMN in metadata:
            columns["split"] = metadata.pop(SPLIT_COLUMN)
        dtypes = metadata.pop(DTYPE_COLUMN).unique().to_pylist() if DTYPE_COLUMN in metadata else []
        others = [name for name in images if name != column]
        warnings = [f"{self.file}: ignored the images in {some(others)}."] if others else []
        classes: dict[str, Sequence[str]] = dict(class_names(parquet.schema_arrow))
        scan = Scan(entries(columns, metadata), warnings=warnings, classes=classes)
        scan.array_dtypes = list(filter(None, dtypes))
        return scan

    def read(self, member: str, position: int, size: int) -> bytes:
        """Read one image. `position` is the row group, and `size` is the row within it."""
        if position not in self._group:
            self._group = {position: _bytes(self._parquet.read_row_group(position, [member])[0])}
        return bytes(self._group[position][size].as_py())

    def _cells(self, group: int, column: str) -> Iterator[bytes | None]:
        if not self.hashes:
            return repeat(b"unread", self._parquet.metadata.row_group(group).num_rows)
        batches = self._parquet.iter_batches(64, [group], [column])
        return (cell for batch in batches for cell in _bytes(batch[0]).to_pylist())

    def _image_columns(self) -> list[str]:
        """Return the columns that hold image files in their first rows."""
        first = next(self._parquet.iter_batches(16), None)
        columns = zip(first.schema.names, first.columns, strict=True) if first else ()
        return [name for name, column in columns if any(map(_is_image, _bytes(column).to_pylist()))]


def _is_image(value: object) -> bool:
    return isinstance(value, bytes) and image_format(value) is not None


def _bytes(column: Any) -> Any:
    """Unwrap Hugging Face's {bytes, path} struct. Return any other column unchanged."""
    is_image = pa.types.is_struct(column.type) and "bytes" in column.type.names
    return pc.struct_field(column, "bytes") if is_image else column
