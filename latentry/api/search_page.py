"""Show the results of a search as thumbnails. A release has no images, so its store gives them."""

from collections.abc import Callable, Sequence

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
from latentry.support.arrow_ops import having, left_join
from latentry.support.messages import counted
from latentry.support.progress import log
from latentry.validation.report.page import render_template

_SIDE = 192


def search_page(
    release: Release,
    store: Callable[[], Store],
    query: str,
    hits: Sequence[Hit],
    image: str | None,
    id_: str | None,
) -> bytes:
    """Render the hits of a query. `image` or `id_` is the query's picture, if it has one."""
    query, id_ = path_id(query), id_ and path_id(id_)  # arguments may be any bytes
    ids = [shown for shown in (id_, *(hit.id for hit in hits)) if shown]
    ref, thumbnails, picture = release.metadata.ref, {}, None
    try:
        thumbnails = _thumbnails(release, [*enclosing_stores(release.location), store()][0], ids)
    except (LatentryError, OSError) as error:
        log.warning(f"The page has no thumbnails. {error}")
    source, recipe = release.metadata.latent_columns.get("latent"), release.metadata.lineage.recipe
    if image and thumbnails and source and source.images and recipe:
        picture = thumbnail_uri(next(query_pixels(image, source.images, recipe)), _SIDE)
    picture = thumbnails.get(id_) if id_ else picture
    return render_template(
        "search.html", ref=ref, query=query, picture=picture, hits=hits, thumbnails=thumbnails
    )


def _thumbnails(release: Release, store: Store, ids: list[str]) -> dict[str, str]:
    """Return thumbnails by id. Images are found by content, so a replaced file is not shown."""
    metadata = release.metadata
    column, recipe = metadata.latent_columns.get("latent"), metadata.lineage.recipe
    if not (column and column.images and recipe):
        raise LatentryError(f"{metadata.ref} was not encoded from images.")
    parents = (
        store.releases(parent.name).get(parent.version) for parent in metadata.lineage.parents
    )
    reports = (source.report() for source in (release, *parents))
    if not all(report and report.settings.thumbnails for report in reports):
        raise LatentryError(f"{metadata.ref} was made with thumbnails: false.")
    if not (index := find_output(store, [column.images.name, "raw_images"], ImageIndex)):
        raise LatentryError(f"The store {store.root} does not know where its images are.")
    images = SetImages(store, index, recipe)
    wanted = having(IndexedRows(release).columns(["id", "image"]), "id", ids)
    present = read_index(store, index, ["id", "image"]).rename_columns(["present", "image"])
    rows = left_join(wanted, present, "image").drop_null().to_pylist()
    made = images.pictures([row["present"] for row in rows], _SIDE)
    if missing := len(wanted) - len(rows):
        log.warning(f"No thumbnail of {counted(missing, 'image')} that the source no longer has.")
    return {row["id"]: made[row["present"]] for row in rows if row["present"] in made}
