"""Decide which files of a source hold its images: the image files, or else the containers."""

from dataclasses import replace

import pyarrow as pa

from latentry.errors import LatentryError, SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import ENTRY, INFERRED_PREFIX, Scan
from latentry.sources.formats.container import NoImagesError
from latentry.sources.formats.detection import CONTAINER, is_container
from latentry.sources.image_files import IMAGE, UNREADABLE, file_rows, is_metadata_file
from latentry.sources.listing import Listing
from latentry.sources.selection import PathSelection
from latentry.sources.shards import ARRAY_SUFFIX, check_shards, scan_shards
from latentry.store.layout import Store

_FEW_IMAGES = 10  # up to this many may be just the pictures of a README


def find_images(
    store: Store,
    listing: Listing,
    kinds: dict[str, str],
    selection: PathSelection,
    spec: ImagesSpec,
    hashes: bool,
) -> Scan:
    """Return a row for each selected image, from either the image files or the containers."""
    files = Scan(ENTRY.empty_table())
    images = [path for path, kind in kinds.items() if kind == IMAGE]
    shards = [
        path for path, kind in kinds.items() if kind == CONTAINER and not is_metadata_file(path)
    ]
    _check_readable(listing, kinds, has_images=bool(images))
    listing.consumed.update(images)
    if listing.is_one_file:
        chosen_images, chosen_shards = images, [] if images else list(kinds)
    else:
        chosen_images = selection.choose_files(files, images, may_hold_many=False)
        chosen_shards = selection.choose_files(files, shards, may_hold_many=not chosen_images)
        listing.consumed.update(set(shards) - set(chosen_shards))
    scan = _bulk_in_shards(store, listing, chosen_shards, chosen_images, spec, hashes)
    if scan is None:
        files.table = file_rows(dict.fromkeys(chosen_images, IMAGE))
        if listing.is_list:
            order = {path: position for position, path in enumerate(listing.files)}
            positions = pa.array(map(order.get, chosen_images), pa.int64())
            files.table = files.table.append_column(INFERRED_PREFIX + "list_position", positions)
        return files
    scan.warnings += check_shards(listing, shards, selection.selects)
    scan.ignore(
        "image file",
        chosen_images,
        "Far more images are in archives or shards. To read these instead, include them alone.",
    )
    for ignored in files.ignored:
        scan.add_ignored(ignored)
    return scan


def _bulk_in_shards(
    store: Store,
    listing: Listing,
    shards: list[str],
    images: list[str],
    spec: ImagesSpec,
    hashes: bool,
) -> Scan | None:
    """Scan the containers, or return None if the image files should be read instead.

    An archive beside as many image files is most likely their backup.
    """
    if not shards:
        return None
    if not images:
        return scan_shards(store, listing, shards, spec, hashes)
    shard_bytes, image_bytes = (
        sum(listing.files[p].size for p in paths) for paths in (shards, images)
    )
    is_larger, are_few = shard_bytes > 2 * image_bytes, len(images) <= _FEW_IMAGES
    if not (is_larger or are_few):
        return None
    trial = replace(listing, consumed=set())
    try:
        scan = scan_shards(store, trial, shards, spec, hashes)
    except LatentryError as error:
        # Arrays beside images are often weights or features, which are no reason to fail.
        is_other = isinstance(error, NoImagesError) or all(ARRAY_SUFFIX.search(p) for p in shards)
        if is_other or not (is_larger and are_few):
            return None
        raise SpecError(f"{error} To read only the image files beside it, exclude it.") from None
    if len(scan.table) <= 2 * len(images):
        return None
    listing.consumed |= trial.consumed
    return scan


def _check_readable(listing: Listing, kinds: dict[str, str], has_images: bool) -> None:
    for path, kind in kinds.items():
        if kind.startswith(UNREADABLE) and (
            is_metadata_file(path) or (is_container(path) and not has_images)
        ):
            raise SpecError(f"Cannot read {listing.root / path}: {kind[1:]}.")
