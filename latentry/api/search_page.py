"""Render the results of a search as thumbnails, which are read from the set's source."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from latentry.dataset.index import IndexedRows
from latentry.dataset.search.query import Hit
from latentry.errors import LatentryError
from latentry.images.pictures import thumbnail_uri
from latentry.pipeline.raw_images import read_index
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas import ImageIndex
from latentry.sources.entries import path_id
from latentry.sources.queries import query_pixels
from latentry.store.layout import Store
from latentry.store.outputs import find_output
from latentry.store.references import enclosing_stores
from latentry.store.releases import Release
from latentry.support.arrow_ops import having
from latentry.support.messages import counted
from latentry.support.progress import log
from latentry.validation.report.page import render_template

Rows = list[dict[str, Any]]  # an id, its digest, and the id that the source now has for that

_SIDE = 192


def search_page(
    release: Release,
    store: Callable[[], Store],
    query: str,
    hits: Sequence[Hit],
    image: str | None,
    id_: str | None,
    filters: Mapping[str, Sequence[str]],
) -> bytes:
    """Render the hits of a query. `image` or `id_` is the query's picture, if it has one."""
    query, id_ = path_id(query), id_ and path_id(id_)  # arguments may be any bytes
    ids = [shown for shown in (id_, *(hit.id for hit in hits)) if shown]
    folder, places, thumbnails, picture = "", dict[str, str](), dict[str, str](), None
    try:
        opened = [*enclosing_stores(release.location), store()][0]
        images, index, rows = _source(release, opened, ids)
        folder = images.folder
        places = {row["id"]: _place(row, images.folder, index) for row in rows}
        thumbnails = _thumbnails(release, opened, images, rows)
        _warn_of_missing(rows, index)
    except (LatentryError, OSError) as error:
        log.warning(f"The page has no thumbnails. {error}")
    source, recipe = release.metadata.latent_columns.get("latent"), release.metadata.lineage.recipe
    if image and thumbnails and source and source.images and recipe:
        picture = thumbnail_uri(next(query_pixels(image, source.images, recipe)), _SIDE)
    picture = thumbnails.get(id_) if id_ else picture
    return render_template(
        "search.html",
        ref=release.metadata.ref,
        query=query,
        picture=picture,
        hits=hits,
        thumbnails=thumbnails,
        folder=folder,
        places=places,
        filters=[f"{column} is {' or '.join(values)}" for column, values in filters.items()],
    )


def _source(release: Release, store: Store, ids: list[str]) -> tuple[SetImages, ImageIndex, Rows]:
    """Find the ids' images by content, so that a replaced file is not shown for a row."""
    metadata = release.metadata
    column, recipe = metadata.latent_columns.get("latent"), metadata.lineage.recipe
    if not (column and column.images and recipe):
        raise LatentryError(f"{metadata.ref} was not encoded from images.")
    if not (index := find_output(store, [column.images.name, "raw_images"], ImageIndex)):
        raise LatentryError(f"The store {store.root} does not know where its images are.")
    wanted = having(IndexedRows(release).columns(["id", "image"]), "id", ids)
    present = read_index(store, index, ["id", "image"]).rename_columns(["present", "image"])
    alike = having(present, "image", wanted["image"]).to_pylist()
    by_image = {row["image"]: row["present"] for row in alike}
    own = {tuple(r.values()) for r in alike}
    rows = [
        row | {"present": row["id"] if tuple(row.values()) in own else by_image.get(row["image"])}
        for row in wanted.to_pylist()
    ]
    return SetImages(store, index, recipe), index, rows


def _place(row: dict[str, Any], folder: str, index: ImageIndex) -> str:
    if row["present"]:
        return f"{folder}{row['present']}"
    is_excluded = row["image"] in index.excluded.values()
    return (
        f"{folder}{row['id']} (excluded since)" if is_excluded else "no longer in the set's source"
    )


def _thumbnails(release: Release, store: Store, images: SetImages, rows: Rows) -> dict[str, str]:
    parents = release.metadata.lineage.parents
    sources = (release, *(store.releases(parent.name).get(parent.version) for parent in parents))
    if not all((report := source.report()) and report.settings.thumbnails for source in sources):
        raise LatentryError(f"{release.metadata.ref} was made with thumbnails: false.")
    made = images.pictures(list({row["present"] for row in rows} - {None}), _SIDE)
    return {row["id"]: made[row["present"]] for row in rows if row["present"] in made}


def _warn_of_missing(rows: Rows, index: ImageIndex) -> None:
    absent = [row["image"] in index.excluded.values() for row in rows if not row["present"]]
    for is_excluded, count in Counter(absent).items():
        fate = "a later run excluded" if is_excluded else "the source no longer has"
        log.warning(f"No thumbnail of {counted(count, 'image')} that {fate}.")
