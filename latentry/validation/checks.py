"""The checks that block a release."""

from collections.abc import Sequence
from datetime import datetime

import pyarrow as pa

from latentry.schemas.manifests import Counts
from latentry.schemas.report import Check, CheckName
from latentry.support.arrow_ops import repeated
from latentry.support.messages import counted, some
from latentry.validation.readback import ReadBack, relative_spread
from latentry.validation.sample import Sample

_FLOAT_DRIFT = 1e-5
_UNREADABLE = "a shard cannot be read"


def _check(name: CheckName, failed_ids: Sequence[str], success: str, failure: str) -> Check:
    """Return a check that fails, and lists the ids, if there are any `failed_ids`."""
    summary = f"{failure}: {some(failed_ids)}." if failed_ids else success
    return Check(name=name, passed=not failed_ids, summary=summary, ids=failed_ids)


def skipped(name: CheckName, reason: str) -> Check:
    return Check(name=name, passed=True, skipped=True, summary=f"Skipped, because {reason}.")


def replayed(check: Check, ran: datetime) -> Check:
    """Return an earlier run's result, marked as such."""
    if check.replayed_from:
        return check
    summary = f"Not repeated. On {ran:%Y-%m-%d %H:%M} UTC: {check.summary}"
    return check.model_copy(update={"summary": summary, "replayed_from": ran})


def counts(expected: Counts, readback: ReadBack, noun: str = "image") -> Check:
    """Check that every input was either stored as a row or rejected."""
    if readback.damage:
        return skipped("counts", _UNREADABLE)
    passed = expected.images == readback.rows + expected.rejected
    summary = (
        f"{counted(expected.images, noun)} {'=' if passed else 'is not'} "
        f"{counted(readback.rows, 'row')} + {expected.rejected:,} rejected."
    )
    return Check(name="counts", passed=passed, summary=summary)


def integrity(readback: ReadBack) -> Check:
    """Check that every record is readable and is where the index says it is."""
    if readback.damage:
        return Check(name="integrity", passed=False, summary=readback.damage)
    read = counted(readback.rows - readback.reused, "record")
    success = f"{read} read back with correct checksums and shapes."
    if readback.reused:
        success += f" The other {readback.reused:,} are in unchanged shards that passed earlier."
    return _check("integrity", readback.misplaced, success, "The index points to the wrong record")


def finite(readback: ReadBack) -> Check:
    if readback.damage:
        return skipped("finite", _UNREADABLE)
    images = counted(len(readback.not_finite), "image")
    failure = f"NaN or infinity (float16 overflows above 65,504) in the latents of {images}"
    return _check("finite", readback.not_finite, "Every stored value is finite.", failure)


def unique_ids(index: pa.Table) -> Check:
    return _check("unique_ids", repeated(index["id"]), "Every id is unique.", "Repeated ids")


def distinct(readback: ReadBack, sample: Sample | None, different: Sequence[str]) -> Check:
    """Check that different images do not all have the same latent.

    `different` lists images whose pixels differ from each other, if there are any.
    """
    if readback.damage:
        return skipped("distinct", _UNREADABLE)
    across_shards = relative_spread(sample.vectors, sample.vectors[0]) if sample else 0
    if max(readback.spread, across_shards) > _FLOAT_DRIFT:
        return Check(name="distinct", passed=True, summary="The latents differ between images.")
    if not different:
        return skipped("distinct", "no two sampled images with finite latents differ")
    return _check("distinct", different, "", "All images map to one latent, including")


def reproducible(ids: Sequence[str], errors: Sequence[float], tolerance: float, how: str) -> Check:
    """Check that each row's relative error is within `tolerance`.

    `how` says how the errors were measured, such as "encoded again".
    """
    failed_ids = [id_ for id_, error in zip(ids, errors, strict=True) if error > tolerance]
    figures = f"relative error {max(errors):.1e}, tolerance {tolerance:.0e}"
    rows = counted(len(ids), "row")
    if not failed_ids:
        return Check(
            name="reproducible", passed=True, summary=f"{rows} match when {how}: {figures}."
        )
    summary = (
        f"{len(failed_ids)} of {rows} differ when {how} ({figures}): {some(failed_ids, 3)}. "
        "Possible causes: the encoder is in training mode, depends on the size or order of its "
        "batch, is random, or computes in reduced precision, such as TF32 or int8. If this error "
        "is acceptable, raise tolerance (--tolerance): the quarantined latents are then reused."
    )
    return Check(name="reproducible", passed=False, summary=summary, ids=failed_ids)
