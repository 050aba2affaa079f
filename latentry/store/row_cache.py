"""Cache rows by key, such as each image's pixels, latent or thumbnail.

An entry is a Parquet file that is named by its digest, so concurrent writers cannot conflict and
damage is detected. Large values are in a data file of the same name. The Parquet file is then
written last, and has each row's location and checksum.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.errors import DamagedError
from latentry.schemas.base import Stored
from latentry.store.documents import parse_stored, parse_table, table_bytes
from latentry.store.fs import Location
from latentry.support.arrow_ops import conform
from latentry.support.digests import digest_bytes
from latentry.support.progress import log
from latentry.support.spill import concat_spilling
from latentry.support.threads import thread_map

_LISTING = pa.schema(
    {
        "image": pa.string(),
        "offset": pa.int64(),
        "length": pa.int64(),
        "crc": pa.uint32(),
        "note": pa.string(),
    }
)

_IO_THREADS = 8
_APPROVED = ".approved"
_QUARANTINED = ".quarantined"


class Quarantine(Stored):
    """Marks an entry whose rows failed a check."""

    document_kind = "cache"

    error: float | None


@dataclass(frozen=True)
class RowCache:
    """A folder of entries, whose rows are keyed by the column `image`."""

    folder: Location
    content: pa.Field | str  # the column of small values, or the suffix of the data files

    @property
    def suffix(self) -> str:
        return self.content if isinstance(self.content, str) else ".parquet"

    def add(self, values: Mapping[str, Any]) -> None:
        """Commit small values."""
        if values:
            table = pa.table([list(values), list(values.values())], schema=self._schema)
            data = table_bytes("cache", table)
            (self.folder / f"{digest_bytes(data)}.parquet").write(data)

    def add_file(self, data: Path, rows: pa.Table) -> None:
        """Commit a finished data file, and the listing of its rows."""
        listing = table_bytes("cache", rows)
        name = digest_bytes(listing)
        (self.folder / f"{name}{self.suffix}").adopt(data)
        (self.folder / f"{name}.parquet").write(listing)
        (self.folder / f"{name}{self.suffix}{_QUARANTINED}").remove()  # the same rows came again

    def read(self) -> pa.Table:
        """Return every row, and discard the damaged entries.

        The `stored_in` column is the URL of the file with the row's value, dictionary-encoded.
        """
        sizes = {name: stat.size for name, stat in self.folder.walk(hidden=False)}
        usable = [name for name in sizes if name + _QUARANTINED not in sizes]
        names = [name.removesuffix(self.suffix) for name in usable if name.endswith(self.suffix)]
        listed = [name for name in names if f"{name}.parquet" in sizes]
        urls = pa.array(
            [(self.folder / f"{name}{self.suffix}").url for name in listed], pa.string()
        )

        def read_entry(number: int) -> pa.Table:
            rows = self._rows(name := listed[number], sizes[name + self.suffix])
            return with_urls(conform(rows, self._schema), urls, np.full(len(rows), number))

        entries = thread_map(read_entry, range(len(listed)), _IO_THREADS)
        return concat_spilling(chain([with_urls(self._schema.empty_table(), urls, [])], entries))

    def discard(self, url: str) -> None:
        """Delete a damaged entry, with a warning."""
        log.warning(f"The cache file {url} cannot be trusted, so its rows will be recomputed.")
        self.remove([url])

    def remove(self, urls: Iterable[str]) -> None:
        def remove_entry(url: str) -> None:
            name = url.rpartition("/")[2].removesuffix(self.suffix)
            for suffix in (".parquet", self.suffix, self.suffix + _APPROVED):
                (self.folder / f"{name}{suffix}").remove()

        list(thread_map(remove_entry, urls, _IO_THREADS))

    def quarantine(self, urls: Iterable[str], error: float | None = None) -> None:
        """Keep these entries, but stop using them. `error` is how far they were off, if known."""
        record = Quarantine(error=error).model_dump_json().encode()
        for name in (url.rpartition("/")[2] for url in urls):
            (self.folder / f"{name}{_QUARANTINED}").write(record)
            (self.folder / f"{name}{_APPROVED}").remove()

    def lift_quarantine(self, tolerance: float) -> None:
        """Lift the quarantine of the entries whose error is within the tolerance."""
        for name in (name for name in self.folder.names() if name.endswith(_QUARANTINED)):
            with suppress(FileNotFoundError, DamagedError):
                error = parse_stored(Quarantine, (self.folder / name).read(), name).error
                if error is not None and error <= tolerance:
                    (self.folder / name).remove()

    def approve(self, names: Iterable[str]) -> None:
        """Record that rows of these data files passed a validation that had the model loaded."""
        markers = [self.folder / f"{name}{_APPROVED}" for name in names]
        list(thread_map(lambda marker: marker.write(b""), markers, _IO_THREADS))

    def approved(self) -> set[str]:
        names = self.folder.names()
        return {name.removesuffix(_APPROVED) for name in names if name.endswith(_APPROVED)}

    @property
    def _schema(self) -> pa.Schema:
        has_files = isinstance(self.content, str)
        return _LISTING if has_files else pa.schema([_LISTING.field("image"), self.content])

    def _rows(self, name: str, data_size: int) -> pa.Table:
        with suppress(FileNotFoundError):
            if digest_bytes(listing := (self.folder / f"{name}.parquet").read()) == name:
                rows = parse_table("cache", listing, name)
                last = rows[-1:].to_pylist()[0]
                if data_size >= last.get("offset", 0) + last.get("length", 0):
                    return rows
            self.discard((self.folder / f"{name}{self.suffix}").url)
        return self._schema.empty_table()


def with_urls(rows: pa.Table, urls: pa.Array, numbers: Any) -> pa.Table:
    """Add the column `stored_in`, which has `urls[number]` for each row."""
    column = pa.DictionaryArray.from_arrays(np.asarray(numbers, np.int32), urls)
    return rows.append_column("stored_in", column)
