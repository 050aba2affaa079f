"""The `pending_changes` asset, which makes a release unsynced exactly when a run would publish.

Its data version is the content that a run would release, with a suffix if that is not released yet.
"""

from collections.abc import Generator, Iterator
from typing import Any

import dagster as dg

from latentry.assets import keys
from latentry.assets.checks import retraction_result
from latentry.assets.event_log import FOUND, Event, EventLog, data_version
from latentry.assets.graph import Graph
from latentry.encoders.backends import observe
from latentry.errors import LatentryError
from latentry.pipeline.dry_run import RunPlan, describe_plan, plan_set
from latentry.pipeline.encoder_checkpoint.importing import observe_weights
from latentry.pipeline.latent_tfrecords.encode import LazyLatents
from latentry.pipeline.raw_images import observe_images
from latentry.pipeline.release.publish import as_published
from latentry.resources import StoreResource
from latentry.resources.asset_metadata import releases_of
from latentry.schemas import Candidate, Checkpoint, Published
from latentry.schemas.base import Stored, version_numbers
from latentry.schemas.project import StoredCheckpointSpec
from latentry.store.layout import Store
from latentry.store.outputs import find_output, save_output
from latentry.store.releases import Release
from latentry.support.progress import log

_UNRELEASED = "-unreleased"
# On a release's data version, so that the assets made from it go unsynced.
_WITHDRAWN = "-withdrawn"


def pending_asset(graph: Graph, name: str) -> dg.AssetsDefinition:
    @graph.observable(keys.pending_changes(name))
    def pending_changes(context: dg.AssetExecutionContext, store: StoreResource) -> Iterator[Any]:
        yield from _check_status(context, EventLog(context.instance, graph), store.open(), name)

    return pending_changes


def statuses_after(
    source: dg.AssetKey, context: dg.AssetExecutionContext, graph: Graph, store: Store
) -> Iterator[Event]:
    """Check the status of the sets that use a source, unless another step of the run will."""
    selected = context.job_def.asset_layer.executable_asset_keys
    if any(graph.parents(key) for key in selected & graph.specs.keys()):
        return  # a run that builds something has no time for the other sets
    for name, spec in graph.project.latents.items():
        steps = (
            keys.pending_changes(name),
            keys.image_source(spec.images),
            *map(keys.weights_source, spec.encoders),
        )
        if source == next((key for key in steps if key in selected), None):
            yield from _check_status(context, EventLog(context.instance, graph), store, name)


def status_after_release(
    context: dg.AssetExecutionContext, events: EventLog, published: Published
) -> Iterator[Event]:
    """Record that nothing is pending, unless a check has seen other content since the run began."""
    metadata = published.metadata
    key, content = keys.pending_changes(metadata.name), metadata.fingerprint.content
    run, last = context.instance.get_run_record_by_id(context.run.run_id), events.latest(key)
    is_outdated = not (run and last and last.timestamp > (run.start_time or 0))
    if (seen := events.version(key)) != content and (is_outdated or seen == content + _UNRELEASED):
        yield events.observation(key, content, {"status": f"{metadata.ref} is up to date"})


def list_on_checkpoint(events: EventLog, store: Store, name: str) -> Iterator[Event]:
    """Update the list of releases on the pages of a set's checkpoints."""
    for key in map(keys.encoder_checkpoint, events.graph.project.latents[name].encoders):
        checkpoint = find_output(store, key.path, Checkpoint)
        if checkpoint and events.version(key) == checkpoint.digest:
            yield from events.amend(key, "releases", releases_of(store, checkpoint))


def _check_status(
    context: dg.AssetExecutionContext, events: EventLog, store: Store, name: str
) -> Iterator[Any]:
    """Plan a run as `--dry-run` does, and make Dagster's view of the set match the store."""
    key, run = keys.pending_changes(name), context.run.run_id
    try:
        lazy = yield from _plan(events, store, name, run)
        plan, placement = describe_plan(lazy), lazy.place()
    except (LatentryError, OSError) as error:
        log.warning(f"A run of {name} would fail. {error}")
        version, metadata = "unknown", {"status": "A run would fail", "because": str(error)}
    else:
        version = lazy.contents.fingerprint.content + ("" if plan.up_to_date else _UNRELEASED)
        metadata = _plan_metadata(plan, events.graph)
        if placement.existing:
            yield from _show_stages(events, store, placement.existing, lazy, run)
        if release := placement.existing or _if_newer(events, placement.previous):
            yield from _show(events, store, keys.release(name), as_published(store, release), run)
    if key in context.selected_asset_keys:
        yield dg.ObserveResult(data_version=dg.DataVersion(version), metadata=metadata)
    else:
        yield events.observation(key, version, metadata)
    yield from _show_withdrawals(events, store, name)
    yield from list_on_checkpoint(events, store, name)


