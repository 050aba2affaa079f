"""Re-encode a few rows, to catch latents stored under the wrong id and models in training mode."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from latentry.compute.local import Compute
from latentry.dataset.index import IndexedRows
from latentry.dataset.view import View
from latentry.encoders.batching import Outputs, concat_outputs
from latentry.encoders.casting import cast_outputs
from latentry.encoders.loading import load_text_model
from latentry.encoders.probe import row_errors
from latentry.errors import DamagedError
from latentry.pipeline.latent_tfrecords.items import ITEM, Items
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.latent_tfrecords.stored_latents import ItemReader, as_places, find_stored
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.latent_key import TextKey
from latentry.schemas.report import Check
from latentry.store.layout import Store
from latentry.support.arrow_ops import having, left_join, positions_in, take_rows, without
from latentry.support.digests import id_hashes
from latentry.tfrecord.shred import rows_of
from latentry.tfrecord.values import object_array
from latentry.validation import checks

_SAMPLE_ITEMS = 16


class SpotCheck(NamedTuple):
    check: Check
    storage_error: float | None  # None unless the model ran


def spot_check(
    compute: Compute,
    latents: LatentSet,
    rows: IndexedRows,
    images: SetImages,
    unchecked: tuple[str, ...],
    must_encode: bool,
    not_finite: Collection[str],
) -> SpotCheck:
    """Compare a sample of the candidate's views and captions with re-encoded or stored ones.

    A model runs if any of its items comes from an `unchecked` cached part, which has not passed
    validation yet. That includes parts from earlier runs, which may have been killed before
    validating. The parts are approved if the check passes, and quarantined if it fails. Rows in
    `not_finite` have failed another check already, and are left out.
    """
    check = partial(_check_items, latents, rows, unchecked, not_finite)
    text = None
    if latents.texts:  # first, while its model is still loaded
        text = check(latents.texts, partial(_encode_captions, compute, latents, rows), False).check
    views = check(latents.views, partial(compute.call, _encode_views, latents, images), must_encode)
    if not text or text.skipped:
        return views
    both = {
        "passed": views.check.passed and text.passed,
        "summary": f"{views.check.summary} Text: {text.summary}",
        "ids": tuple(dict.fromkeys([*views.check.ids, *text.ids])),
    }
    return views._replace(check=views.check.model_copy(update=both))


def _check_items(
    latents: LatentSet,
    rows: IndexedRows,
    unchecked: tuple[str, ...],
    not_finite: Collection[str],
    items: Items,
    encode_again: Callable[[pa.Table], Outputs],
    must_encode: bool,
) -> SpotCheck:
    parts, metadata = items.parts, rows.release.metadata
    names = sorted(set(unchecked) & set(parts.folder.names() if unchecked else ()))
    urls = [(parts.folder / name).url for name in names]
    fresh = (
        having(parts.read().select([ITEM, "stored_in"]), "stored_in", urls)[ITEM] if urls else []
    )
    held = without(items.of_release(rows.release, rows.table), "id", not_finite)
    if not len(chosen := _sample(held, fresh, metadata.fingerprint.content)):
        return SpotCheck(checks.skipped("reproducible", "no latent is finite"), None)
    actual = ItemReader(items, (metadata.record_schema,)).read(as_places(chosen, 0))
    storage_error, method = None, "compared with the stored rows"
    expected = None if names or must_encode else _read_stored(items, latents.name, chosen)
    if expected is None:
        exact, method = encode_again(chosen.select(["id", "view"])), "encoded again"
        expected = cast_outputs(exact, items.tensors)
        storage_error = float(np.clip(row_errors(expected, exact), 0, 1).mean())
    errors = row_errors(actual, expected).tolist()
    check = checks.reproducible(chosen["id"].to_pylist(), errors, latents.tolerance, method)
    if check.passed:
        parts.approve(names)
    else:
        parts.quarantine(urls, max(errors) if np.isfinite(errors).all() else None)
    return SpotCheck(check, storage_error)


def _sample(held: pa.Table, fresh: pa.ChunkedArray, seed: str) -> pa.Table:
    """Choose the items to check, taking up to half from the newly encoded ones first."""
    random = np.random.default_rng(id_hashes([seed]))
    new = np.flatnonzero(positions_in(held[ITEM], fresh) >= 0) if len(fresh) else np.empty(0, int)
    from_new = random.choice(new, min(len(new), _SAMPLE_ITEMS // 2), replace=False)
    from_all = random.choice(len(held), min(len(held), _SAMPLE_ITEMS), replace=False)
    return take_rows(held, list(dict.fromkeys([*from_new, *from_all]))[:_SAMPLE_ITEMS])


def _read_stored(items: Items, name: str, chosen: pa.Table) -> Outputs | None:
    """Read the items from the cache or a release, or return None if that fails."""
    stored = find_stored(items, name, chosen[ITEM])
    places = left_join(chosen.select([ITEM]), stored.table, ITEM)
    if places["stored_in"].null_count:  # cleaned up since the candidate was written
        return None
    try:
        return ItemReader(items, stored.schemas).read(places)
    except DamagedError:  # the candidate's rows were re-encoded because of this damage
        return None


def _encode_views(latents: LatentSet, images: SetImages, chosen: pa.Table) -> Outputs:
    views = [latents.key.view_names[number] for number in chosen["view"].to_pylist()]
    frames = images.views(chosen["id"].to_pylist(), latents.key, views)
    encoder = latents.load_encoder()
    # Re-encode with a different batch size and composition.
    if min(encoder.batch_size, len(frames)) > 3:
        encoder.batch_size = 3
    else:
        encoder.batch_size = 2 if encoder.batch_size == 1 else 1
    rows = {
        number: {key: values[place] for key, values in outputs.items()}
        for numbers, outputs in latents.encode(encoder, enumerate(frames))
        for place, number in enumerate(numbers)
    }
    collect: dict[str, Callable[[list[Any]], Any]] = {
        key: object_array if None in tensor.shape else np.array
        for key, tensor in latents.views.tensors.items()
    }
    return {key: collect[key]([rows[n][key] for n in range(len(rows))]) for key in collect}


def _encode_captions(
    compute: Compute, latents: LatentSet, rows: IndexedRows, chosen: pa.Table
) -> Outputs:
    """Encode the captions that the candidate's own rows have."""
    key = latents.key.text
    assert key
    view = View.of(rows, "all", range(len(rows.table))).select([key.column])
    read = view.read(positions_in(chosen["id"], rows.table["id"]))
    captions = [row[key.column] or "" for row in rows_of(view.batch(read))]
    return compute.call(_embed, latents.store, key, captions)


def _embed(store: Store, key: TextKey, captions: list[str]) -> Outputs:
    return concat_outputs(load_text_model(store, key).stream(captions, key))
