"""Tell Dagster what a store holds, such as the releases that `encode` or CI made."""

from collections.abc import Iterator
from contextlib import suppress

import dagster as dg

from latentry.assets.checks import retraction_result
from latentry.assets.event_log import Event, EventLog, data_version
from latentry.errors import DamagedError
from latentry.pipeline.latent_tfrecords.encode import LazyLatents
from latentry.pipeline.release.publish import as_published
from latentry.pipeline.stages import Stage, run_order
from latentry.resources.asset_metadata import releases_of
from latentry.schemas import Candidate, Checkpoint, PreprocessedTensors, Report
from latentry.schemas.base import Stored, version_numbers
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.report import ValidationSettings
from latentry.store.layout import Store
from latentry.store.outputs import find_output, save_latest
from latentry.store.releases import Release

_FOUND = "Found in the store."
# A suffix for a release's data version, so that the assets made from it go unsynced.
_WITHDRAWN = "-withdrawn"


def unchecked_set(events: EventLog, store: Store, name: str) -> Iterator[Event]:
    """Record a set's new releases. A later status check says whether they are up to date."""
    known = _shown_version(events, name)
    yield from new_releases(events, store, name)
    if (version := _shown_version(events, name)) != known:
        content = store.releases(name).get(version).metadata.fingerprint.content
        status = {"status": f"{name}@{version} has not been checked for changes yet"}
        yield events.observation((name, "pending_changes"), content, status)
        yield from withdrawals(events, store, name)
        yield from list_on_checkpoint(events, store, name)


def new_releases(events: EventLog, store: Store, name: str) -> Iterator[Event]:
    """Show each release after the last one that Dagster knows, and the newest one's stages."""
    known, releases = version_numbers(_shown_version(events, name) or "0.0.0"), store.releases(name)
    versions = [version for version in releases.usable() if version_numbers(version) > known]
    for version in versions:
        with suppress(DamagedError):  # a run says what to do about it
            lineage = (release := releases.get(version)).metadata.lineage
            if not (lineage.images and lineage.key):
                continue
            if version == versions[-1]:
                last = find_output(store, [name, "latent_tfrecords"], Candidate)
                is_last = last and last.metadata.fingerprint == release.metadata.fingerprint
                tensors = last.tensors if last and is_last else None
                for stage, manifest in _stages(events, store, release, lineage.key, tensors):
                    stored = find_output(store, stage, type(manifest)) or manifest
                    # Unless a later run has replaced it, or Dagster has it.
                    if data_version(stored) == data_version(manifest) != events.version(stage):
                        yield from show(events, store, stage, manifest)
            yield from show(events, store, (name, "release"), as_published(store, release))


def current_release(
    events: EventLog, store: Store, release: Release, lazy: LazyLatents
) -> Iterator[Event]:
    """Show a release that is up to date, and its stages, as a run with nothing to do would.

    Dagster may last have seen a change that has since been undone.
    """
    settings = ValidationSettings.of(lazy.latents.spec.validation)
    for stage, manifest in _stages(events, store, release, lazy.latents.key, lazy.tensors):
        # A report that is unsynced by new validation settings must stay so.
        is_outdated = isinstance(manifest, Report) and manifest.settings != settings
        if not (is_outdated and events.version(stage) == data_version(manifest)):
            yield from show(events, store, stage, manifest)
    yield from show(events, store, (lazy.latents.name, "release"), as_published(store, release))


def withdrawals(events: EventLog, store: Store, name: str) -> Iterator[Event]:
    """Put each retraction and removal in the release's history, page and check."""
    stage, withdrawn = (name, "release"), store.releases(name).withdrawn()
    shown = events.descriptions(stage) if withdrawn else set()
    for version, fate in withdrawn.items():
        if (headline := f"{name}@{version} was {fate.partition(':')[0]}.") not in shown:
            yield dg.AssetObservation(stage, headline, {"outcome": f"{name}@{version} was {fate}"})
    if current := _shown_version(events, name):
        if current in withdrawn:
            outcome = f"{name}@{current} was {withdrawn[current]}"
            yield from events.amend(stage, "outcome", outcome, current + _WITHDRAWN)
        yield dg.AssetCheckEvaluation(**retraction_result(store, name, current))


def list_on_checkpoint(events: EventLog, store: Store, name: str) -> Iterator[Event]:
    """Update the list of releases on the pages of a set's checkpoints."""
    for encoder in events.graph.project.latents[name].encoders:
        checkpoint = find_output(store, stage := (encoder, "encoder_checkpoint"), Checkpoint)
        if checkpoint and events.version(stage) == checkpoint.digest:
            yield from events.amend(stage, "releases", releases_of(store, checkpoint))


def _shown_version(events: EventLog, name: str) -> str:
    return (events.version((name, "release")) or "").removesuffix(_WITHDRAWN)


def _stages(
    events: EventLog,
    store: Store,
    release: Release,
    key: LatentKey,
    tensors: PreprocessedTensors | None,
) -> list[tuple[Stage, Stored]]:
    """Return the manifests that a release was made from, in order, as far as they are known."""
    project, name = events.graph.project, release.metadata.name
    spec, counts = project.latents[name], as_published(store, release).counts
    directory = store.relative(release.directory)
    candidate = Candidate(
        directory=directory, metadata=release.metadata, counts=counts, tensors=tensors
    )
    known: dict[Stage, Stored | None] = {
        (spec.images, "raw_images"): tensors.index if tensors else None,
        (spec.images, spec.encoder, "preprocessed_tensors"): tensors,
        (name, "latent_tfrecords"): candidate if tensors else None,
        (name, "validation_report"): release.report(),
    }
    for encoder, checkpoint in zip(spec.encoders, key.checkpoints, strict=False):
        known[encoder, "encoder_checkpoint"] = checkpoint
    order = run_order(project, (name, "release"))
    return [(stage, manifest) for stage in order if (manifest := known.get(stage))]


def show(events: EventLog, store: Store, stage: Stage, manifest: Stored) -> Iterator[Event]:
    """Make a manifest its asset's latest, unless it is already and is in sync."""
    if events.shows(stage, manifest):
        return
    stored = find_output(store, stage, type(manifest))
    if stored and data_version(stored) == data_version(manifest):
        manifest = stored  # it has the details of the run that made it
    else:
        save_latest(store, stage, manifest)
    yield from events.materialized(stage, manifest, store, _FOUND)
