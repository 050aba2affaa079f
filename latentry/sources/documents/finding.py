"""The tables and lists of a source, whether they lie in its folders or inside its archives."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from latentry.errors import SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import DOCUMENT, Scan, path_id
from latentry.sources.fetch import peek
from latentry.sources.image_files import is_hidden, is_metadata_file
from latentry.sources.listing import Listing
from latentry.sources.other_files import likely_documents
from latentry.store.fs import Location, locate
from latentry.store.layout import Store
from latentry.support.arrow_ops import having, without


@dataclass(eq=False)
class Document:
    name: str  # relative to the source, like an id
    url: str  # as `metadata` takes it
    find: Callable[[], Location]
    is_member: bool = False  # of an archive
    problem: str | None = None

    @cached_property
    def file(self) -> Location:
        if self.problem:
            raise SpecError(f"Cannot read {self.url}: {self.problem}.")
        return self.find()


def find_documents(
    store: Store, listing: Listing, scan: Scan, spec: ImagesSpec, scratch: Path
) -> list[Document]:
    """Return the source's tables and lists, and remove those inside archives from the scan's rows.

    A member of an archive is copied to `scratch` when it is first read.
    """

    def extract(row: dict[str, Any], number: int) -> Location:
        # The copies are numbered, so that a member's folders are never a path to write to.
        file: Location = locate(scratch) / str(number) / posixpath.basename(row["id"])[-100:]
        file.write(bytes(peek(store, spec, listing.root, row)))
        return file

    inside = locate(str(spec.path)) if listing.is_one_file else listing.root
    members = [
        Document(
            row["id"], (inside / row["id"]).url, partial(extract, row, n), True, row["problem"]
        )
        for n, row in enumerate(having(scan.table, "image", [DOCUMENT]).to_pylist())
    ]
    scan.table = without(scan.table, "image", [DOCUMENT]) if members else scan.table
    paths = [p for p in listing.nearby if p not in listing.consumed and not is_hidden(p)]
    if listing.is_one_file or listing.is_list:  # its neighbours need not be about it
        paths = list(filter(is_metadata_file, paths))
    ids = scan.table["id"].to_pylist() if paths else []
    return members + [
        Document(path_id(p), (listing.root / p).url, partial(listing.root.__truediv__, p))
        for p in likely_documents(paths, ids)
    ]
