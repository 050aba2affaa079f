"""Work out the lineage of saved data: the releases that it is a view of, and its checkpoint."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations

import numpy as np

from latentry.dataset.view import Part, View
from latentry.errors import SpecError
from latentry.schemas import Lineage, Schema
from latentry.schemas.checkpoint import AnyCheckpoint
from latentry.schemas.latent_key import TEXT_EMBEDDING, LatentKey, TextKey
from latentry.schemas.release import LatentColumn, Parent
from latentry.support.digests import digest_arrays, digest_values
from latentry.support.messages import counted, some
from latentry.support.progress import log
from latentry.tfrecord.leaves import numpy_dtype, schema_leaves
from latentry.tfrecord.values import is_float


def saved_lineage(
    views: Mapping[str, View | None], schema: Schema, checkpoint: AnyCheckpoint | None
) -> Lineage:
    """Return the lineage of these splits. A split that is not a view has None."""
    present = [view for view in views.values() if view is not None]
    text = _shared_text(views, schema)
    text_key = text[TEXT_EMBEDDING] if text_parent(present, text) else None
    lineage = Lineage(parents=_parents(present), saved_text=text, text=text_key)
    latents = _shared_latents(views, schema, checkpoint)
    if checkpoint and not latents:
        latents = _attributed(schema, checkpoint)
    if not latents:
        return lineage
    main = latents.get("latent") or next(iter(latents.values()))
    update: dict[str, object] = {"checkpoint": main.checkpoint, "saved_latents": latents}
    if main.images and "latent" in latents and (key := _unchanged_key(present[0], schema)):
        update |= dict(key) | {"text": text_key}
    return lineage.model_copy(update=update)


def text_parent(views: Iterable[View | None], text: Mapping[str, TextKey]) -> Part | None:
    """Return a parent with the empty caption's embedding, by the encoder of `text_embedding`."""
    key = text.get(TEXT_EMBEDDING)
    parts = (part for view in views if view is not None for part in view.parts)
    return next((part for part in parts if key and part.metadata.lineage.text == key), None)


def channel_axes(views: Iterable[View | None]) -> dict[str, int]:
    """Return the channel axis of each leaf of the views whose channels are not last."""
    present = [view for view in views if view is not None]
    return {
        key: stats.axis
        for view in present
        for part in view.parts
        for key, leaf in part.leaves.items()
        if (stats := part.metadata.stats.get(leaf.key)) and stats.axis != -1
    } | {sampler.name: -3 for view in present for sampler in view.samplers if sampler.vae}


def leaks(views: Mapping[str, View | None]) -> Iterator[str]:
    """Describe the rows of a parent that more than one split has."""
    parts = {split: view.parts[0] for split, view in views.items() if view is not None}
    for (split, part), (other_split, other) in combinations(parts.items(), 2):
        is_same_parent = part.metadata.fingerprint == other.metadata.fingerprint
        if is_same_parent and (shared := len(np.intersect1d(part.rows, other.rows))):
            rows = counted(shared, "row")
            yield f"{split} and {other_split} share {rows} of {part.metadata.ref}."


def _parents(views: list[View]) -> tuple[Parent, ...]:
    parts: dict[tuple[str, str], list[Part]] = {}
    for part in (part for view in views for part in view.parts):
        parts.setdefault((part.metadata.ref, part.metadata.fingerprint.content), []).append(part)
    parents = []
    for group in parts.values():
        rows: Counter[str] = Counter()
        for part in group:
            rows[part.split] += len(part.rows)
        parents.append(Parent.model_validate(dict(group[0].metadata) | {"rows": dict(rows)}))
    return tuple(parents)


def _shared_latents(
    views: Mapping[str, View | None], schema: Schema, claimed: AnyCheckpoint | None
) -> dict[str, LatentColumn]:
    """Return the latent columns that have the same origin in every split."""
    by_split = {split: {} if view is None else _latents(view) for split, view in views.items()}
    made_by = [column.checkpoint for columns in by_split.values() for column in columns.values()]
    if claimed and (others := {other.ref for other in made_by if other.digest != claimed.digest}):
        raise SpecError(
            f"These rows were made by {some(sorted(others))}, not by {claimed.ref}. A view keeps "
            "its own checkpoint, so leave checkpoint out."
        )
    shared = {}
    for name in schema.columns:
        found = [columns.get(name) for columns in by_split.values()]
        if len({column and column.space for column in found}) > 1 and not claimed:
            origins = (f"{s} from {_origin(c)}" for s, c in zip(views, found, strict=True))
            log.warning(
                f"No checkpoint is recorded for {name}, because its splits were not made in the "
                f"same way: {', '.join(origins)}."
            )
        elif found[0] and all(found):
            shared[name] = found[0]
    return shared


def _shared_text(views: Mapping[str, View | None], schema: Schema) -> dict[str, TextKey]:
    """Return the columns that the same text encoder made in every split."""
    first, *others = (
        {
            name: key
            for part in (() if view is None else view.parts)
            for name, stored in part.columns.items()
            if name in schema.columns and (key := part.metadata.text_columns.get(stored))
        }
        for view in views.values()
    )
    return {
        name: key
        for name, key in first.items()
        if all(name in other and other[name].digest == key.digest for other in others)
    }


def _origin(column: LatentColumn | None) -> str:
    if not column:
        return "no known checkpoint"
    return column.checkpoint.ref + (", normalised" if column.normalized else "")


def _latents(view: View) -> dict[str, LatentColumn]:
    latents, leaves = {}, schema_leaves(view.schema)
    for part in view.parts:
        for name, stored in part.columns.items():
            if not (column := part.metadata.latent_columns.get(stored)):
                continue
            if scales := [x for leaf in leaves[name] for x in view.scales.get(leaf.key, ())]:
                space = digest_values(column.space, digest_arrays(scales))
                column = column.model_copy(update={"space": space, "normalized": True})
            for sampler in (sampler for sampler in view.samplers if sampler.name == name):
                space = digest_values(column.space, "sampled")
                is_scaled = column.normalized or sampler.vae is not None
                column = column.model_copy(update={"space": space, "normalized": is_scaled})
            latents[name] = column
    return latents


def _attributed(schema: Schema, checkpoint: AnyCheckpoint) -> dict[str, LatentColumn]:
    """Credit the checkpoint with `latent`, or else with the columns of floats, or of numbers."""
    dtypes = {
        name: [numpy_dtype(leaf.dtype) for leaf in leaves if not leaf.is_string]
        for name, leaves in schema_leaves(schema).items()
    }
    floats = [name for name in dtypes if any(map(is_float, dtypes[name]))]
    numbers = [name for name in dtypes if dtypes[name] and name not in ("id", "label")]
    names = ["latent"] if "latent" in dtypes else floats or numbers or dtypes
    return {
        name: LatentColumn(
            checkpoint=checkpoint, space=digest_values(checkpoint.digest, schema.columns[name])
        )
        for name in names
    }


def _unchanged_key(view: View, schema: Schema) -> LatentKey | None:
    """Return what defines `latent`, if that column is saved as its encoder gave it."""
    column = _latents(view).get("latent")
    if (
        not column
        or column.normalized
        or view.samplers
        or schema.columns.get("latent") != view.schema.columns["latent"]
    ):
        return None
    part = next(part for part in view.parts if "latent" in part.columns)
    return part.metadata.lineage.key
