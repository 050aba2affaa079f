"""The checks that block a release."""

from collections.abc import Sequence

from latentry.schemas.manifests import Counts
from latentry.schemas.report import Check, CheckName
from latentry.validation.readback import ReadBack
from latentry.wording import counted, some

MOST_IDS = 1000


def verdict(name: CheckName, culprits: Sequence[str], if_none: str, if_some: str) -> Check:
    summary = f"{if_some}: {some(culprits)}." if culprits else if_none
    return Check(name=name, passed=not culprits, summary=summary, ids=culprits[:MOST_IDS])


def counts(expected: Counts, seen: ReadBack) -> Check:
    passed = expected.images == seen.rows + expected.rejected
    summary = (
        f"{counted(expected.images, 'image')} {'=' if passed else 'is not'} "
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
