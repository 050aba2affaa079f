"""The `release` asset: publish a candidate that has passed validation."""

from latentry.errors import DamagedError, LatentryError
from latentry.pipeline.release.draft import holds_draft, versioned_metadata
from latentry.schemas import Candidate, Published, ReleaseMetadata, Report
from latentry.schemas.base import now, version_numbers
from latentry.schemas.manifests import Counts
from latentry.schemas.project import LatentsSpec
from latentry.store.fs import Disk, Location, file_digest
from latentry.store.layout import Store
from latentry.store.releases import (
    METADATA,
    REPORT_JSON,
    REPORT_PAGE,
    Content,
    Release,
    metadata_bytes,
)
from latentry.store.verification import changed_files, trust_files
from latentry.store.versions import next_version, renumbered
from latentry.support.messages import byte_size
from latentry.support.progress import log
from latentry.tfrecord.tfds import tfds_files
from latentry.validation.report import page


def open_candidate(store: Store, candidate: Candidate) -> Release:
    """Open the candidate's work folder, or its release if it has already been published."""
    directory, metadata = store.root / candidate.directory, candidate.metadata
    if holds_draft(directory):
        is_linked = isinstance(directory, Disk)
        return Release(
            directory if is_linked else directory.link(_shared(store, candidate)), metadata
        )
    releases = store.releases(metadata.name)
    for release in map(releases.get, reversed(releases.usable())):
        if release.metadata.fingerprint == metadata.fingerprint:
            return release
    raise LatentryError(
        f"The candidate of {metadata.name} is no longer in the store. Materialise "
        f"{metadata.name}/latent_tfrecords again."
    )


def awaits_release(store: Store, candidate: Candidate, content: Content) -> bool:
    """Return whether the candidate has this content, is unpublished, and can still be published."""
    directory = store.root / candidate.directory
    return (
        candidate.metadata.fingerprint == content.fingerprint
        and candidate.metadata.description == content.description
        and _is_unpublished(store, directory)
        and holds_draft(directory)
        and (  # on a disk, `rm` cannot take a shared file away
            isinstance(directory, Disk)
            or not _draft_damage(store, candidate, open_candidate(store, candidate))
        )
        and store.retractions(*candidate.metadata.cache_digests) == candidate.retractions
    )


def as_published(store: Store, release: Release) -> Published:
    """Describe an existing release of latents as a run with nothing to do would."""
    metadata, report = release.metadata, release.report()
    rejected = metadata.lineage.images.rejected if metadata.lineage.images else 0
    counts = Counts(
        images=metadata.rows + rejected, encoded=0, reused=metadata.rows, rejected=rejected
    )
    return Published(
        directory=store.relative(release.location),
        metadata=metadata,
        counts=counts,
        new=False,
        cautions=report.cautions if report else (),
        not_checked=report.not_checked if report else (),
    )


def check_candidate(store: Store, candidate: Candidate, report: Report) -> Release | None:
    """Return the draft of a candidate, or None if it is published already.

    It may have been validated in an earlier run, so check that no release was retracted since, and
    that its shards are unchanged.
    """
    draft = open_candidate(store, candidate)
    _check_verdict(draft.metadata, report)
    if not _is_unpublished(store, draft.directory):
        return None
    if store.retractions(*draft.metadata.cache_digests) != candidate.retractions:
        raise LatentryError(
            f"This candidate of {draft.metadata.name} may hold rows of a release that has been "
            "retracted since. Run the job again."
        )
    if names := _draft_damage(store, candidate, draft):
        file = draft.directory / names[0]
        raise DamagedError(f"{file} has changed since it was written. Run the job again.")
    return draft


def _draft_damage(store: Store, candidate: Candidate, draft: Release) -> list[str]:
    """Check a draft's files. In an object store, only the shared ones, which `rm` may delete."""
    return changed_files(
        store, draft, None if isinstance(draft.directory, Disk) else candidate.shared
    )


def _shared(store: Store, candidate: Candidate) -> dict[str, Location]:
    return {name: store.root / path for name, path in candidate.shared.items()}


def unpublished_notes(store: Store, spec: LatentsSpec, metadata: ReleaseMetadata) -> str | None:
    """Return a warning if the run was given notes that no release of the set has."""
    if any(notes.startswith(spec.notes) for notes in metadata.release_notes.values()):
        return None
    version = next_version(store.releases(metadata.name).taken(), "patch")
    return (
        f"The notes were not published, because {metadata.ref} is up to date and releases never "
        f"change. To publish them, set version to {version} as well."
    )


