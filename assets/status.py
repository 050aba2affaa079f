"""The `pending_changes` asset, which makes a release unsynced exactly when a run would publish.

Its data version is the content that a run would release, with a suffix if that is not released yet.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from latentry.assets import store_events
from latentry.assets.checks import hold_result, way_to_accept
from latentry.assets.event_log import Event, EventLog
from latentry.assets.graph import Graph, selected_stages
from latentry.errors import HeldError, LatentryError, SpecError
from latentry.pipeline.plan import Plan
from latentry.pipeline.run import Run
from latentry.pipeline.stages import MANIFESTS, Stage
from latentry.resources import ComputeResource, StoreResource
from latentry.schemas import Published
from latentry.schemas.project import StoredCheckpointSpec
from latentry.support.digests import digest_values
from latentry.support.progress import log

_UNRELEASED = "-unreleased"
_INVALID = "invalid-"


def pending_asset(graph: Graph, stage: Stage) -> dg.AssetsDefinition:
    @graph.observable(stage)
    def pending_changes(
        context: dg.AssetExecutionContext, store: StoreResource, compute: ComputeResource
    ) -> Iterator[Any]:
        yield from _check_status(context, graph, graph.run(context, store, compute), stage[0])

    return pending_changes


def statuses_after(
    source: Stage, context: dg.AssetExecutionContext, graph: Graph, run: Run
) -> Iterator[Event]:
    """Check the status of the sets that use a source, unless another step of the run will."""
    selected = selected_stages(context)
    if any(stage[-1] in MANIFESTS for stage in selected & graph.specs.keys()):
        return  # a run that builds something has no time for the other sets
    for name, spec in graph.project.latents.items():
        weights = ((encoder, "weights_source") for encoder in spec.encoders)
        steps = (name, "pending_changes"), (spec.images, "image_source"), *weights
        if source == next((step for step in steps if step in selected), None):
            yield from _check_status(context, graph, run, name)


def status_after_release(
    context: dg.AssetExecutionContext, events: EventLog, published: Published
) -> Iterator[Event]:
    """Record that nothing is pending, unless a check has seen other content since the run began."""
    metadata = published.metadata
    stage, content = (metadata.name, "pending_changes"), metadata.fingerprint.content
    run, last = context.instance.get_run_record_by_id(context.run.run_id), events.latest(stage)
    is_outdated = not (run and last and last.timestamp > (run.start_time or 0))
    seen = events.version(stage)
    if seen != content and (is_outdated or seen == content + _UNRELEASED):
        yield events.observation(stage, content, {"status": f"{metadata.ref} is up to date"})


def invalid_project(events: EventLog, error: SpecError) -> Iterator[Event]:
    """Show on every set that the project file cannot be read."""
    version = _INVALID + digest_values(str(error))
    for name in events.graph.project.latents:
        if events.version(stage := (name, "pending_changes")) != version:
            yield events.observation(stage, version, _failure(name, error))


def shows_invalid_project(events: EventLog, name: str) -> bool:
    return (events.version((name, "pending_changes")) or "").startswith(_INVALID)


def _show_hold(events: EventLog, name: str, reasons: Sequence[str]) -> Iterator[Event]:
    """Update the not_held check only if it changed, to keep the link in a run's result."""
    if events.is_news(result := hold_result(name, reasons)):
        yield dg.AssetCheckEvaluation(**result)


def _failure(name: str, error: Exception) -> dict[str, Any]:
    if isinstance(error, HeldError):
        return {"status": "A run would be held", "because": error.advising(way_to_accept(name))}
    return {"status": "A run would fail", "because": str(error)}


def _check_status(
    context: dg.AssetExecutionContext, graph: Graph, run: Run, name: str
) -> Iterator[Any]:
    """Show the set's plan, and make Dagster's view of the set match the store."""
    events, stage = EventLog(context.instance, graph), (name, "pending_changes")
    spec, metadata = run.project.latents[name], dict[str, Any]()
    if not run.project.encoders[spec.encoder].is_complete:
        metadata["not_checked"] = "The encoder is your own code, which only encode and update run."
        encoders = run.project.encoders | {spec.encoder: StoredCheckpointSpec(ref=spec.encoder)}
        run = replace(run, project=run.project.model_copy(update={"encoders": encoders}))
    yield from store_events.new_releases(events, run.store, name)
    try:
        yield from events.observe_source(
            (spec.images, "raw_images"), run.images(spec.images).digest
        )
        lazy = (plan := Plan(run, name)).latents
        for encoder, checkpoint in zip(spec.encoders, lazy.latents.key.checkpoints, strict=True):
            yield from events.observe_source((encoder, "encoder_checkpoint"), checkpoint.digest)
        forecast = plan.forecast()
    except (LatentryError, OSError) as error:
        version, metadata = "unknown", _failure(name, error)
        log.warning(f"A run of {name} would fail. {metadata['because']}")
        if isinstance(error, HeldError):
            yield from _show_hold(events, name, error.reasons)
    else:
        repeat = spec.auto_update and not forecast.up_to_date
        retraction = repeat and run.store.releases(name).repeats_retraction(
            lazy.contents.fingerprint
        )
        yield from _show_hold(events, name, [retraction] if retraction else [])
        version, metadata["status"] = lazy.contents.fingerprint.content, forecast.title
        if release := lazy.place().existing:
            yield from store_events.current_release(events, run.store, release, lazy)
        else:
            version += _UNRELEASED
            metadata |= {"because": " ".join(forecast.reasons), "images_to_encode": forecast.encode}
    if dg.AssetKey(stage) in context.selected_asset_keys:
        yield dg.ObserveResult(data_version=dg.DataVersion(version), metadata=metadata)
    else:
        yield events.observation(stage, version, metadata)
    yield from store_events.withdrawals(events, run.store, name)
    yield from store_events.list_on_checkpoint(events, run.store, name)
