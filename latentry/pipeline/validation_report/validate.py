"""validation_report, for a set of latents: reads the candidate back and judges it."""

from contextlib import suppress

from latentry.dataset.index import IndexedRows
from latentry.errors import DamagedError
from latentry.pipeline.encoder_checkpoint.commit import checkpoint_pictures
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.preprocessed_tensors.rejections import listed
from latentry.pipeline.release.publish import open_candidate
from latentry.pipeline.validation_report import review
from latentry.pipeline.validation_report.recheck import recheck
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas.manifests import Candidate
from latentry.schemas.project import EncoderSpec, LatentsSpec
from latentry.schemas.report import Check, Pictures, Report
from latentry.store.documents import parse_stored
from latentry.store.layout import Store
from latentry.store.outputs import find_output
from latentry.store.releases import REPORT_JSON, Release
from latentry.support.arrow_ops import having
from latentry.support.messages import counted
from latentry.support.progress import log
from latentry.validation import checks
from latentry.validation.quality import measure_quality
from latentry.validation.readback import read_back
from latentry.validation.report import page


def validate(store: Store, candidate: Candidate, spec: LatentsSpec, encoder: EncoderSpec) -> Report:
    draft = open_candidate(store, candidate)
    key = draft.metadata.lineage.key  # the project file may have changed since
    assert key
    latents, rows = LatentSet(store, draft.metadata.name, spec, key, encoder), IndexedRows(draft)
    assert candidate.tensors
    images = SetImages(store, candidate.tensors)
    if (known := _report_of(draft)) and known.settings.model_dump() == spec.validation.model_dump():
        # The content is a release already, and was judged then. Only the spot check is repeated.
        spot = recheck(latents, rows, images, ()).check
        results = [spot if each.name == spot.name else each for each in known.checks]
        return known.model_copy(
            update={
                "counts": candidate.counts,
                "checks": tuple(results),
                "pictures": _pictures(store, draft),
            }
        )

    if known and known.settings.thumbnails and not spec.validation.thumbnails:
        log.warning(
            f"{draft.metadata.ref} keeps the thumbnails in its report: releases never change. "
            "Give a new version, and remove this one with latentry rm."
        )
    seen = read_back(rows, spec.validation.sample)
    sample = review.take_sample(rows, seen, images)
    previous = store.releases(latents.name).latest()
    comparable = previous and previous.metadata.fingerprint.key == latents.key.digest
    storage_error = _storage_error(_report_of(previous)) if previous and comparable else None
    spot = Check(name="reproducible", passed=False, summary="The shards cannot be read.")
    if not seen.damage:
        needed = storage_error is None and "storage_error" in spec.validation.block
        spot, measured = recheck(latents, rows, images, candidate.unchecked_parts, needed)
        storage_error = storage_error if measured is None else measured
    distinct = checks.distinct(seen, review.different_pictures(sample))
    # The fault may have been the machine's, so a rerun must not find these rows in the cache.
    unsound = having(rows.table, "id", seen.not_finite) if distinct.passed else rows.table
    latents.parts.forget_images(unsound["image"])
    notes = candidate.tensors.warnings
    report = Report.of(
        draft.metadata,
        counts=candidate.counts,
        settings=spec.validation.model_dump(),
        checks=[
            checks.counts(candidate.counts, seen),
            checks.unique_ids(rows.table),
            checks.integrity(seen),
            checks.finite(seen),
            distinct,
            spot,
        ],
        findings=review.find(rows, seen, sample, storage_error, spec.validation) if sample else (),
        sampled=len(sample or ()),
        quality=measure_quality(sample) if sample else None,
        comparison=review.compare_with(previous, sample) if sample and previous != draft else None,
        stats=seen.stats,
        rejected=candidate.tensors.rejected,
        warnings=[
            *candidate.tensors.index.warnings,
            *[f"Look at {counted(len(notes), 'image')}: {listed(notes)}."] * bool(notes),
        ],
    )
    pictures = review.illustrate(
        report, sample, images, checkpoint_pictures(store, latents.key.checkpoint)
    )
    report = report.model_copy(update={"pictures": pictures})
    store.last_report(report.name).write(page.render(report, draft.metadata))
    return report


def _report_of(release: Release) -> Report | None:
    with suppress(FileNotFoundError, DamagedError):
        return parse_stored(Report, (release.directory / REPORT_JSON).read(), REPORT_JSON)
    return None


def _storage_error(report: Report | None) -> float | None:
    findings = report.findings if report else ()
    return next((each.value for each in findings if each.name == "storage_error"), None)


def _pictures(store: Store, draft: Release) -> Pictures:
    """report.json has none, but the last run's output may."""
    last = find_output(store, [draft.metadata.name, "validation_report"], Report)
    return last.pictures if last and last.covers(draft.metadata) else Pictures()
