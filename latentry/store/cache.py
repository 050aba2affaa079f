"""Cache expensive results by image digest: pixel packs and latent parts.

An entry is a data file and a Parquet listing of its rows, both named by the listing's digest.
The listing is written last and has a checksum for every row. So an entry is complete or absent,
concurrent writers cannot conflict, and damage to either file is detected.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from latentry.errors import DamagedError
from latentry.schemas.base import Stored
from latentry.store.documents import parse_stored, parse_table, table_bytes
from latentry.store.fs import Location
from latentry.support.arrow_ops import conform
from latentry.support.digests import digest_bytes
from latentry.support.progress import log
from latentry.support.threads import thread_map

CATALOGUE = pa.schema(
    {
        "image": pa.string(),
        "offset": pa.int64(),
        "length": pa.int64(),
        "crc": pa.uint32(),
        "note": pa.string(),
        "stored_in": pa.string(),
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
class Cache:
    """A folder of cache entries whose data files end in `suffix`."""

    folder: Location
    suffix: str

    def add(self, data: Path, rows: pa.Table) -> pa.Table:
        """Commit a finished data file, and return its rows of the catalogue."""
        listing = table_bytes("cache", rows)
        name = digest_bytes(listing)
        (self.folder / f"{name}{self.suffix}").adopt(data)
        (self.folder / f"{name}.parquet").write(listing)
        (self.folder / f"{name}{self.suffix}{_QUARANTINED}").remove()  # the same rows came again
        return self._entry(name, rows)

    def catalogue(self) -> pa.Table:
        """Return the location of every cached row, discarding damaged entries.

        The `stored_in` column is the URL of the row's data file.
        """
        sizes = {name: stat.size for name, stat in self.folder.walk(hidden=False)}

        def read(name: str) -> pa.Table:
            try:
                listing = (self.folder / f"{name}.parquet").read()
            except FileNotFoundError:
                return CATALOGUE.empty_table()
            if digest_bytes(listing) == name:
                rows = parse_table("cache", listing, name)
                end = rows["offset"][-1].as_py() + rows["length"][-1].as_py()
                if sizes[name + self.suffix] >= end:
                    return self._entry(name, rows)
            self.discard((self.folder / f"{name}{self.suffix}").url)
            return CATALOGUE.empty_table()

        usable = [name for name in sizes if name + _QUARANTINED not in sizes]
        names = [name.removesuffix(self.suffix) for name in usable if name.endswith(self.suffix)]
        listed = [name for name in names if f"{name}.parquet" in sizes]
        return pa.concat_tables([CATALOGUE.empty_table(), *thread_map(read, listed, _IO_THREADS)])

    def discard(self, url: str) -> None:
        """Delete a damaged entry, with a warning."""
        log.warning(f"The cache file {url} cannot be trusted, so its rows will be recomputed.")
        name = url.rpartition("/")[2].removesuffix(self.suffix)
        for suffix in (self.suffix + _APPROVED, ".parquet", self.suffix):
            (self.folder / f"{name}{suffix}").remove()

    def quarantine(self, urls: Iterable[str], error: float | None = None) -> None:
        """Keep these entries, but stop using them. `error` is how far they were off, if known."""
        record = Quarantine(error=error).model_dump_json().encode()
        for name in (url.rpartition("/")[2] for url in urls):
            (self.folder / f"{name}{_QUARANTINED}").write(record)
            (self.folder / f"{name}{_APPROVED}").remove()

    def lift_quarantine(self, tolerance: float) -> None:
        """Use again the quarantined entries whose error is within the tolerance."""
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

    def _entry(self, name: str, rows: pa.Table) -> pa.Table:
        url = pa.repeat((self.folder / f"{name}{self.suffix}").url, len(rows))
        return conform(rows.append_column("stored_in", url), CATALOGUE)
