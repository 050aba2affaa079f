"""Find the images of a source, with what its paths, lists and tables say of them."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from latentry.errors import SpecError
from latentry.images.video import VIDEO_SUFFIXES
from latentry.schemas.project import ImagesSpec
from latentry.sources.bulk import find_images
from latentry.sources.continuity import check_layout
from latentry.sources.documents.finding import Document, find_documents
from latentry.sources.documents.split_lists import Images, apply_split_lists
from latentry.sources.documents.unused import unused_file_doubts
from latentry.sources.entries import ENTRY, Doubt, Scan, is_stored_input
from latentry.sources.formats.detection import CONTAINER, FORMATS, identify
from latentry.sources.history import SourceHistory
from latentry.sources.image_files import IMAGE, UNREADABLE, file_kinds, file_rows, is_metadata_file
from latentry.sources.layout.doubts import link_doubts
from latentry.sources.layout.masks import drop_masks
from latentry.sources.layout.paths import PATH_READERS
from latentry.sources.layout.pattern import apply_inferred_pattern, apply_stated_patterns
from latentry.sources.listing import Listing
from latentry.sources.metadata.columns import stacked
from latentry.sources.metadata.join import join_metadata
from latentry.sources.metadata.labels import settle_minus_one
from latentry.sources.metadata.roles import apply_roles, take_own_ids
from latentry.sources.other_files import ignore_files
from latentry.sources.selection import PathSelection
from latentry.sources.sidecars import find_tables, read_captions
from latentry.sources.unsupported import BY_NOUN, unsupported
from latentry.store.fs import locate
from latentry.store.layout import Store
from latentry.support.arrow_ops import differs
from latentry.support.globs import has_wildcard
from latentry.support.messages import some

_TFDS_FILES = ("dataset_info.json", "features.json", ".labels.txt")
_PURPOSES = {
    "dataset": "files of arrays, Parquet, TFRecord and WebDataset",
    "layout": "arrays of pixels",
    "shape": "arrays of pixels",
    "follow_external": "HDF5 files",
    "key_column": "a metadata table",
    "decimal": "a metadata table",
    "encoding": "tables, captions and the names in a zip",
}


class Read(NamedTuple):
    scan: Scan
    folder_classes: tuple[str, ...]  # those that it had before any table was applied
    doubt: Doubt | None  # the first


def read_source(store: Store, everything: Listing, history: SourceHistory, hashes: bool) -> Read:
    spec, selection = history.spec, PathSelection(history.spec)
    excluded = Scan(ENTRY.empty_table())
    files = selection.exclude_files(excluded, everything)
    listing = replace(everything, files=files, consumed=set(everything.consumed))
    kinds = file_kinds(store, listing.root, listing.files, identify)
    kinds = _only_videos(excluded, kinds) if spec.frames else kinds
    unreadable = {path: kind for path, kind in kinds.items() if kind.startswith(UNREADABLE)}
    scan = find_images(store, listing, kinds, selection, spec, hashes)
    scan.ignored[:0] = excluded.ignored
    readers = set(scan.table["reader"].unique().to_pylist())
    if readers == {"file"}:
        read_captions(store, listing, scan, spec.encoding)
    with TemporaryDirectory() as scratch:
        own = {locate(path).url for path in (spec.files, spec.exclude_ids, spec.review) if path}
        documents = [
            each
            for each in find_documents(store, listing, scan, spec, Path(scratch))
            if each.url not in own and not selection.exclude.matches(each.name)
        ]
        has_own_ids = take_own_ids(scan, spec)
        if readers != {"file"}:
            selection.choose_rows(scan)
        if not len(scan.table) and not unreadable:
            _ignore_the_rest(scan, listing, kinds, documents, spec)
            raise no_images_error(scan, spec)
        read = _interpret(store, scan, listing, documents, history, readers, not has_own_ids)
    if read.doubt and listing.is_list:  # the user has named every image
        scan.warnings.append(f"{read.doubt.reason} If that matters, set pattern (--pattern).")
        read = read._replace(doubt=None)
    _ignore_the_rest(scan, listing, kinds, documents, spec)
    scan.warnings += selection.warnings() + _unsplit_warning(scan)
    if unreadable:  # they may be folders, so they must not affect the splits and classes
        scan.table = stacked([scan.table, file_rows(unreadable)], scan.warnings)
    return read


def _only_videos(scan: Scan, kinds: dict[str, str]) -> dict[str, str]:
    """Treat the videos as the source's images, and ignore image files and containers."""
    videos = {path: IMAGE for path in kinds if path.lower().endswith(VIDEO_SUFFIXES)}
    others = [
        path
        for path, kind in kinds.items()
        if kind in (IMAGE, CONTAINER) and not is_metadata_file(path)
    ]
    if not videos:
        raise SpecError(
            f"frames needs video files, such as {some(VIDEO_SUFFIXES)}, outside any archive."
        )
    scan.ignore("file", others, "With frames, only videos are read.")
    unwanted = set(others)
    return {path: kind for path, kind in kinds.items() if path not in unwanted} | videos


