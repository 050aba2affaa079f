"""Costly results, kept by image digest: pixel packs and latent parts.

An entry is a data file and a Parquet list of its rows, both named by the digest of that list.
The list is written last and has a checksum for every row, so an entry is whole or absent, racing
writers cannot clash, and damage to either file shows.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from latentry.store.documents import parse_table, table_bytes
from latentry.store.fs import Location
from latentry.support.arrow_ops import conform, having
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

_LISTS_AT_ONCE = 8
_APPROVED = ".approved"


@dataclass(frozen=True)
class Cache:
    folder: Location
    suffix: str

    def add(self, data: Path, rows: pa.Table) -> pa.Table:
        """Commits a finished file, and returns its part of the catalogue."""
        listing = table_bytes("cache", rows)
        name = digest_bytes(listing)
        (self.folder / f"{name}{self.suffix}").adopt(data)
        (self.folder / f"{name}.parquet").write(listing)
        return self._entry(name, rows)

    def catalogue(self) -> pa.Table:
        """Where each image's row is: `stored_in` is the data file's URL."""
        sizes = {name: stat.size for name, stat in self.folder.walk(hidden=False)}

        def read(name: str) -> pa.Table:
            try:
                listing = (self.folder / f"{name}.parquet").read()
            except FileNotFoundError:
                return CATALOGUE.empty_table()
            if digest_bytes(listing) == name:
                rows = parse_table("cache", listing, name)
                if (
                    sizes[name + self.suffix]
                    >= rows["offset"][-1].as_py() + rows["length"][-1].as_py()
                ):
                    return self._entry(name, rows)
            self.discard((self.folder / f"{name}{self.suffix}").url)
            return CATALOGUE.empty_table()

        names = [name.removesuffix(self.suffix) for name in sizes if name.endswith(self.suffix)]
        listed = [name for name in names if f"{name}.parquet" in sizes]
        return pa.concat_tables(
            [CATALOGUE.empty_table(), *thread_map(read, listed, _LISTS_AT_ONCE)]
        )

    def discard(self, url: str) -> None:
        log.warning(f"The cache file {url} cannot be trusted, so its rows will be made again.")
        self.forget(url)

    def forget(self, url: str) -> None:
        name = url.rpartition("/")[2].removesuffix(self.suffix)
        for suffix in (self.suffix + _APPROVED, ".parquet", self.suffix):
            (self.folder / f"{name}{suffix}").remove()

    def forget_images(self, images: pa.ChunkedArray) -> None:
        if len(images):
            for url in having(self.catalogue(), "image", images)["stored_in"].unique().to_pylist():
                self.forget(url)

    def approve(self, names: Iterable[str]) -> None:
        """Notes that a validation, with the model at hand, passed rows of these data files."""
        marks = [self.folder / f"{name}{_APPROVED}" for name in names]
        list(thread_map(lambda mark: mark.write(b""), marks, _LISTS_AT_ONCE))

    def approved(self) -> set[str]:
        names = self.folder.names()
        return {name.removesuffix(_APPROVED) for name in names if name.endswith(_APPROVED)}

    def _entry(self, name: str, rows: pa.Table) -> pa.Table:
        url = pa.repeat((self.folder / f"{name}{self.suffix}").url, len(rows))
        return conform(rows.append_column("stored_in", url), CATALOGUE)
