"""Join two views by id."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from latentry.dataset.view import View
from latentry.errors import DataError, SpecError
from latentry.schemas.features import DictOf, Schema
from latentry.support.arrow_ops import repeated, to_numpy
from latentry.support.messages import counted, some
from latentry.support.progress import log
from latentry.tfrecord.leaves import schema_leaves


class Unmatched(NamedTuple):
    """The ids that a join left out, because only one side has them."""

    left: list[str]
    right: list[str]


def join(left: View, right: View, suffix: str | None) -> tuple[View, Unmatched]:
    """Return the rows of `left` that have a match, in their order, with the columns of both."""
    for view in (left, right):
        if view.samplers:
            raise SpecError("Call sampled after join, so that both sides get the same view.")
        if view.ids.null_count:
            raise SpecError(f"{_label(view)} has no id column of text or integers to join on.")
    if duplicates := repeated(right.ids):
        raise DataError(
            f"{_label(right)} repeats the ids {some(duplicates)}, so the join is ambiguous. "
            "Filter it to one row for each id."
        )
    matches = to_numpy(pc.index_in(left.ids, right.ids.combine_chunks()).fill_null(-1))
    if not len(kept := np.flatnonzero(matches >= 0)):
        raise DataError(
            f"{_label(left)} and {_label(right)} have no id in common. They start with "
            f"{left.ids[:2].to_pylist()} and {right.ids[:2].to_pylist()}."
        )
    unmatched = Unmatched(_only_in(left, right), _only_in(right, left))
    for ids, view, other in ((unmatched.left, left, right), (unmatched.right, right, left)):
        if ids:
            log.warning(
                f"The join leaves out {counted(len(ids), 'id')} of {_label(view)}, missing from "
                f"{_label(other)}: {some(ids)}. Its attribute unmatched lists them."
            )
    left, right = left.take(kept), right.take(matches[kept].astype(np.int64))
    _check_images(left, right)
    return _side_by_side(left, right, suffix), unmatched


def _label(view: View) -> str:
    return f"{view.parts[0].metadata.ref} ({view.parts[0].split})"


def _only_in(view: View, other: View) -> list[str]:
    is_shared = pc.is_in(view.ids, other.ids.combine_chunks())
    return list(view.ids.filter(pc.invert(is_shared)).to_pylist())


def _check_images(left: View, right: View) -> None:
    """Raise if ids have shifted, and warn if they name other images, as in paired data."""
    ours, theirs = (view.parts[0].index("image") for view in (left, right))
    differs = pc.not_equal(ours, theirs)
    is_elsewhere = pc.is_in(ours, theirs.filter(differs).combine_chunks())
    if ids := left.ids.filter(pc.and_(differs, is_elsewhere)).to_pylist():
        raise DataError(
            f"The same images have other ids in {_label(left)} than in {_label(right)}, so the "
            f"join would pair the wrong rows: {some(ids)}. Update the older set."
        )
    if ids := left.ids.filter(differs).to_pylist():
        log.warning(
            f"{_label(left)} and {_label(right)} were made from different image files for "
            f"{counted(len(ids), 'id')}: {some(ids)}. They are joined all the same."
        )


def _side_by_side(left: View, right: View, suffix: str | None) -> View:
    suffix = f"_{right.parts[0].metadata.name}" if suffix is None else suffix
    columns, names = dict(left.schema.columns), {}
    for name, feature in right.schema.columns.items():
        if name == "id" and name in columns:
            continue
        names[name] = name + suffix if name in left.schema.columns else name
        if names[name] in columns:
            raise SpecError(
                f"The join would have two columns {names[name]!r}. Pass another suffix."
            )
        columns[names[name]] = feature
    schema = Schema(features=DictOf(fields=columns), compression=left.schema.compression)
    schema_leaves(schema)  # a renamed column may clash with a nested one
    parts, scales = list(left.parts), dict(left.scales)
    for part in right.parts:
        kept = {name: stored for name, stored in part.columns.items() if name in names}
        parts.append(replace(part, columns={names[name]: stored for name, stored in kept.items()}))
        keys = zip(replace(part, columns=kept).leaves, parts[-1].leaves, strict=True)
        scales |= {new: right.scales[old] for old, new in keys if old in right.scales}
    return View(tuple(parts), schema, scales)
