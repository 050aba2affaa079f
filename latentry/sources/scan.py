"""Find the images of a source, with their splits, labels and metadata."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc

from latentry.compute.local import IN_PROCESS, Compute
from latentry.errors import SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.bulk import find_images
from latentry.sources.continuity import check_layout, drawn_splits, keep_class_numbers, kept_splits
from latentry.sources.entries import ENTRY, Scan, file_options, is_stored_input, with_column
from latentry.sources.formats.detection import CONTAINER, FORMATS, identify
from latentry.sources.history import SourceHistory
from latentry.sources.image_files import (
    UNREADABLE,
    file_kinds,
    file_rows,
    ignore_files,
    with_digests,
)
from latentry.sources.layout.masks import drop_masks
from latentry.sources.layout.pattern import apply_inferred_pattern, apply_stated_patterns
from latentry.sources.listing import Listing, list_source
from latentry.sources.metadata.columns import stacked, with_large_types
from latentry.sources.metadata.join import join_metadata
from latentry.sources.metadata.labels import pin_classes, settle_minus_one
from latentry.sources.metadata.roles import apply_roles
from latentry.sources.selection import PathSelection, check_relative, select_rows
from latentry.sources.sidecars import find_tables, read_captions
from latentry.sources.unsupported import BY_NOUN
from latentry.store.fs import locate
from latentry.store.layout import Store
from latentry.support.arrow_ops import having, repeated, to_numpy, without
from latentry.support.globs import nfc
from latentry.support.messages import some

_IS_DRAWN = "is_drawn"  # a temporary column: the split comes from the ratios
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


def scan_source(
    store: Store,
    spec: ImagesSpec,
    history: SourceHistory,
    hashes: bool = True,
    compute: Compute = IN_PROCESS,
) -> Scan:
    """Return a row for every selected image of the source, with its split, label and metadata.

    Without `hashes` the rows have no digests, and images are not read where that can be avoided.
    """
    everything, selection = list_source(store, spec, compute), PathSelection(spec)
    check_relative(spec, everything.root)
    excluded = Scan(ENTRY.empty_table())
    listing = replace(
        everything, files=selection.exclude_files(excluded, everything), compute=compute
    )
    kinds = file_kinds(store, listing.root, listing.files, identify)
    scan = find_images(store, listing, kinds, selection, spec, hashes)
    scan.ignored[:0] = excluded.ignored
    readers = set(scan.table["reader"].unique().to_pylist())
    if readers == {"file"}:
        read_captions(store, listing, scan, spec.encoding)
    unreadable = {path: kind for path, kind in kinds.items() if kind.startswith(UNREADABLE)}
    with TemporaryDirectory() as scratch:
        tables = find_tables(store, listing, scan, spec, Path(scratch))
        if readers != {"file"}:
            selection.choose_rows(scan)
        _ignore_the_rest(scan, listing, kinds, spec)
        if not len(scan.table) and not unreadable:
            raise _no_images_error(scan, spec)
        _check_options(spec, readers, has_table=bool(tables), has_text=scan.has_text)
        drop_masks(scan, spec, listing)
        if spec.pattern:
            apply_stated_patterns(scan, spec.pattern, listing.is_one_file)
        join_metadata(scan, listing.root, tables, history)
    if not spec.pattern:
        apply_inferred_pattern(scan, listing.is_one_file)
    from_paths, folders = scan.table.select(["label", "split"]), scan.labels
    apply_roles(scan, spec)
    settle_minus_one(scan, spec.classes or ())
    check_layout(scan, from_paths, history)
    scan.warnings += selection.warnings() + _unsplit_warning(scan)
    if unreadable:  # they may be folders, so they must not affect the splits and classes
        scan.table = stacked([scan.table, file_rows(unreadable)], scan.warnings)
    scan.warnings += _mixed_splits_warning(scan.table, spec)

    def identified(rows: pa.Table) -> pa.Table:
        if hashes:
            options = file_options(spec)
            rows = with_digests(store, listing.root, everything.files, rows, options, compute)
        return _with_kept_splits(rows, history)

    scan.table = with_large_types(scan.table)
    _select(scan, spec, history, identified)
    if spec.classes:
        pin_classes(scan, spec.classes)
    keep_class_numbers(scan, folders, history)
    if duplicates := repeated(scan.table["id"]):
        raise SpecError(f"{spec.path} has duplicate image ids: {some(duplicates)}. Rename them.")
    return scan


def _select(
    scan: Scan, spec: ImagesSpec, history: SourceHistory, identified: Callable[[pa.Table], pa.Table]
) -> None:
    """Choose the rows, and give them their digests and final splits.

    Of the others, only those that must be recognised after a rename are hashed: the excluded ones,
    and those of a drawn split that `where` leaves out.
    """
    scan.table = _with_drawn_splits(scan.table, spec)
    if selects_a_split := bool(spec.splits and "split" in spec.where):
        scan.table = every_row = identified(scan.table)
    excluded = select_rows(scan, spec)
    if not len(scan.table):
        raise _no_images_error(scan, spec)
    if selects_a_split:
        left_out = without(every_row, "id", scan.table["id"])
    elif not len(left_out := excluded):
        scan.table = identified(scan.table)
    else:
        both = identified(pa.concat_tables([scan.table, excluded]))
        scan.table, left_out = (keep(both, "id", excluded["id"]) for keep in (without, having))
    history.remember(left_out)
    digests = having(left_out, "id", excluded["id"]).select(["id", "image"]).to_pydict().values()
    scan.excluded |= {nfc(id_): image for id_, image in zip(*digests, strict=True)}


def _ignore_the_rest(scan: Scan, listing: Listing, kinds: dict[str, str], spec: ImagesSpec) -> None:
    """Record the files that nothing has read."""
    named = (locate(path).url for path in (spec.files, spec.exclude_ids, spec.metadata) if path)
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


def _no_images_error(scan: Scan, spec: ImagesSpec) -> SpecError:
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
    if has_table or has_text or spec.files or spec.exclude_ids:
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


def _mixed_splits_warning(table: pa.Table, spec: ImagesSpec) -> list[str]:
    own = set(table["split"].unique().to_pylist()) - {"train"}
    return [
        f"splits moves training images into the source's own {name} split. To keep them apart, "
        "give the new split another name."
        for name in spec.splits or ()
        if name in own
    ]


def _with_drawn_splits(table: pa.Table, spec: ImagesSpec) -> pa.Table:
    """Default the split to train, then divide train by the ratios in `spec.splits`, if any."""
    splits = table["split"].fill_null("train")
    if not spec.splits:
        return with_column(table, "split", splits)
    if "train" not in (present := splits.unique().to_pylist()):
        raise SpecError(
            f"splits divides train, but the source has only {some(present)}. Remove it."
        )
    drawn = drawn_splits(table["id"], spec.splits)
    table = table.append_column(_IS_DRAWN, (is_train := pc.equal(splits, "train")).cast(pa.uint8()))
    return with_column(table, "split", pc.if_else(is_train, drawn, splits))


def _with_kept_splits(table: pa.Table, history: SourceHistory) -> pa.Table:
    if _IS_DRAWN not in table.column_names:
        return table
    splits = kept_splits(table, to_numpy(table[_IS_DRAWN]) > 0, history)
    return with_column(table.drop_columns(_IS_DRAWN), "split", splits)
