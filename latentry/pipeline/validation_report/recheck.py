"""Encodes a few rows again, to catch latents under the wrong id and models in training mode."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from latentry.dataset.index import IndexedRows
from latentry.encoders.batching import Outputs, joined
from latentry.encoders.probe import TOLERANCES, relative_errors
from latentry.errors import DamagedError, LatentryError
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.latent_tfrecords.stored_latents import LatentReader, find_stored
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.report import Check
from latentry.support.arrow_ops import having, left_join
from latentry.support.digests import id_hashes
from latentry.tfrecord.spans import Ints
from latentry.validation import checks

ROWS = 16


class Recheck(NamedTuple):
    check: Check
    storage_error: float | None  # known only where the model ran


def recheck(
    latents: LatentSet,
    rows: IndexedRows,
    images: SetImages,
    unchecked: tuple[str, ...],
    must_encode: bool = False,
) -> Recheck:
    """The model runs wherever rows come from cached parts that no validation has passed yet.

    Whether this run encoded them is beside the point: the one that did may have been killed.
    """
    parts = latents.parts
    urls = [(parts.folder / name).url for name in unchecked]
    fresh = having(parts.catalogue(), "stored_in", urls)["image"] if urls else []
    numbers = _draw(rows.table, fresh, rows.release.metadata.fingerprint.content)
    chosen = rows.table.take(numbers)
    columns = rows.read(numbers, rows.codec.leaves_for(["latent"]))
    found = {name: columns[key].values for name, key in latents.record_keys.items()}
    storage_error = None
    stored = None if unchecked or must_encode else _stored(latents, chosen)
    if stored is None:
        exact = _encode_again(latents, images, chosen["id"].to_pylist())
        expected = latents.cast(exact)
        storage_error = float(np.clip(_errors(expected, exact), 0, 1).mean())
    else:
        expected = stored
    how = "encoded again" if stored is None else "compared with the stored rows"
    errors = _errors(found, expected).tolist()
    check = checks.reproducible(chosen["id"].to_pylist(), errors, _tolerance(latents), how)
    if check.passed:
        parts.approve(unchecked)
    for url in urls if not check.passed else ():
        parts.forget(url)
    return Recheck(check, storage_error)


def _draw(index: pa.Table, fresh: pa.ChunkedArray, seed: str) -> Ints:
    """Half of them among the newly encoded rows, however few those are."""
    random = np.random.default_rng(id_hashes([seed]))
    numbered = pa.table({"image": index["image"], "row": np.arange(len(index))})
    new = np.array(having(numbered, "image", fresh)["row"].to_pylist(), np.int64)
    first = random.choice(new, min(len(new), ROWS // 2), replace=False)
    further = random.choice(len(index), min(len(index), ROWS), replace=False)
    return np.array(list(dict.fromkeys([*first, *further]))[:ROWS])


def _stored(latents: LatentSet, chosen: pa.Table) -> Outputs | None:
    stored = find_stored(latents, chosen["image"])
    places = left_join(chosen.select(["image"]), stored.table, "image")
    if places["stored_in"].null_count:  # cleaned up since the candidate was written
        return None
    try:
        return LatentReader(latents, stored.schemas).read(places)
    except DamagedError:  # which is why the candidate's rows were encoded anew
        return None


def _encode_again(latents: LatentSet, images: SetImages, ids: list[str]) -> Outputs:
    decoded = list(images.from_source(ids))
    if lost := [id_ for id_, each in zip(ids, decoded, strict=True) if each.pixels is None]:
        raise LatentryError(f"{lost[0]} was decoded once, but cannot be here. Install its codec.")
    encoder = latents.load_encoder()
    # Other company and another size than any batch that the rows were encoded in.
    encoder.batch_size = (
        3 if min(encoder.batch_size, len(ids)) > 3 else 1 + (encoder.batch_size == 1)
    )
    return joined(encoder.stream(each.pixels for each in decoded if each.pixels is not None))


def _errors(found: Outputs, expected: Outputs) -> Any:
    return np.max([relative_errors(values, expected[name]) for name, values in found.items()], 0)


def _tolerance(latents: LatentSet) -> float:
    computed = [latents.key.checkpoint.outputs[name].dtype for name in latents.key.output]
    involved = [latents.key.precision, latents.key.dtype, *computed]
    return latents.spec.validation.tolerance or max(TOLERANCES.get(each, 0) for each in involved)
