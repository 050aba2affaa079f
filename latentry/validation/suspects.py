"""Findings that need a person's review: outliers, repeated scenes and doubtful labels."""

import numpy as np
import pyarrow as pa

from latentry.schemas.report import Flag
from latentry.support.arrow_ops import take_rows, texts_at
from latentry.support.messages import counted
from latentry.validation.altered_copies import Relation
from latentry.validation.copies import Mask
from latentry.validation.findings import MIN_ROWS, TOO_FEW, Measure, Skipped, no_classes
from latentry.validation.graph import Graph, components
from latentry.validation.labels import MIN_CLASS
from latentry.validation.sample import label_numbers

_MAX_LISTED = 10_000

_SURE = 0.9
_USUAL = 0.01  # the share of a clean set that hard examples, or repeated shots, may be


def outliers(index: pa.Table, graph: Graph, is_kept: Mask) -> Measure | Skipped:
    """Find rows that are unusually far from their five nearest neighbours."""
    if len(graph.nodes) < MIN_ROWS:
        return Skipped("outliers", TOO_FEW)
    lengths = graph.nodes["length"].astype(np.float64)
    gaps = np.zeros(len(lengths))
    for rank in range(5):  # the law of cosines gives the distance between the centred latents
        others = lengths[graph.nodes["neighbours"][:, rank]]
        between = graph.nodes["distances"][:, rank].clip(0, 4)
        gaps += np.sqrt((lengths - others) ** 2 + lengths * others * between)
    if (median := np.median(gaps)) <= 0.01 * np.median(lengths):
        return Skipped("outliers", "most images share their latent with several others")
    # The last bound keeps a looser part of the set, such as photos among scans, from being flagged.
    deviation = np.median(np.abs(gaps - median))
    limit = max(median + 9 * deviation, 3 * median, 2 * np.quantile(gaps, 0.9))
    ratios = gaps[graph.node_of[graph.rows]] / median
    far = np.flatnonzero((ratios > limit / median) & ~is_kept[graph.rows])
    far = far[np.argsort(-ratios[far], kind="stable")]
    flags = [
        Flag(ids=(id_,), note=f"{ratio:.1f} times the median distance", drop=(id_,))
        for id_, ratio in zip(texts_at(index["id"], graph.rows[far]), ratios[far], strict=True)
    ]
    return Measure(
        "outliers", len(flags), f"{counted(len(flags), 'image')} unlike any other.", flags
    )


def same_scene(index: pa.Table, graph: Graph, is_kept: Mask) -> Measure | Skipped:
    """Find pairs of shots of one scene that are in different splits."""
    if len(index["split"].unique()) < 2:
        return Skipped("same_scene", "the set has only one split")
    pairs = np.unique(np.sort(graph.related(Relation.SCENE), axis=0), axis=1)
    groups = components(graph.copies, len(graph.nodes))
    rows = graph.row_of[pairs[:, groups[pairs[0]] != groups[pairs[1]]]]
    rows = rows[:, ~is_kept[rows].all(0)]
    sides = (take_rows(index.select(["id", "split"]), side).to_pylist() for side in rows)
    flags = [
        Flag(ids=(one["id"], other["id"]), note=f"in {one['split']} and {other['split']}")
        for one, other in zip(*sides, strict=True)
        if one["split"] != other["split"]
    ]
    summary = f"{counted(len(flags), 'pair')} of images in different splits may show one scene."
    summary = summary if flags else "No shots of one scene were found in different splits."
    flags.sort(key=lambda flag: flag.ids)
    return Measure("same_scene", len(flags), summary, flags[:_MAX_LISTED], int(_USUAL * len(index)))


def suggested_labels(index: pa.Table, graph: Graph, is_decided: Mask) -> list[Measure | Skipped]:
    """Rank the labels that the other images contradict, and suggest one for images without."""
    labels, found = label_numbers(index), graph.predictions
    reason = None
    if labels.max() < 1:
        reason = no_classes(index)
    elif not found:
        reason = f"it needs two classes of at least {MIN_CLASS} different images"
    elif not found.is_useful:
        reason = f"the latents predict only {1 - found.error:.0%} of the labels"
    if reason or not found:
        return [Skipped(name, str(reason)) for name in ("label_conflicts", "unlabelled")]

    ranks = np.full(len(graph.nodes), -1)
    ranks[found.nodes] = np.arange(len(found.nodes))
    rank_of = ranks[graph.node_of[rows := graph.rows]]
    rows, rank_of = rows[rank_of >= 0], rank_of[rank_of >= 0]
    # A copy with another label than its node's is a matter for `conflicting_copies`.
    is_open = ~is_decided[rows] & (labels[rows] == labels[graph.row_of[graph.node_of[rows]]])
    order = np.flatnonzero(is_open)[np.argsort(rank_of[is_open], kind="stable")]
    rows, rank_of = rows[order], rank_of[order]
    names, has_label = index["label"].drop_null().unique().sort().to_pylist(), labels[rows] >= 0

    def flags(chosen: Mask) -> list[Flag]:
        listed, made = np.flatnonzero(chosen)[:_MAX_LISTED], []
        for id_, at in zip(texts_at(index["id"], rows[listed]), listed, strict=True):
            label, sure = names[found.labels[rank_of[at]]], float(found.confidence[rank_of[at]])
            now = f"labelled {names[labels[rows[at]]]}" if has_label[at] else "unlabelled"
            note = f"{now}; looks like {label} ({sure:.0%})"
            made.append(Flag(ids=(id_,), note=note, label=label, confidence=round(sure, 3)))
        return made

    suspects, usual = int(has_label.sum()), int(_USUAL * found.judged)
    sure = int((has_label & (found.confidence[rank_of] > _SURE)).sum())
    summary = f"{counted(suspects, 'label')} may be wrong, {sure:,} of them very likely."
    summary = summary if suspects else "No label is contradicted by the other images."
    if 0 < sure <= usual:
        summary += f" Hard examples alone can explain up to {usual:,}."
    if few := int((labels[graph.row_of] >= 0).sum()) - found.judged:
        summary += f" Not judged: {counted(few, 'image')} in classes of under {MIN_CLASS}."
    conflicts = Measure("label_conflicts", sure, summary + _cut(suspects), flags(has_label), usual)
    bare = len(rows) - suspects
    summary = f"{counted(bare, 'image')} without a label got a suggestion.{_cut(bare)}"
    summary = summary if bare else "No image waits for a label."
    return [conflicts, Measure("unlabelled", bare, summary, flags(~has_label), len(index))]


def _cut(count: int) -> str:
    return f" The surest {_MAX_LISTED:,} are listed." if count > _MAX_LISTED else ""
