"""Find the images of a source, with what its paths, lists and tables say of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from latentry.errors import SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.bulk import find_images
from latentry.sources.continuity import check_layout
from latentry.sources.documents.finding import Document, find_documents
from latentry.sources.documents.split_lists import Images, apply_split_lists
from latentry.sources.documents.unused import unused_file_doubts
from latentry.sources.entries import ENTRY, Doubt, Scan, is_stored_input
from latentry.sources.formats.detection import CONTAINER, FORMATS, identify
from latentry.sources.history import SourceHistory
from latentry.sources.image_files import UNREADABLE, file_kinds, file_rows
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


def read_source(
    store: Store, everything: Listing, history: SourceHistory, hashes: bool
) -> tuple[Scan, tuple[str, ...], Doubt | None]:
    """Return the source's rows, the classes that its paths give, and the first doubt about it."""
    spec, selection = history.spec, PathSelection(history.spec)
    excluded = Scan(ENTRY.empty_table())
    listing = replace(
        everything, files=selection.exclude_files(excluded, everything), consumed=set()
    )
    kinds = file_kinds(store, listing.root, listing.files, identify)
    scan = find_images(store, listing, kinds, selection, spec, hashes)
    scan.ignored[:0] = excluded.ignored
    readers = set(scan.table["reader"].unique().to_pylist())
    if readers == {"file"}:
        read_captions(store, listing, scan, spec.encoding)
    unreadable = {path: kind for path, kind in kinds.items() if kind.startswith(UNREADABLE)}
    with TemporaryDirectory() as scratch:
        documents = find_documents(store, listing, scan, spec, Path(scratch))
        own = {locate(path).url for path in (spec.files, spec.exclude_ids, spec.review) if path}
        documents = [each for each in documents if each.url not in own]
        documents = [each for each in documents if not selection.exclude.matches(each.name)]
        tables, is_stylegan = find_tables(listing, documents, spec)
        has_own_ids = take_own_ids(scan, spec)
        if readers != {"file"}:
            selection.choose_rows(scan)
        if not len(scan.table) and not unreadable:
            _ignore_the_rest(scan, listing, kinds, documents, spec)
            raise no_images_error(scan, spec)
        mask_doubts = (
            drop_masks(store, scan, spec, listing) if len(scan.table) and not has_own_ids else []
        )
        if spec.pattern:
            apply_stated_patterns(scan, spec.pattern, listing.is_one_file)
        join_metadata(scan, listing.root, tables, history)
        layout = None
        if not (spec.pattern or has_own_ids):
            layout = apply_inferred_pattern(scan, listing.is_one_file, not is_stylegan)
        from_paths, folders = scan.table.select(["label", "split"]), scan.labels
        images = Images(scan.table, listing.root)
        candidates = documents if readers <= set(PATH_READERS) else []
        listed = apply_split_lists(scan, candidates, images, spec)
        listing.consumed.update(each.name for each in listed.used)
        _check_options(spec, readers, bool(tables), scan.has_text or bool(candidates))
        apply_roles(scan, spec)
        settle_minus_one(scan, spec.classes or ())
        check_layout(scan, from_paths, history)
        unused = [each for each in candidates if each.name not in listing.consumed]

        def doubts() -> Iterator[Doubt]:
            """Those that leave images out come first, since that may settle the others."""
            if layout:
                keep = {"pattern": list(scan.patterns)}
                are_chosen = sum(not has_wildcard(glob) for glob in spec.include) > 1
                strays = () if are_chosen else layout.stray_doubts(history)
                for doubt in chain(link_doubts(scan, listing), mask_doubts, strays):
                    yield doubt.with_choice("with those images too", keep)
            yield from listed.doubts
            if layout:
                yield from unused_file_doubts(scan, unused, listed, images, spec)
                if not differs(scan.table["label"], from_paths["label"]).mean() > 0.5:
                    for doubt in layout.class_doubts(are_chosen):
                        yield doubt.with_choice("with those folders as classes", keep)

        doubt = next(doubts(), None) if len(scan.table) else None
    if doubt and listing.is_list:  # the user has named every image
        scan.warnings.append(f"{doubt.reason} If that matters, set pattern (--pattern).")
        doubt = None
    _ignore_the_rest(scan, listing, kinds, documents, spec)
    scan.warnings += selection.warnings() + _unsplit_warning(scan)
    if unreadable:  # they may be folders, so they must not affect the splits and classes
        scan.table = stacked([scan.table, file_rows(unreadable)], scan.warnings)
    return scan, folders, doubt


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
    if has_table or has_text or spec.files or spec.exclude_ids or spec.review:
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
