"""The `validation_report` asset of a set of latents: read the candidate back and check it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from latentry.compute.local import Compute
from latentry.dataset.index import IndexedRows
from latentry.errors import DamagedError
from latentry.pipeline.encoder_checkpoint.commit import training_figures
from latentry.pipeline.encoder_checkpoint.input_checks import channel_order_warnings
from latentry.pipeline.latent_tfrecords.items import ITEM
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.preprocessed_tensors.rejections import warning_message
from latentry.pipeline.release.changes import renumbering
from latentry.pipeline.release.publish import open_candidate
from latentry.pipeline.validation_report import details, measuring
from latentry.pipeline.validation_report.audit import build_graph
from latentry.pipeline.validation_report.pictures import report_pictures
from latentry.pipeline.validation_report.quantization import (
    measure_quantization,
    quantization_warnings,
)
from latentry.pipeline.validation_report.reconstruction import (
    Decoded,
    reconstruct,
    reconstruction_warnings,
)
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.pipeline.validation_report.shard_results import ShardResults
from latentry.pipeline.validation_report.spot_check import spot_check
from latentry.schemas.manifests import Candidate, PreprocessedTensors
from latentry.schemas.project import EncoderSpec, LatentsSpec
from latentry.schemas.report import AUDIT_REVISION, Pictures, Report, ValidationSettings
from latentry.store.layout import Store
from latentry.store.outputs import find_output
from latentry.store.releases import REPORT_JSON, REPORT_PAGE, Release
from latentry.store.verification import changed_files, damage_message
from latentry.support.arrow_ops import having
from latentry.support.progress import log
from latentry.validation import checks
from latentry.validation.quality import measure_quality
from latentry.validation.readback import ReadBack
from latentry.validation.report import page


def validate(
    store: Store, compute: Compute, candidate: Candidate, spec: LatentsSpec, encoder: EncoderSpec
) -> Report:
    """Run the checks on a candidate, and return its report."""
    draft = open_candidate(store, candidate)
    key = draft.metadata.lineage.key  # the project file may have changed since
    assert key
    latents, rows = LatentSet(store, draft.metadata.name, spec, key, encoder), IndexedRows(draft)
    shards = ShardResults(store, rows)
    assert candidate.tensors
    images = SetImages(store, candidate.tensors.index, candidate.tensors.recipe)
    store.rejections(candidate.tensors.index.name).remove()  # this run got past them
    settings = ValidationSettings.of(spec.validation)
    latest = find_output(store, [draft.metadata.name, "validation_report"], Report)
    last = latest if latest and latest.covers(draft.metadata) else None
    released = draft.report()  # if this content is a release already
    changed = changed_files(store, draft) if REPORT_JSON in draft.metadata.files else []
    earlier = [released, last] if released and not changed else []
    if prior := next((report for report in earlier if _can_repeat(report, settings)), None):
        outcomes = tuple(checks.replayed(check, prior.created) for check in prior.checks)
        update = {"counts": candidate.counts, "checks": outcomes}
        return _repeated(store, draft, prior, last, update)

    if released and released.settings.thumbnails and not spec.validation.thumbnails:
        log.warning(
            f"{draft.metadata.ref} keeps its report's thumbnails, because releases are immutable. "
            "Set a new version, and remove this one with latentry rm."
        )
    if changed:
        readback = ReadBack(damage=damage_message(store, draft, changed))
    else:
        shared = candidate.shared.keys() - changed_files(store, draft, candidate.shared)
        readback = shards.read_back(compute, shared)
    sample = measuring.take_sample(rows, readback, images, spec.validation.sample_size)
    previous = _previous_release(store, draft)
    comparable = previous and previous.metadata.fingerprint.key == latents.key.digest
    alike = [released, previous.report() if previous and comparable else None]
    storage_error = _storage_error(alike[0] or alike[1])
    integrity = checks.integrity(readback)
    spot = checks.skipped("reproducible", "the integrity check failed")
    if integrity.passed:
        needed = storage_error is None and "storage_error" in spec.validation.block
        unchecked = candidate.unchecked_parts
        spot, measured = spot_check(
            compute, latents, rows, images, unchecked, needed, readback.not_finite
        )
        storage_error = storage_error if measured is None else measured
    distinct = checks.distinct(readback, sample, measuring.distinct_image_ids(sample))
    # The machine may be at fault, so make the next run encode these rows again.
    if len(suspects := readback.not_finite if distinct.passed else rows.table["id"]):
        for items in latents.items:
            names = having(items.of_release(draft, rows.table), "id", suspects)[ITEM]
            entries = having(items.parts.read(), ITEM, names)
            items.parts.quarantine(entries["stored_in"].unique().to_pylist())
    changes, removed = measuring.count_changes(previous, rows)
    results, graph, quality, reconstruction = [removed], None, None, None
    decoded: Decoded = {}
    quantization = None
    captions, of_captions = details.caption_use(key, rows, readback)
    warnings = [
        *_warnings(candidate.tensors, latents, previous),
        *details.caption_warnings(of_captions),
    ]
    if sample:
        audited = measuring.audited_rows(rows, readback, sample, spec.validation.sample)
        graph = build_graph(shards, audited, sample, images)
        outputs = measuring.vectors_by_output(rows, sample)
        quality = None if key.checkpoint.vae else measure_quality(sample, outputs)
        reconstruction, decoded = reconstruct(compute, latents, rows, sample, images, latest)
        quantization = measure_quantization(compute, latents, rows, sample, images, previous)
        warnings += [
            *quantization_warnings(key, quantization),
            *details.crop_warnings(latents, rows),
            *reconstruction_warnings(reconstruction),
        ]
        results += measuring.measure_latents(
            rows, readback, sample, graph, images, quality, storage_error
        )
    if of_decoding := images.decoding_warnings():  # last, since the audit may have decoded more
        warnings.append(warning_message(of_decoding))
        log.warning(warnings[-1])
    speeds = [run.speed for run in (candidate, last, *alike) if run and run.speed]
    report = Report.of(
        draft.metadata,
        counts=candidate.counts,
        settings=settings,
        checks=[
            checks.counts(candidate.counts, readback),
            checks.unique_ids(rows.table),
            integrity,
            checks.finite(readback),
            distinct,
            spot,
        ],
        **measuring.judge(results, spec.validation),
        limits=list(measuring.limits(graph, len(rows.table))) if graph else (),
        revision=AUDIT_REVISION,
        sampled=len(sample or ()),
        audited=len(graph.rows) if graph else 0,
        queried=graph.queried if graph else 0,
        speed=max(speeds, key=lambda speed: speed.images, default=None),
        quality=quality,
        buckets=details.bucket_use(readback),
        captions=captions,
        reconstruction=reconstruction,
        quantization=quantization,
        comparison=measuring.compare_with(previous, draft, sample) if sample else None,
        changes=changes,
        stats=readback.stats,
        rejected=candidate.tensors.rejected,
        warnings=warnings,
        warned=[
            *measuring.by_reason([*of_decoding, *images.source_warnings()], images),
            *of_captions,
        ],
    )
    figures = training_figures(store, latents.key.checkpoint)
    pictures = report_pictures(report, rows, sample, graph, images, figures)
    report = report.model_copy(
        update={"pictures": pictures.model_copy(update={"decoded": decoded})}
    )
    write_page(store, draft, report)
    return report


def _can_repeat(report: Report | None, settings: ValidationSettings) -> bool:
    if not report or report.revision < AUDIT_REVISION:
        return False
    return report.settings == settings and report.verdict != "block"


def _repeated(
    store: Store, release: Release, prior: Report, last: Report | None, update: dict[str, Any]
) -> Report:
    """Return an earlier report with this run's results, and make its page the set's last."""
    # report.json stores no pictures, but the last run's manifest may have them.
    pictures = last.pictures if last and last.settings == prior.settings else Pictures()
    report = prior.model_copy(update={**update, "pictures": pictures})
    if report.digest != prior.digest:
        write_page(store, release, report)
    elif not last or last.digest != prior.digest:
        store.last_report(report.name).copy_from(release.directory / REPORT_PAGE)
    return report


def write_page(store: Store, draft: Release, report: Report) -> None:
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
    yield from tensors.index.warnings
    yield from channel_order_warnings(latents.key.recipe)
    classes, renamed = tensors.index.labels, tensors.index.renamed_classes
    if previous and (moves := renumbering(previous.metadata.classes, classes, renamed)):
        yield moves


def _storage_error(report: Report | None) -> float | None:
    findings = report.findings if report else ()
    return next((finding.value for finding in findings if finding.name == "storage_error"), None)
