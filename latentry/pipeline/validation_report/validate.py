"""The `validation_report` asset of a set of latents: read the candidate back and check it."""

from contextlib import suppress

from latentry.dataset.index import IndexedRows
from latentry.errors import DamagedError
from latentry.pipeline.encoder_checkpoint.commit import training_figures
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.preprocessed_tensors.rejections import warning_message
from latentry.pipeline.release.publish import open_candidate
from latentry.pipeline.validation_report import review
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.pipeline.validation_report.spot_check import spot_check
from latentry.schemas.manifests import Candidate
from latentry.schemas.project import EncoderSpec, LatentsSpec
from latentry.schemas.report import Check, Pictures, Report
from latentry.store.documents import parse_stored
from latentry.store.layout import Store
from latentry.store.outputs import find_output
from latentry.store.releases import REPORT_JSON, Release
from latentry.support.arrow_ops import having
from latentry.support.progress import log
from latentry.validation import checks
from latentry.validation.quality import measure_quality
from latentry.validation.readback import read_back
from latentry.validation.report import page


def validate(store: Store, candidate: Candidate, spec: LatentsSpec, encoder: EncoderSpec) -> Report:
    """Run the checks on a candidate, and return its report."""
    draft = open_candidate(store, candidate)
    key = draft.metadata.lineage.key  # the project file may have changed since
    assert key
    latents, rows = LatentSet(store, draft.metadata.name, spec, key, encoder), IndexedRows(draft)
    assert candidate.tensors
    images = SetImages(store, candidate.tensors)
    if (prior := _report_of(draft)) and prior.settings.model_dump() == spec.validation.model_dump():
        # This content was validated when it was released, so only repeat the spot check.
        spot = spot_check(latents, rows, images, ()).check
        results = tuple(spot if check.name == spot.name else check for check in prior.checks)
        update = {"counts": candidate.counts, "checks": results}
        return prior.model_copy(update={**update, "pictures": _last_pictures(store, draft)})

    if prior and prior.settings.thumbnails and not spec.validation.thumbnails:
        log.warning(
            f"{draft.metadata.ref} keeps its report's thumbnails, because releases are immutable. "
            "Set a new version, and remove this one with latentry rm."
        )
    readback = read_back(rows, spec.validation.sample)
    sample = review.take_sample(rows, readback, images)
    previous = store.releases(latents.name).latest()
    comparable = previous and previous.metadata.fingerprint.key == latents.key.digest
    storage_error = _storage_error(_report_of(previous)) if previous and comparable else None
    spot = Check(name="reproducible", passed=False, summary="The shards cannot be read.")
    if not readback.damage:
        needed = storage_error is None and "storage_error" in spec.validation.block
        spot, measured = spot_check(latents, rows, images, candidate.unchecked_parts, needed)
        storage_error = storage_error if measured is None else measured
    distinct = checks.distinct(readback, review.distinct_image_ids(sample))
    # The machine may be at fault, so make the next run encode these rows again.
    suspect = having(rows.table, "id", readback.not_finite) if distinct.passed else rows.table
    latents.parts.forget_images(suspect["image"])
    warnings = list(candidate.tensors.index.warnings)
    if candidate.tensors.warnings:
        warnings.append(warning_message(candidate.tensors.warnings))
    findings = []
    if sample:
        findings = review.collect_findings(rows, readback, sample, storage_error, spec.validation)
    report = Report.of(
        draft.metadata,
        counts=candidate.counts,
        settings=spec.validation.model_dump(),
        checks=[
            checks.counts(candidate.counts, readback),
            checks.unique_ids(rows.table),
            checks.integrity(readback),
            checks.finite(readback),
            distinct,
            spot,
        ],
        findings=findings,
        sampled=len(sample or ()),
        quality=measure_quality(sample) if sample else None,
        comparison=review.compare_with(previous, sample) if sample and previous != draft else None,
        stats=readback.stats,
        rejected=candidate.tensors.rejected,
        warnings=warnings,
    )
    figures = training_figures(store, latents.key.checkpoint)
    pictures = review.report_pictures(report, sample, images, figures)
    report = report.model_copy(update={"pictures": pictures})
    store.last_report(report.name).write(page.render(report, draft.metadata))
    return report


def _report_of(release: Release) -> Report | None:
    with suppress(FileNotFoundError, DamagedError):
        return parse_stored(Report, (release.directory / REPORT_JSON).read(), REPORT_JSON)
    return None


def _storage_error(report: Report | None) -> float | None:
    findings = report.findings if report else ()
    return next((finding.value for finding in findings if finding.name == "storage_error"), None)


def _last_pictures(store: Store, draft: Release) -> Pictures:
    """Return the pictures from the last run's report, because report.json does not store any."""
    last = find_output(store, [draft.metadata.name, "validation_report"], Report)
    return last.pictures if last and last.covers(draft.metadata) else Pictures()
