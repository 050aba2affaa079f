"""Read a source's container files, such as shards, archives and arrays, as one scan."""

import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby

from latentry.errors import DamagedError, LatentryError
from latentry.schemas.project import ImagesSpec
from latentry.sources.entries import METADATA_PREFIX, Scan, is_from_memory, with_id_prefix
from latentry.sources.formats.arrays import Arrays
from latentry.sources.formats.container import NoImagesError
from latentry.sources.formats.detection import ARRAY_READERS, FORMATS, detect_format, scan_container
from latentry.sources.image_files import is_metadata_file
from latentry.sources.layout.paths import CONTAINER_SUFFIX
from latentry.sources.listing import Listing, scope
from latentry.sources.metadata.columns import with_common_lists
from latentry.sources.metadata.labels import LABEL_WORDS, concatenated, take_label
from latentry.sources.workers import examine_files
from latentry.store.fs import Location, Stat
from latentry.store.layout import Store
from latentry.store.stamps import scan_changed_files
from latentry.support.digests import digest_values
from latentry.support.globs import Glob
from latentry.support.messages import some
from latentry.support.progress import bar
from latentry.tfrecord.shard_sets import expected_rows, missing_shards

_IMAGE_WORDS = ("x", "image", "images", "img", "imgs", "data")
ARRAY_SUFFIX = re.compile("|".join(FORMATS[name].suffixes for name in ARRAY_READERS))


def scan_shards(
    store: Store, listing: Listing, paths: list[str], spec: ImagesSpec, hashes: bool
) -> Scan:
    """Scan the files and concatenate them. Those without images are ignored, unless all are."""
    label_files = _label_files(listing, paths, spec)
    paths = sorted(set(paths) - set(label_files.values()), key=lambda path: path.split("/"))
    if hashes and listing.compute.has_workers and len(paths) > 1 and not spec.follow_external:
        _scan_on_workers(store, listing, paths, spec)
    scans, empty = {}, {}
    with bar("Indexing", 0 if listing.is_one_file else len(paths)) as advance:
        for path in paths:
            try:
                scans[path] = scan_container(
                    store, listing.root, path, listing.files[path], spec, hashes
                )
            except NoImagesError as error:
                empty[path] = error
            advance(1)
    if empty and not scans:
        raise next(iter(empty.values()))
    # A column's type is settled across the files first, since a list cannot be the label.
    tables = with_common_lists([scan.table for scan in scans.values()])
    for (path, scan), table in zip(scans.items(), tables, strict=True):
        if not len(table):
            continue
        reader = FORMATS[table["reader"][0].as_py()]
        scan.table = (
            with_id_prefix(table, path)
            if reader.ids_are_paths and not listing.is_one_file
            else table
        )
        if not scan.labels:
            default = "label" if is_from_memory(spec) else reader.label_column
            take_label(scan, spec.label_column or default)
        if not scan.labels and (label_file := label_files.get(path)):
            listing.consumed.add(label_file)
            if problem := _add_labels(store, listing.root / label_file, scan, spec):
                scan.ignore("label file", [label_file], problem)
    combined = concatenated(list(scans.values()))
    combined.ignore("file", list(empty), "No images were found in them.")
    listing.consumed.update(paths)
    return combined


def _scan_on_workers(store: Store, listing: Listing, paths: list[str], spec: ImagesSpec) -> None:
    """Have the workers scan the new and changed files. They leave their results in the cache."""
    files, topic = {path: listing.files[path] for path in paths}, f"scanned {digest_values(spec)}"
    scan = partial(_scan_into_cache, store, listing.root, spec)
    run = partial(examine_files, listing.compute)
    scan_changed_files(store, listing.root, files, scan, topic=topic, run=run)


def _scan_into_cache(
    store: Store, root: Location, spec: ImagesSpec, file: Location, stat: Stat
) -> str:
    with suppress(LatentryError):  # the coordinator gets the same error, and handles it
        scan_container(store, root, file.url.removeprefix(root.url).lstrip("/"), stat, spec, True)
    return "scanned"


def check_shards(
    listing: Listing, paths: list[str], is_selected: Callable[[str], bool]
) -> list[str]:
    """Raise if a split lacks some of its shards. Return a warning if it lacks all of them.

    A shard that the source's glob or the selection would leave out is not missed.
    """
    if not (listing.is_folder or listing.glob):
        return []
    glob = Glob(f"{listing.glob or '**'}{{,/**}}")
    warnings = []
    for folder, group in groupby(sorted(paths, key=scope), scope):
        names = list(map(posixpath.basename, group))
        location = listing.at(folder)

        def wanted(missing: list[str], folder: str = folder) -> list[str]:
            return [n for n in missing if glob.match(folder + n) and is_selected(folder + n)]

        if gaps := wanted(missing_shards(names)):
            raise DamagedError(f"{location} lacks the shard {some(gaps)}. Download it again.")
        if absent := wanted(missing_shards(names, expected_rows(location))):
            warnings.append(f"Ignored a split whose shards are all missing: {some(absent)}.")
    return warnings


def _label_files(listing: Listing, paths: list[str], spec: ImagesSpec) -> dict[str, str]:
    """Pair files of arrays with their labels, such as `train_x.h5` with `train_y.h5`."""

    def parse(path: str) -> tuple[tuple[str, ...], bool]:
        """Return the rest of the path, and whether its name says that it holds labels."""
        name = CONTAINER_SUFFIX.sub("", posixpath.basename(path), count=1)
        pieces = re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
        rest = (piece for piece in pieces if piece not in (*_IMAGE_WORDS, *LABEL_WORDS))
        return (scope(path), *rest), any(piece in LABEL_WORDS for piece in pieces)

    arrays = {path: parse(path) for path in paths if ARRAY_SUFFIX.search(path.lower())}
    has_table = spec.metadata or spec.label_column or any(map(is_metadata_file, listing.nearby))
    if not arrays or (has_table and not listing.is_folder):
        return {}
    nearby = {path: parse(path) for path in listing.nearby if ARRAY_SUFFIX.search(path.lower())}
    labels = {rest: path for path, (rest, is_labels) in sorted(nearby.items()) if is_labels}
    return {
        path: labels[rest]
        for path, (rest, is_labels) in arrays.items()
        if not is_labels and rest in labels
    }


def _add_labels(store: Store, file: Location, scan: Scan, spec: ImagesSpec) -> str | None:
    """Take the scan's labels from a file of their own, or return why that is not possible."""
    rows = len(scan.table)
    try:
        with detect_format(file)(store, file, spec) as container:
            found = container.only_column(rows) if isinstance(container, Arrays) else None
    except LatentryError as error:
        return str(error)
    if not found:
        return f"It needs one array with {rows:,} rows of numbers or names."
    name = spec.label_column if spec.label_column in LABEL_WORDS else "y"
    if METADATA_PREFIX + name in scan.table.column_names:
        return f"The images already have a column {name}."
    scan.table = scan.table.append_column(METADATA_PREFIX + name, found[0])
    scan.classes[name] = found[1]
    take_label(scan, spec.label_column or name)
    return None