def _plan(
    events: EventLog, store: Store, name: str, run: str
) -> Generator[Event, None, LazyLatents]:
    project = events.graph.project
    spec = project.latents[name]
    index = observe_images(store, spec.images, project.images[spec.images], run)
    yield from events.observe_if_changed(keys.image_source(spec.images), index.digest)
    observations = []
    for encoder in spec.encoders:
        if (declared := project.encoders[encoder]).is_complete:
            weights = observe_weights(store, encoder, declared, run)
        else:
            weights = observe(store, encoder, StoredCheckpointSpec(ref=encoder))
        if not declared.trained_on:
            yield from events.observe_if_changed(keys.weights_source(encoder), weights.digest)
        observations.append(weights)
    return plan_set(store, project, name, index, *observations)


def _plan_metadata(plan: RunPlan, graph: Graph) -> dict[str, Any]:
    metadata: dict[str, Any] = {"status": plan.title}
    if not plan.up_to_date:
        metadata |= {"because": " ".join(plan.reasons), "images_to_encode": plan.encode}
    if not graph.project.encoders[graph.project.latents[plan.name].encoder].is_complete:
        metadata["not_checked"] = "The encoder is your own code, which only latentry encode runs."
    return metadata


def _if_newer(events: EventLog, release: Release | None) -> Release | None:
    """Return the release if it came after the last one that Dagster knows."""
    if not (release and release.metadata.lineage.images):
        return None
    known = _shown_version(events, release.metadata.name) or "0.0.0"
    return release if version_numbers(release.metadata.version) > version_numbers(known) else None


def _shown_version(events: EventLog, name: str) -> str:
    return (events.version(keys.release(name)) or "").removesuffix(_WITHDRAWN)


def _show_stages(
    events: EventLog, store: Store, release: Release, lazy: LazyLatents, run: str
) -> Iterator[Event]:
    """Show the stages of a release that is up to date, as a run with nothing to do would.

    Dagster may never have seen them, or may last have seen a change that has since been undone.
    """
    name, spec, tensors = lazy.latents.name, lazy.latents.spec, lazy.tensors
    inputs: list[tuple[dg.AssetKey, Stored]] = [
        (keys.encoder_checkpoint(spec.encoder), lazy.latents.key.checkpoint),
        (keys.preprocessed_tensors(spec.images, spec.encoder), tensors),
    ]
    if lazy.latents.encoder.trained_on == spec.images:
        inputs.reverse()
    if spec.text and (text := lazy.latents.key.text):
        inputs.append((keys.encoder_checkpoint(spec.text.encoder), text.checkpoint))
    published = as_published(store, release)
    candidate = Candidate(
        directory=store.relative(release.directory),
        metadata=release.metadata,
        counts=published.counts,
        tensors=tensors,
    )
    for key, manifest in [
        (keys.raw_images(spec.images), tensors.index),
        *inputs,
        (keys.latent_tfrecords(name), candidate),
    ]:
        yield from _show(events, store, key, manifest, run)
    # Only then, since a report that is unsynced by new validation settings must stay so.
    key = keys.validation_report(name)
    if (report := release.report()) and events.version(key) != report.content:
        yield from _show(events, store, key, report, run)


def _show(
    events: EventLog, store: Store, key: dg.AssetKey, manifest: Stored, run: str
) -> Iterator[Event]:
    if events.shows(key, manifest):
        return
    stored = find_output(store, key.path, type(manifest))
    if stored and data_version(stored) == data_version(manifest):
        manifest = stored  # it has the details of the run that made it
    else:
        save_output(store, key.path, manifest, run)
    yield from events.materialized(key, manifest, store, FOUND)


def _show_withdrawals(events: EventLog, store: Store, name: str) -> Iterator[Event]:
    """Put each retraction and removal in the release's history, page and check."""
    key, withdrawn = keys.release(name), store.releases(name).withdrawn()
    shown = events.descriptions(key) if withdrawn else set()
    for version, fate in withdrawn.items():
        if (headline := f"{name}@{version} was {fate.partition(':')[0]}.") not in shown:
            yield dg.AssetObservation(key, headline, {"outcome": f"{name}@{version} was {fate}"})
    if current := _shown_version(events, name):
        if current in withdrawn:
            outcome = f"{name}@{current} was {withdrawn[current]}"
            yield from events.amend(key, "outcome", outcome, current + _WITHDRAWN)
        yield dg.AssetCheckEvaluation(**retraction_result(store, name, current))
