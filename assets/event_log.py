"""Read and write the events from which Dagster works out each asset's sync status.

An asset is unsynced when a parent's data version differs from the one in the tags of its last
materialisation. Dagster writes those tags only for a step's own asset, from the versions that it
knew when the step began. A step that observes a source or updates another asset writes them here.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from latentry.assets.checks import check_results
from latentry.assets.graph import Graph
from latentry.encoders.backend import NewCheckpoint
from latentry.pipeline.latent_tfrecords.encode import LazyLatents
from latentry.pipeline.runner import Made
from latentry.pipeline.stages import MANIFESTS, Stage, inputs, sources
from latentry.resources.asset_metadata import asset_metadata
from latentry.schemas import (
    Candidate,
    Checkpoint,
    ImageIndex,
    PreprocessedTensors,
    Published,
    Report,
)
from latentry.schemas.base import Stored
from latentry.store.layout import Store
from latentry.support.digests import digest_values

_VERSION = "dagster/data_version"
_IS_OURS = "dagster/data_version_is_user_provided"
_CODE_VERSION = "dagster/code_version"
_PARENT_VERSION = "dagster/input_data_version/"
_PARENT_EVENT = "dagster/input_event_pointer/"

_RECENT = 1000

Event = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation


def data_version(made: Made) -> str:
    """Return the data version of what a stage made, which changes only if its content does."""
    match made:
        case ImageIndex() | Checkpoint():
            return made.digest
        case NewCheckpoint():
            return made.draft.digest
        case PreprocessedTensors():
            return digest_values(made.index.digest, made.recipe)
        case LazyLatents():
            return made.contents.fingerprint.content
        case Candidate():
            return made.metadata.fingerprint.content
        case Report():
            return made.content
    assert isinstance(made, Published)
    return made.metadata.version


@dataclass(frozen=True)
class EventLog:
    instance: dg.DagsterInstance
    graph: Graph

    def latest(self, stage: Stage) -> dg.EventLogRecord | None:
        """Return the event that gives an asset its data version."""
        instance, is_made = self.instance, stage[-1] in MANIFESTS
        fetch = instance.fetch_materializations if is_made else instance.fetch_observations
        return next(iter(fetch(dg.AssetKey(stage), limit=1).records), None)

    def version(self, stage: Stage) -> str | None:
        return _tags(self.latest(stage)).get(_VERSION)

    def descriptions(self, stage: Stage) -> set[str | None]:
        """Return the descriptions of an asset's recent observations."""
        records = self.instance.fetch_observations(dg.AssetKey(stage), limit=_RECENT).records
        return {
            record.asset_observation.description for record in records if record.asset_observation
        }

    def is_news(self, result: dict[str, Any]) -> bool:
        """Return whether to record a check's result: it is new, and no run has one planned.

        Dagster orders results by when they were planned, so this one would hide that run's.
        """
        key = dg.AssetCheckKey(result["asset_key"], result["check_name"])
        record = self.instance.get_latest_asset_check_evaluation_record(key)
        status = record.status.value if record else None
        run = self.instance.get_run_by_id(record.run_id) if record and status == "PLANNED" else None
        if run and not run.is_finished:
            return False
        if record and record.evaluation and status == "FAILED":
            return bool(
                record.evaluation.metadata["summary"].value != result["metadata"]["summary"]
            )
        return not result["passed"]

    def provenance(self, stage: Stage, manifest: Stored | None = None) -> dict[str, str]:
        """Return the tags which say that an asset was made from its parents as they are now.

        For a release, the version of every parent is the release's own content digest.
        """
        content = isinstance(manifest, Published) and manifest.metadata.fingerprint.content
        tags = {}
        for parent in self.graph.parents(stage):
            record = self.latest(parent)
            if version := content or _tags(record).get(_VERSION):
                tags[_PARENT_VERSION + "/".join(parent)] = version
                tags[_PARENT_EVENT + "/".join(parent)] = (
                    str(record.storage_id) if record else "NULL"
                )
        return tags

    def shows(self, stage: Stage, manifest: Stored) -> bool:
        """Return whether the asset's last materialisation is this manifest, and is in sync."""
        recorded, expected = _tags(self.latest(stage)), self._tags_for(stage, manifest)
        compared = [tag for tag in {*expected, *recorded} if tag.startswith(_PARENT_VERSION)]
        return all(recorded.get(t) == expected.get(t) for t in (_VERSION, _CODE_VERSION, *compared))

    def materialized(
        self, stage: Stage, manifest: Stored, store: Store, description: str | None = None
    ) -> Iterator[Event]:
        """Yield the events of an asset's own step, and of the checks that follow it."""
        yield from self.observe_source(stage, data_version(manifest))
        metadata, tags = asset_metadata(manifest, store), self._tags_for(stage, manifest)
        yield dg.AssetMaterialization(stage, description, metadata, tags=tags)
        if isinstance(manifest, Report):
            yield from (dg.AssetCheckEvaluation(**result) for result in check_results(manifest))

    def report(self, events: Iterable[Event]) -> None:
        """Record events that belong to no run."""
        for event in events:
            self.instance.report_runless_asset_event(event)

    def observation(
        self, stage: Stage, version: str, metadata: dict[str, Any] | None = None
    ) -> dg.AssetObservation:
        return dg.AssetObservation(
            stage, metadata=metadata, tags={_VERSION: version, _IS_OURS: "true"}
        )

    def observe_source(self, stage: Stage, version: str) -> Iterator[dg.AssetObservation]:
        """For a stage that only reads a source, give that source the same version."""
        project = self.graph.project
        for source in [] if inputs(project, stage) else sources(project, stage):
            if self.version(source) != version:
                yield self.observation(source, version)

    def amend(
        self, stage: Stage, label: str, text: str, version: str | None = None
    ) -> Iterator[dg.AssetMaterialization]:
        """Repeat an asset's last materialisation with one new text, if that differs.

        An asset's page shows the metadata of that event alone.
        """
        record, value = self.latest(stage), dg.MetadataValue.text(text)
        if (last := record and record.asset_materialization) and last.metadata.get(label) != value:
            description = f"Not a new version: the entry `{label}` has changed."
            tags = _tags(record) | ({_VERSION: version} if version else {})
            yield dg.AssetMaterialization(
                stage, description, {**last.metadata, label: value}, tags=tags
            )

    def _tags_for(self, stage: Stage, manifest: Stored) -> dict[str, str]:
        code_version = self.graph.specs[stage].code_version or ""
        own = {_VERSION: data_version(manifest), _IS_OURS: "true", _CODE_VERSION: code_version}
        return own | self.provenance(stage, manifest)


def _tags(record: dg.EventLogRecord | None) -> dict[str, str]:
    return dict(record.event_log_entry.tags or {}) if record else {}