def publish(store: Store, candidate: Candidate, report: Report) -> Published:
    """Commit the candidate as a release, unless a release already has the same content."""
    draft = open_candidate(store, candidate)
    _check_verdict(draft.metadata, report)
    releases = store.releases(draft.metadata.name)
    made, new = draft.metadata, False
    content = Content(made.fingerprint, made.description, made.classes, made.renamed_classes)
    while True:  # a concurrent run may take the version, or publish the same content
        placement = releases.place(content, candidate.given_version)
        if release := placement.existing:
            break
        if not _is_unpublished(store, draft.directory):
            raise LatentryError(
                f"{draft.metadata.ref} was replaced or withdrawn after this candidate was written. "
                f"Materialise {releases.name}/latent_tfrecords again."
            )
        previous, known = placement.previous, candidate.tensors and candidate.tensors.index.releases
        if previous and known is not None and previous.metadata.ref not in known:
            raise LatentryError(
                f"Another run released {previous.metadata.ref} after this one had read the images, "
                "so this one may hold older data. Run again. The work is kept."
            )
        metadata = versioned_metadata(draft, placement, candidate.notes, report.accepted)
        files = _release_files(draft, metadata, report)
        if new := (releases.folder / placement.version).commit(files):
            release = releases.get(placement.version)
            if placement.previous:
                _check_order(placement.previous.metadata, release.metadata)
            break
    if _is_unpublished(store, draft.directory):
        draft.directory.remove()
    if new:
        trust_files(store, release)
    if new and candidate.tensors:
        store.report_page(report.name, report.digest).remove()
    directory = store.relative(releases.folder / release.metadata.version)
    return Published(
        directory=directory,
        metadata=release.metadata,
        counts=candidate.counts,
        new=new,
        cautions=(*report.cautions, *candidate.device_warnings),
        changes=report.changes if new else None,
        noted=report.noted,
        not_checked=report.not_checked,
        accepted=report.accepted if new else (),
        details=report.details | (_sharing(candidate) if new else {}),
        accuracy=report.quality.summary if report.quality else "",
        devices=candidate.devices,
        runtimes=candidate.runtimes,
    )


def _sharing(candidate: Candidate) -> dict[str, str]:
    shards = candidate.metadata.shards
    written = [shard.size for shard in shards if shard.name not in candidate.shared]
    shared = len(shards) - len(written)
    text = f"{len(written):,} written ({byte_size(sum(written))}), {shared:,} shared"
    return {"shards": text} if candidate.metadata.appends else {}


def _check_order(previous: ReleaseMetadata, new: ReleaseMetadata) -> None:
    """Warn if the new release's given version is out of order with the previous release's."""
    before, after = version_numbers(previous.version), version_numbers(new.version)
    if after < before:
        log.warning(f"{new.ref} is below {previous.version}, so it is not loaded by default.")
    elif after[0] == before[0] and (
        new.fingerprint.key != previous.fingerprint.key
        or renumbered(previous.classes, new.classes, new.renamed_classes)
    ):
        log.warning(
            f"{new.ref} cannot be compared with {previous.version} but shares its major version."
        )


def _is_unpublished(store: Store, directory: Location) -> bool:
    return directory.parent == store.work


def _check_verdict(metadata: ReleaseMetadata, report: Report) -> None:
    """Raise unless the report belongs to this candidate and allows publishing it.

    Dagster's asset checks stop a job, but not a later run that selects only the release.
    """
    if not report.covers(metadata):
        raise LatentryError(
            f"This candidate of {metadata.name} has not been validated. Materialise "
            f"{metadata.name}/validation_report first."
        )
    if report.verdict == "block":
        raise LatentryError(failure_message(report))


def failure_message(report: Report) -> str:
    lines = "".join(f"\n  {blocker}" for blocker in report.blockers)
    return f"{report.name} failed its validation, so nothing was published.{lines}"


def _release_files(
    draft: Release, metadata: ReleaseMetadata, report: Report
) -> dict[str, Location | bytes]:
    metadata = metadata.model_copy(update={"stats": report.stats, "created": now()})
    generated = {
        **tfds_files(metadata),
        REPORT_JSON: report.model_dump_json(exclude={"pictures"}).encode(),
        REPORT_PAGE: page.render(report, metadata),
    }
    digests = {name: file_digest(data) for name, data in generated.items()}
    metadata = metadata.model_copy(update={"files": {**metadata.files, **digests}})
    names = [*draft.metadata.files, *(shard.name for shard in metadata.shards)]
    linked = {name: draft.directory / name for name in names}
    return {**linked, **generated, METADATA: metadata_bytes(metadata)}
