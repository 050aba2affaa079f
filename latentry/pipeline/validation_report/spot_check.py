"""Re-encode a few rows, to catch latents stored under the wrong id and models in training mode."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from latentry.dataset.index import IndexedRows
from latentry.encoders.batching import Outputs, concat_outputs
from latentry.encoders.probe import relative_errors
from latentry.errors import DamagedError, LatentryError
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.latent_tfrecords.stored_latents import LatentReader, find_stored
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.report import Check
from latentry.support.arrow_ops import having, left_join, without
from latentry.support.digests import id_hashes
from latentry.tfrecord.spans import Ints
from latentry.validation import checks

_SAMPLE_ROWS = 16


class SpotCheck(NamedTuple):
    check: Check
    storage_error: float | None  # None unless the model ran


def spot_check(
    latents: LatentSet,
    rows: IndexedRows,
    images: SetImages,
    unchecked: tuple[str, ...],
    must_encode: bool = False,
    not_finite: Collection[str] = (),
) -> SpotCheck:
    """Compare a sample of the candidate's rows with re-encoded or stored latents.

    The model runs if any row comes from an `unchecked` cached part, which has not passed validation
    yet. That includes parts from earlier runs, which may have been killed before validating. The
    parts are approved if the check passes, and quarantined if it fails. Rows in `not_finite` have
    failed another check already, and are left out.
    """
    parts = latents.parts
    urls = [(parts.folder / name).url for name in unchecked]
    fresh = having(parts.catalogue(), "stored_in", urls)["image"] if urls else []
    numbers = _sample_rows(rows.table, fresh, not_finite, rows.release.metadata.fingerprint.content)
    if not len(numbers):
        return SpotCheck(checks.skipped("reproducible", "no latent is finite"), None)
    chosen = rows.table.take(numbers)
    columns = rows.read(numbers, rows.codec.leaves_for(["latent"]))
    actual = {name: columns[key].values for name, key in latents.key.record_keys.items()}
    ids, storage_error, method = chosen["id"].to_pylist(), None, "compared with the stored rows"
    expected = None if unchecked or must_encode else _read_stored(latents, chosen)
    if expected is None:
        exact, method = _encode_again(latents, images, ids), "encoded again"
        expected = latents.cast(exact)
        storage_error = float(np.clip(_errors(expected, exact), 0, 1).mean())
    errors = _errors(actual, expected).tolist()
    check = checks.reproducible(ids, errors, latents.tolerance, method)
    if check.passed:
        parts.approve(unchecked)
    else:
        parts.quarantine(urls, max(errors) if np.isfinite(errors).all() else None)
    return SpotCheck(check, storage_error)


def _sample_rows(
    index: pa.Table, fresh: pa.ChunkedArray, excluded: Collection[str], seed: str
) -> Ints:
    """Choose the row numbers to check, taking up to half from the newly encoded rows first."""
    random = np.random.default_rng(id_hashes([seed]))
    numbered = without(index.append_column("row", [np.arange(len(index))]), "id", excluded)
    new = np.array(having(numbered, "image", fresh)["row"].to_pylist(), np.int64)
    from_new = random.choice(new, min(len(new), _SAMPLE_ROWS // 2), replace=False)
    from_all = random.choice(numbered["row"].to_numpy(), min(len(numbered), _SAMPLE_ROWS), False)
    return np.array(list(dict.fromkeys([*from_new, *from_all]))[:_SAMPLE_ROWS])


def _read_stored(latents: LatentSet, chosen: pa.Table) -> Outputs | None:
    """Read the rows' latents from the cache or a release, or return None if that fails."""
    stored = find_stored(latents, chosen["image"])
    places = left_join(chosen.select(["image"]), stored.table, "image")
    if places["stored_in"].null_count:  # cleaned up since the candidate was written
        return None
    try:
        return LatentReader(latents, stored.schemas).read(places)
    except DamagedError:  # the candidate's rows were re-encoded because of this damage
        return None


def _encode_again(latents: LatentSet, images: SetImages, ids: list[str]) -> Outputs:
    decoded = list(images.from_source(ids))
    if failed := [id_ for id_, image in zip(ids, decoded, strict=True) if image.pixels is None]:
        raise LatentryError(
            f"{failed[0]} was decoded earlier but fails now. Check its file and codec."
        )
    encoder = latents.load_encoder()
    # Re-encode with a different batch size and composition.
    if min(encoder.batch_size, len(ids)) > 3:
        encoder.batch_size = 3
    else:
        encoder.batch_size = 2 if encoder.batch_size == 1 else 1
    pixels = (image.pixels for image in decoded if image.pixels is not None)
    return concat_outputs(encoder.stream(pixels))


def _errors(actual: Outputs, expected: Outputs) -> Any:
    return np.max([relative_errors(values, expected[name]) for name, values in actual.items()], 0)
