"""Summarise what would be read from a source, for `latentry scan`."""

from collections import Counter
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from latentry.api.summary import describe_feature
from latentry.pipeline.raw_images import metadata_features
from latentry.project.parsing import parse_spec
from latentry.schemas import Project
from latentry.schemas.base import Model
from latentry.schemas.project import FILE, ImagesSpec
from latentry.sources.entries import Ignored, metadata_of
from latentry.sources.history import SourceHistory
from latentry.sources.names import split_order
from latentry.sources.scan import scan_source
from latentry.store.fs import locate
from latentry.store.layout import MARKER, Store
from latentry.support.arrow_ops import tally
from latentry.support.messages import some

_EXAMPLES = 5


class SourceSummary(Model):
    source: str
    images: int  # rows
    files: int | None  # if the rows are regions of them
    patterns: tuple[str, ...]
    is_inferred: bool
    splits: dict[str, int]
    classes: dict[str, dict[str, int]]  # counts by class and split, in the order of the labels
    unlabelled: dict[str, int]
    columns: dict[str, str]
    examples: list[dict[str, Any]]
    ignored: list[Ignored]
    warnings: list[str]


def summarize_source(project: Project, source: str, options: dict[str, Any]) -> SourceSummary:
    """Scan a path, or the project's images of that name.

    Images are hashed only if they have releases, whose splits and class numbers they keep.
    """
    is_named = source in project.images
    fields = (
        project.images[source].model_dump(exclude_defaults=True) if is_named else {"path": source}
    )
    spec = parse_spec(ImagesSpec, fields | options).with_paths(lambda path: locate(path).url)
    store = Store.at(project.store)
    with TemporaryDirectory() as scratch:  # looking at a source should not create a store
        caches = store if (store.root / MARKER).is_file() else Store.at(scratch)
        history = SourceHistory(store, source, spec, project.sets_by_images.get(source, ()))
        scan = scan_source(caches, spec, history, hashes=bool(history.sets))
    table, sizes = scan.table, tally(scan.table["split"])
    splits = {split: sizes[split] for split in split_order(sizes)}
    grouped = table.group_by(["label", "split"]).aggregate([([], "count_all")]).to_pylist()
    counts = Counter({(row["label"], row["split"]): row["count_all"] for row in grouped})
    unreadable = table.filter(table["problem"].is_valid())
    problems = [
        f"{row['id']} ({row['problem']})"
        for row in unreadable.select(["id", "problem"]).to_pylist()
    ]
    return SourceSummary(
        source=source,
        images=len(table),
        files=len(metadata_of(table)[FILE].unique()) if spec.has_regions else None,
        patterns=scan.patterns,
        is_inferred=not spec.pattern,
        splits=splits,
        classes={name: {split: counts[name, split] for split in splits} for name in scan.labels},
        unlabelled={split: counts[None, split] for split in splits},
        columns={
            name: describe_feature(feature) for name, feature in metadata_features(table).items()
        },
        examples=_examples(table),
        ignored=scan.ignored,
        warnings=[*scan.warnings, *([f"Cannot be read: {some(problems, 3)}."] if problems else [])],
    )


def _examples(table: pa.Table) -> list[dict[str, Any]]:
    """Return the first row of each split, and others from evenly spaced places."""
    first = pc.index_in(table["split"].unique(), table["split"]).to_pylist()
    spread = [(len(table) - 1) * n // _EXAMPLES for n in range(_EXAMPLES, 0, -1)]
    rows = table.take(sorted(list(dict.fromkeys(first + spread))[:_EXAMPLES]))
    own, metadata = rows.select(["id", "split", "label"]).to_pylist(), metadata_of(rows).to_pydict()
    return [
        {name: values[n] for name, values in metadata.items()} | row for n, row in enumerate(own)
    ]
