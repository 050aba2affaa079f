"""A set's `release` asset."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from latentry.assets import keys
from latentry.assets.catch_up import CatchUp
from latentry.assets.checks import retraction_result
from latentry.assets.event_log import EventLog, data_version
from latentry.assets.graph import Graph
from latentry.assets.latents import ReleaseConfig
from latentry.assets.status import list_on_checkpoint, status_after_release
from latentry.pipeline.latent_tfrecords.stored_latents import drop_released_parts
from latentry.pipeline.release.publish import check_unattended, release_set, unused_notes
from latentry.resources import ComputeResource, StoreResource
from latentry.resources.asset_metadata import report_link
from latentry.schemas import Published
from latentry.store.outputs import save_output
from latentry.support.progress import log

UNATTENDED = "latentry/unattended"  # the tag of a run that no person asked for


def release_asset(graph: Graph, name: str) -> dg.AssetsDefinition:
    key = keys.release(name)

    @graph.asset(
        key,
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
        opened, run, events = store.open(), context.run.run_id, EventLog(context.instance, graph)
        catch_up = CatchUp(events, opened, compute.open(store), run)
        candidate, report = yield from catch_up.validated(name, config)
        if UNATTENDED in context.run.tags:
            check_unattended(opened, candidate, report)
        published = release_set(opened, candidate, report)
        drop_released_parts(opened, opened.releases(name).get(published.metadata.version))
        yield from status_after_release(context, events, published)

        metadata = published.metadata
        outcome = (
            "Published." if published.new else f"Nothing to publish: {metadata.ref} is up to date."
        )
        if warning := unused_notes(opened, candidate.notes, metadata):
            log.warning(outcome := warning)
        # A materialisation looks like a new version, but Dagster skips what follows without one.
        if published.new or not events.shows(key, published) or _has_children_in_run(context, key):
            tags = events.provenance(key, published)
            yield dg.MaterializeResult(
                value=published,
                metadata={"outcome": outcome},
                data_version=data_version(published),
                tags=tags,
            )
        else:
            save_output(opened, key.path, published, run)
            link = report_link(opened, name, metadata.version)
            yield dg.AssetObservation(key, outcome, {"outcome": outcome, "report": link})
            # Dagster skips the check's own step after this one has given no output.
            yield dg.AssetCheckEvaluation(**retraction_result(opened, name, metadata.version))
        events.report(list_on_checkpoint(events, opened, name))

    return release


def _has_children_in_run(context: dg.AssetExecutionContext, key: dg.AssetKey) -> bool:
    return bool(context.job_def.asset_layer.get(key).child_keys)
