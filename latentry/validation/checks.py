"""The checks that block a release."""

from collections.abc import Sequence

import pyarrow as pa

from latentry.schemas.manifests import Counts
from latentry.schemas.report import Check, CheckName
from latentry.support.arrow_ops import repeated
from latentry.support.messages import counted, some
from latentry.validation.readback import ReadBack

_MOST_IDS = 1000
_FLOAT_DRIFT = 1e-5


def verdict(name: CheckName, culprits: Sequence[str], if_none: str, if_some: str) -> Check:
    summary = f"{if_some}: {some(culprits)}." if culprits else if_none
    return Check(name=name, passed=not culprits, summary=summary, ids=culprits[:_MOST_IDS])


def counts(expected: Counts, seen: ReadBack, noun: str = "image") -> Check:
    passed = expected.images == seen.rows + expected.rejected
    summary = (
        f"{counted(expected.images, noun)} {'=' if passed else 'is not'} "
        f"{counted(seen.rows, 'row')} + {expected.rejected:,} rejected."
    )
    return Check(name="counts", passed=passed, summary=summary)


def integrity(seen: ReadBack) -> Check:
    if seen.damage:
        return Check(name="integrity", passed=False, summary=seen.damage)
    sound = f"{counted(seen.rows, 'record')} read back with the right checksums and shapes."
    return verdict("integrity", seen.misplaced, sound, "The index points to another row's record")


def finite(seen: ReadBack) -> Check:
    problem = (
        f"NaN or infinity (float16 ends at 65,504) in the latents of "
        f"{counted(len(seen.not_finite), 'image')}"
    )
    return verdict("finite", seen.not_finite, "Every stored value is finite.", problem)


def unique_ids(index: pa.Table) -> Check:
    return verdict("unique_ids", repeated(index["id"]), "Every id is unique.", "Repeated")


def distinct(seen: ReadBack, different: Sequence[str]) -> Check:
    """`different` names images whose pixels differ, if there are any."""
    if seen.spread > _FLOAT_DRIFT:
        return Check(
            name="distinct", passed=True, summary="Different images give different latents."
        )
    problem = "All images give one latent, among them"
    return verdict("distinct", different, "There is only one picture.", problem)


def reproducible(ids: Sequence[str], errors: Sequence[float], tolerance: float, how: str) -> Check:
    culprits = [id_ for id_, error in zip(ids, errors, strict=True) if error > tolerance]
    figures = f"relative error {max(errors):.1e}, where {tolerance:.0e} is allowed"
    problem = (
        f"{len(culprits)} of {counted(len(ids), 'row')} differ when {how} ({figures}). "
        "The encoder may be in training mode, or mix up its batch"
    )
    return verdict(
        "reproducible",
        culprits,
        f"{counted(len(ids), 'row')} match when {how}: {figures}.",
        problem,
    )
