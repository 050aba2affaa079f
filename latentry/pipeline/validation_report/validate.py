"""The `validation_report` asset of a set of latents: read the candidate back and check it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from latentry.dataset.index import IndexedRows
from latentry.errors import DamagedError
from latentry.pipeline.encoder_checkpoint.commit import training_figures
from latentry.pipeline.latent_tfrecords.input_warnings import input_warnings
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.preprocessed_tensors.rejections import warning_message
from latentry.pipeline.release.changes import renumbering
from latentry.pipeline.release.publish import open_candidate
from latentry.pipeline.validation_report import review
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.pipeline.validation_report.spot_check import spot_check
from latentry.schemas.manifests import Candidate, PreprocessedTensors
from latentry.schemas.project import EncoderSpec, LatentsSpec
from latentry.schemas.report import Pictures, Report
from latentry.store.layout import Store
from latentry.store.outputs import find_output
from latentry.store.releases import REPORT_PAGE, Release
from latentry.store.verification import changed_shards
from latentry.support.arrow_ops import having
from latentry.support.messages import some
from latentry.support.progress import log
from latentry.validation import checks
from latentry.validation.quality import measure_quality
from latentry.validation.readback import ReadBack, read_back
from latentry.validation.report import page


def validate(store: Store, candidate: Candidate, spec: LatentsSpec, encoder: EncoderSpec) -> Report:
    """Run the checks on a candidate, and return its report."""
    draft = open_candidate(store, candidate)
    key = draft.metadata.lineage.key  # the project file may have changed since
    assert key
    latents, rows = LatentSet(store, draft.metadata.name, spec, key, encoder), IndexedRows(draft)
    assert candidate.tensors
    images = SetImages(store, candidate.tensors)
    prior = draft.report()  # if this content is a release already
    changed = changed_shards(store, draft) if prior else []
    if prior and not changed and prior.settings.model_dump() == spec.validation.model_dump():
        spot = spot_check(latents, rows, images, ()).check
        results = [
            spot if c.name == spot.name else checks.replayed(c, prior.created) for c in prior.checks
        ]
        update = {"counts": candidate.counts, "checks": tuple(results)}
        return _repeated(store, draft, prior, update)

    if prior and prior.settings.thumbnails and not spec.validation.thumbnails:
        log.warning(
            f"{draft.metadata.ref} keeps its report's thumbnails, because releases are immutable. "
            "Set a new version, and remove this one with latentry rm."
        )
    if changed:
        command = f"latentry retract {draft.metadata.ref} --reason damaged"
        damage = f"{some(changed)} changed after it was released. Restore it, or run: {command}"
        readback = ReadBack(damage=damage)
    else:
        readback = read_back(rows, spec.validation.sample, key.channel_axes)
    sample = review.take_sample(rows, readback, images)
    previous = _previous_release(store, draft)
    comparable = previous and previous.metadata.fingerprint.key == latents.key.digest
    storage_error = _storage_error(
        prior or (previous.report() if previous and comparable else None)
    )
    integrity = checks.integrity(readback)
    spot = checks.skipped("reproducible", "the integrity check failed")
    if integrity.passed:
        needed = storage_error is None and "storage_error" in spec.validation.block
        unchecked = candidate.unchecked_parts
        spot, measured = spot_check(latents, rows, images, unchecked, needed, readback.not_finite)
        storage_error = storage_error if measured is None else measured
    distinct = checks.distinct(readback, review.distinct_image_ids(sample))
    # The machine may be at fault, so make the next run encode these rows again.
    suspect = having(rows.table, "id", readback.not_finite) if distinct.passed else rows.table
    if len(suspect):
        entries = having(latents.parts.catalogue(), "image", suspect["image"])
        latents.parts.quarantine(entries["stored_in"].unique().to_pylist())
    changes, findings = review.image_changes(previous, rows, spec.validation)
    if sample:
        findings += review.collect_findings(rows, readback, sample, storage_error, spec.validation)
    report = Report.of(
        draft.metadata,
        counts=candidate.counts,
        settings=spec.validation.model_dump(),
        checks=[
            checks.counts(candidate.counts, readback),
            checks.unique_ids(rows.table),
            integrity,
            checks.finite(readback),
            distinct,
            spot,
        ],
        findings=findings,
        sampled=len(sample or ()),
        quality=measure_quality(sample) if sample else None,
        comparison=review.compare_with(previous, sample) if sample else None,
        changes=changes,
        stats=readback.stats,
        rejected=candidate.tensors.rejected,
        warnings=list(_warnings(candidate.tensors, latents, previous)),
    )
    figures = training_figures(store, latents.key.checkpoint)
    pictures = review.report_pictures(report, sample, images, figures)
    report = report.model_copy(update={"pictures": pictures})
    _write_page(store, draft, report)
    return report


def _repeated(store: Store, release: Release, prior: Report, update: dict[str, Any]) -> Report:
    """Return a release's report with this run's results, and make its page the set's last."""
    last = find_output(store, [prior.name, "validation_report"], Report)
    # report.json stores no pictures, but the last run's manifest may have them.
    pictures = last.pictures if last and last.covers(release.metadata) else Pictures()
    report = prior.model_copy(update={**update, "pictures": pictures})
    if report.digest != prior.digest:
        _write_page(store, release, report)
    elif last and last.digest != prior.digest:
        store.last_report(report.name).copy_from(release.directory / REPORT_PAGE)
    return report


def _write_page(store: Store, draft: Release, report: Report) -> None:
    html = page.render(report, draft.metadata)
    store.report_page(report.name, report.digest).write(html)
    store.last_report(report.name).write(html)


def _previous_release(store: Store, draft: Release) -> Release | None:
    """Return the release to compare with: the latest, unless that is the draft itself."""
    releases = store.releases(draft.metadata.name)
    if (latest := releases.latest()) != draft:
        return latest
    with suppress(IndexError, DamagedError):
        return releases.get(releases.usable()[-2])
    return None


def _warnings(
    tensors: PreprocessedTensors, latents: LatentSet, previous: Release | None
) -> Iterator[str]:
    key = latents.key
    yield from tensors.index.warnings
    yield from input_warnings(latents, tensors.index)
    if tensors.warnings:
        yield warning_message(tensors.warnings)
    if previous and (moves := renumbering(previous.metadata.classes, tensors.index.labels)):
        yield moves
    height, width = key.recipe.size
    for name in sorted(set(key.output) - key.checkpoint.channel_axes.keys()):
        # A feature map has the proportions of the image in its two spatial axes.
        match shape := key.checkpoint.outputs[name].shape:
            case (int(a), int(b), int(c)) if b * width == c * height and a * width != b * height:
                yield (
                    f"The output {name} has the shape {shape}, which looks channels first, but "
                    "statistics take the last axis as its channels. Set the encoder's channel_axis "
                    "(--channel-axis) to 0, or to 2 if the last axis is right."
                )


def _storage_error(report: Report | None) -> float | None:
    findings = report.findings if report else ()
    return next((finding.value for finding in findings if finding.name == "storage_error"), None)
