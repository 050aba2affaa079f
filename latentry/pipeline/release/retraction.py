"""Find the releases that hold the same latents as a retracted one."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from latentry.dataset.index import IndexedRows
from latentry.dataset.index_files import TEXT
from latentry.errors import LatentryError
from latentry.store.layout import Store
from latentry.store.references import retracted_ancestors
from latentry.store.releases import Release
from latentry.support.arrow_ops import positions_in


def other_holders(store: Store, name: str, version: str) -> Iterator[str]:
    """Yield each usable release that has some of its latents, or that was derived from it."""

    @cache
    def retracted_items(column: str) -> Any:
        return IndexedRows(store.releases(name).get(version)).columns([column])[column]

    def shares_items(other: Release, column: str) -> bool:
        items = IndexedRows(other).columns([column])[column]
        return bool((positions_in(items, retracted_items(column)) >= 0).any())

    def holds_some(other: Release) -> bool:
        if f"{name}@{version}" in retracted_ancestors(store, other.metadata):
            return True
        return any(
            shares_items(other, column)
            for column, digest in zip(("image", TEXT), other.metadata.cache_digests, strict=False)
            if other.metadata.lineage.images and digest in digests
        )

    digests = store.releases(name).retracted()[version].cache_digests
    for releases in map(store.releases, store.set_names()):
        for other in releases.usable():
            with suppress(LatentryError):  # `latentry verify` reports damage
                if holds_some(releases.get(other)):
                    yield f"{releases.name}@{other}"
