"""Index a source: read it, choose among its images, and give them their digests and splits."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from latentry.compute.local import IN_PROCESS, Compute
from latentry.errors import SpecError
from latentry.schemas.project import ImagesSpec
from latentry.sources.continuity import (
    check_exclusions,
    drawn_groups,
    drawn_splits,
    keep_class_numbers,
    kept_splits,
)
from latentry.sources.decisions import apply_decisions
from latentry.sources.entries import REGION, Doubt, Scan, file_options, group_keys, with_column
from latentry.sources.history import SourceHistory
from latentry.sources.image_files import with_digests
from latentry.sources.listing import list_source
from latentry.sources.metadata.columns import with_large_types
from latentry.sources.metadata.labels import pin_classes
from latentry.sources.question import question
from latentry.sources.reading import Read, no_images_error, read_source
from latentry.sources.regions.annotation_files import boxes_hint, find_annotations
from latentry.sources.regions.cutting import Files
from latentry.sources.regions.kinds import cut_regions, keys_of_files
from latentry.sources.selection import check_relative, select_rows
from latentry.store.layout import Store
from latentry.support.arrow_ops import having, repeated, to_numpy, without
from latentry.support.globs import nfc
from latentry.support.messages import some

_IS_DRAWN = "is_drawn"  # a temporary column: the split comes from the ratios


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
    everything = list_source(store, spec, compute)
    check_relative(spec, everything.root)

    annotations = find_annotations(spec.boxes, everything) if spec.boxes else None
    if annotations:  # they are neither captions nor tables of the images
        everything.consumed = {
            url.removeprefix(f"{everything.root.url}/") for url in annotations.urls
        }

    def read(spec: ImagesSpec, hashes: bool) -> Read:
        files = replace(history, spec=keys_of_files(spec, annotations))
        return read_source(store, everything, files, hashes)

    def trial(spec: ImagesSpec) -> tuple[Scan, Doubt | None]:
        scan, _, doubt = read(spec, hashes=False)
        if not spec.has_regions:  # with regions, a reading counts whole files
            scan.table = _with_drawn_splits(scan.table, spec)
            select_rows(scan, spec)
        scan.table = with_column(scan.table, "split", scan.table["split"].fill_null("train"))
        return scan, doubt

    def hashed(rows: pa.Table) -> pa.Table:
        if not hashes or REGION in rows.column_names:
            return rows
        return with_digests(
            store, everything.root, everything.files, rows, file_options(spec), compute
        )

    def identified(rows: pa.Table) -> pa.Table:
        return _with_kept_splits(hashed(rows), history)

    scan, folders, doubt = read(spec, hashes or spec.has_regions)
    hint = [] if spec.has_regions else boxes_hint(everything)
    if doubt:
        raise question(spec, doubt._replace(reason=" ".join([doubt.reason, *hint])), trial)
    if spec.has_regions:
        scan.table = hashed(scan.table)
        cut_regions(scan, Files(store, everything, spec), annotations)
        folders = () if annotations else folders
    scan.warnings += hint + _mixed_splits_warning(scan.table, spec)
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
    and those of a drawn split that `where` leaves out. A decision may be about any image.
    """
    scan.table = _with_drawn_splits(scan.table, spec)
    selects_a_split = bool(spec.splits and "split" in spec.where)
    if is_hashed_first := selects_a_split or bool(spec.review):
        scan.table = every_row = identified(scan.table)
    scan.review, dropped = apply_decisions(scan, history)
    excluded = select_rows(scan, spec, dropped["id"].to_pylist())
    if not len(scan.table):
        raise no_images_error(scan, spec)
    if is_hashed_first:
        excluded = pa.concat_tables([excluded, dropped])
        left_out = without(every_row, "id", scan.table["id"]) if selects_a_split else excluded
    elif not len(left_out := excluded):
        scan.table = identified(scan.table)
    else:
        both = identified(pa.concat_tables([scan.table, excluded]))
        scan.table, left_out = (keep(both, "id", excluded["id"]) for keep in (without, having))
    check_exclusions(without(having(left_out, "id", excluded["id"]), "id", dropped["id"]), history)
    history.remember(left_out)
    digests = having(left_out, "id", excluded["id"]).select(["id", "image"]).to_pydict().values()
    scan.excluded |= {nfc(id_): image for id_, image in zip(*digests, strict=True)}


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
    is_train = pc.equal(splits, "train")
    table = table.append_column(_IS_DRAWN, is_train)
    drawn = drawn_splits(table["id"], spec.splits)
    if group := spec.grouped_by:
        drawn = drawn_groups(group_keys(table, group), table["label"], is_train, spec.splits)
    return with_column(table, "split", pc.if_else(is_train, drawn, splits))


def _with_kept_splits(table: pa.Table, history: SourceHistory) -> pa.Table:
    if _IS_DRAWN not in table.column_names:
        return table
    splits = kept_splits(table, to_numpy(table[_IS_DRAWN]), history)
    return with_column(table.drop_columns(_IS_DRAWN), "split", splits)