def _interpret(
    store: Store,
    scan: Scan,
    listing: Listing,
    documents: list[Document],
    history: SourceHistory,
    readers: set[str],
    has_paths: bool,
) -> Read:
    """Leave out the masks, and give the rows their splits, labels and columns."""
    spec = history.spec
    tables, is_stylegan = find_tables(listing, documents, spec)
    documents = documents if readers <= set(PATH_READERS) else []
    _check_options(spec, readers, bool(tables), scan.has_text or bool(documents))
    may_have_masks = has_paths and len(scan.table) and not spec.frames
    masks = drop_masks(store, scan, spec, listing) if may_have_masks else []
    if spec.pattern:
        apply_stated_patterns(scan, spec.pattern, listing.is_one_file)
    join_metadata(scan, listing.root, tables, history)
    layout = None
    if has_paths and not spec.pattern:
        layout = apply_inferred_pattern(scan, listing.is_one_file, not is_stylegan)
    from_paths, folder_classes = scan.table.select(["label", "split"]), scan.labels
    listed = apply_split_lists(scan, documents, images := Images(scan.table, listing.root), spec)
    listing.consumed.update(each.name for each in listed.used)
    apply_roles(scan, spec)
    settle_minus_one(scan, spec.classes or ())
    check_layout(scan, from_paths, history)
    if spec.boxes or not (layout and len(scan.table)):  # boxes choose the images and the classes
        return Read(scan, folder_classes, next(iter(listed.doubts), None))

    as_inferred = {"pattern": list(scan.patterns)}
    are_chosen = sum(not has_wildcard(glob) for glob in spec.include) > 1
    has_folder_labels = differs(scan.table["label"], from_paths["label"]).mean() <= 0.5
    unused = [each for each in documents if each.name not in listing.consumed]
    strays = () if are_chosen else layout.stray_doubts(history)
    classes = layout.class_doubts(are_chosen) if has_folder_labels else ()
    # Only the first doubt is computed. Stray images come first, as excluding them may end the rest.
    extras = chain(link_doubts(scan, listing), masks, strays)
    doubts = chain(
        (doubt.with_choice("with those images too", as_inferred) for doubt in extras),
        listed.doubts,
        unused_file_doubts(scan, unused, listed, images, spec),
        (doubt.with_choice("with those folders as classes", as_inferred) for doubt in classes),
    )
    return Read(scan, folder_classes, next(doubts, None))


def _ignore_the_rest(
    scan: Scan, listing: Listing, kinds: dict[str, str], documents: list[Document], spec: ImagesSpec
) -> None:
    """Record the files that nothing has read."""
    members = (each.name for each in documents if each.is_member)
    kinds = kinds | {name: getattr(unsupported(name), "noun", "") for name in members}
    named = (
        locate(path).url
        for path in (spec.files, spec.exclude_ids, spec.metadata, spec.review)
        if path
    )
    used = listing.consumed | {url.removeprefix(f"{listing.root.url}/") for url in named}
    rest = {
        path: kind
        for path, kind in kinds.items()
        if not (path in used or kind.startswith(UNREADABLE) or path.endswith(_TFDS_FILES))
    }
    shards = [path for path, kind in rest.items() if kind == CONTAINER]
    reason = (
        "To read archives or arrays instead of the image files, name them alone in include. "
        "To read both, unpack them."
    )
    scan.ignore("file", shards, reason)
    ignore_files(scan, {path: kind for path, kind in rest.items() if kind != CONTAINER})


def no_images_error(scan: Scan, spec: ImagesSpec) -> SpecError:
    if selected := [item for item in scan.ignored if item.option]:
        options = " and ".join(dict.fromkeys(str(item.option) for item in selected))
        example = selected[0].examples[0]
        return SpecError(
            f"No image is left after {options}. Paths in {spec.path} look like {example}."
        )
    if known := [item for item in scan.ignored if item.noun in BY_NOUN]:
        most = max(known, key=lambda item: item.count)
        return SpecError(f"Latentry does not read the format in {spec.path}. It has {most}")
    listed = "".join(f" It has {item}" for item in scan.ignored)
    return SpecError(f"{spec.path} holds no images.{listed} Pass a path that has images.")


def _check_options(spec: ImagesSpec, readers: set[str], has_table: bool, has_text: bool) -> None:
    """Raise if an option is set that has no effect on this source."""
    formats = {name: reader for name, reader in FORMATS.items() if name in readers}
    usable = {option for reader in formats.values() for option in reader.options}
    if is_stored_input(spec):
        usable |= {"layout", "shape"}
    if has_table:
        usable |= {"key_column", "decimal"}
    if has_table or has_text or spec.files or spec.exclude_ids or spec.review or spec.boxes:
        usable.add("encoding")
    for option, purpose in _PURPOSES.items():
        if getattr(spec, option) and option not in usable:
            raise SpecError(
                f"{option} has no effect on {spec.path}: it applies to {purpose}. Remove it."
            )


def _unsplit_warning(scan: Scan) -> list[str]:
    unsplit = scan.table["id"].filter(scan.table["split"].is_null())
    if 0 < len(unsplit) < len(scan.table):
        scan.warn_of(unsplit.to_pylist(), "has no split, so it is in train")
        return [f"Some images have no split and go to train: {some(unsplit, 3)}."]
    return []
