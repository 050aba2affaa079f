"""A set's `release` asset, which first runs any stage that its run left out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import dagster as dg

from latentry.assets.checks import hold_result, retraction_result, way_to_accept
from latentry.assets.event_log import EventLog, data_version
from latentry.assets.graph import Graph, selected_stages
from latentry.assets.stages import ReleaseConfig
from latentry.assets.status import status_after_release
from latentry.assets.store_events import list_on_checkpoint, show
from latentry.errors import HeldError, LatentryError
from latentry.pipeline.plan import Plan
from latentry.pipeline.release.publish import unpublished_notes
from latentry.pipeline.run import Run
from latentry.pipeline.runner import Resume, run_stages
from latentry.pipeline.stages import MANIFESTS, Stage, run_order
from latentry.resources import ComputeResource, StoreResource
from latentry.resources.asset_metadata import report_link
from latentry.schemas import Candidate, Published, Report
from latentry.schemas.base import Stored
from latentry.schemas.settings import describe_changes
from latentry.store.outputs import find_in_run, latest_output
from latentry.support.progress import log


def release_asset(graph: Graph, stage: Stage) -> dg.AssetsDefinition:
    name = stage[0]

    @graph.asset(
        stage,
        ins={},
        io_manager_key="tfrecord_io_manager",
        dagster_type=dg.PythonObjectDagsterType(Published, name=f"{name}_release"),
        output_required=False,
    )
    def release(
        context: dg.AssetExecutionContext,
        config: ReleaseConfig,
        store: StoreResource,
        compute: ComputeResource,
    ) -> Iterator[Any]:
        run, events = graph.run(context, store, compute), EventLog(context.instance, graph)
        order = run_order(run.project, stage)
        stored = {s: latest_output(run.store, s, MANIFESTS[s[-1]], run.id) for s in order}
        done = {
            each: manifest
            for each in selected_stages(context).intersection(order[:-1])
            if (manifest := find_in_run(run.store, each, MANIFESTS[each[-1]], run.id))
        }
        resume = Resume(done, config.overrides(graph.project.latents[name]))
        run, report = replace(run, accept=config.accept), None
        try:
            for each, manifest in run_stages(Plan(run, name), resume):
                report = manifest if isinstance(manifest, Report) else report
                if isinstance(manifest, Candidate):
                    run = run.with_keys(name, notes=manifest.notes)
                if isinstance(manifest, Published):
                    yield from status_after_release(context, events, manifest)
                    yield from _outcome(context, events, run, manifest)
                elif _identity(manifest) != _identity(stored[each]):
                    yield from events.materialized(each, manifest, run.store)
                else:  # another run made it, so it is not this one's
                    events.report(show(events, run.store, each, manifest))
        except LatentryError as error:
            if not (report and (report.blockers or isinstance(error, HeldError))):
                raise
            yield from _refusal(run, report, error)
        events.report(list_on_checkpoint(events, run.store, name))

    return release


def _refusal(run: Run, report: Report, error: LatentryError) -> Iterator[Any]:
    """Put the reason and this report on the release's page and checks, and fail with both."""
    name, link = report.name, report_link(run.store, report.name, report.digest)
    held = error.reasons if isinstance(error, HeldError) else ()
    reason = error.advising(way_to_accept(name)) if isinstance(error, HeldError) else str(error)
    headline = "Held." if held else "Blocked."
    yield dg.AssetObservation([name, "release"], headline, {"outcome": reason, "report": link})
    # Dagster would show a check without a result as one that crashed.
    yield dg.AssetCheckEvaluation(**hold_result(name, held, report=link))
    for version in run.store.releases(name).versions()[-1:]:
        yield dg.AssetCheckEvaluation(**retraction_result(run.store, name, version))
    raise dg.Failure(reason, {"report": link}, allow_retries=False) from None


def _identity(manifest: Stored | None) -> str | None:
    """Like `data_version`, but a candidate or a report that was made again differs too."""
    if isinstance(manifest, Candidate):
        return manifest.directory
    if isinstance(manifest, Report):
        return manifest.digest
    return data_version(manifest) if manifest else None


def _outcome(
    context: dg.AssetExecutionContext, events: EventLog, run: Run, published: Published
) -> Iterator[Any]:
    metadata, key = published.metadata, context.asset_key
    name, stage = metadata.name, tuple(key.path)
    outcome = (
        "Published." if published.new else f"Nothing to publish: {metadata.ref} is up to date."
    )
    if warning := unpublished_notes(run.store, run.project.latents[name], metadata):
        log.warning(outcome := warning)
    shown = {"outcome": outcome}
    if published.changed_settings:
        shown["changed_settings"] = "\n".join(describe_changes(published.changed_settings))
    # A materialisation looks like a new version, but Dagster skips what follows without one.
    has_children = context.job_def.asset_layer.get(key).child_keys
    if published.new or has_children or not events.shows(stage, published):
        yield dg.MaterializeResult(
            value=published,
            metadata=shown,
            data_version=dg.DataVersion(data_version(published)),
            tags=events.provenance(stage, published),
        )
    else:
        link = report_link(run.store, name, metadata.version)
        yield dg.AssetObservation(key, outcome, {**shown, "report": link})
        # Dagster skips the checks' own step after this one has given no output.
        yield dg.AssetCheckEvaluation(**retraction_result(run.store, name, metadata.version))
        yield dg.AssetCheckEvaluation(**hold_result(name))
