"""validation_report: reads a candidate back and judges it."""

from latentry.records.index import IndexedRows
from latentry.schemas.manifests import Candidate
from latentry.schemas.project import ValidationSpec
from latentry.schemas.report import Report
from latentry.stages.publish import open_candidate
from latentry.store.layout import Store
from latentry.validation import checks
from latentry.validation.readback import read_back


def validate(store: Store, candidate: Candidate, settings: ValidationSpec) -> Report:
    rows = IndexedRows(open_candidate(store, candidate))
    seen = read_back(rows, settings.sample)
    results = [checks.counts(candidate.counts, seen), checks.integrity(seen)]
    if candidate.tensors:  # in saved data, NaN is the user's own
        results.append(checks.finite(seen))
    metadata = rows.release.metadata
    return Report(
        name=metadata.name,
        content=metadata.fingerprint.content,
        shards={shard.name: shard.digest for shard in metadata.shards},
        verdict="pass" if all(check.passed for check in results) else "block",
        counts=candidate.counts,
        settings=settings,
        checks=results,
        stats=seen.stats,
        rejected=candidate.tensors.rejected if candidate.tensors else (),
    )
