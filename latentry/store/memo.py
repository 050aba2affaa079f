"""Keep one small value for each image digest, such as a decoding warning or a thumbnail."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from latentry.errors import DamagedError
from latentry.store.documents import parse_table, table_bytes
from latentry.store.fs import Location
from latentry.support.digests import digest_bytes
from latentry.support.spill import concat_spilling
from latentry.support.threads import thread_map


@dataclass(frozen=True)
class Memo:
    """A folder of Parquet files that are named by their digests, so writers cannot conflict."""

    folder: Location
    field: pa.Field

    def add(self, values: Mapping[str, Any]) -> None:
        if values:
            table = pa.table([list(values), list(values.values())], schema=self._schema)
            data = table_bytes("cache", table)
            (self.folder / f"{digest_bytes(data)}.parquet").write(data)

    def read(self) -> pa.Table:
        """Return the columns `image` and `field`, without the rows of damaged files."""

        def read_file(name: str) -> pa.Table:
            with suppress(DamagedError, FileNotFoundError):
                table = parse_table("cache", (self.folder / name).read(), name)
                return table.replace_schema_metadata()
            return self._schema.empty_table()

        names = [name for name, _ in self.folder.walk(hidden=False)]
        return concat_spilling(chain([self._schema.empty_table()], thread_map(read_file, names, 8)))

    @property
    def _schema(self) -> pa.Schema:
        return pa.schema([("image", pa.string()), self.field])
