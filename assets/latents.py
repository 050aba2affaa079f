"""The assets of one latent set, and the checks between its candidate and its release."""

from collections.abc import Iterator
from typing import Any, get_args

import dagster as dg
from pydantic import Field

from latentry.assets import keys
from latentry.pipeline.latent_tfrecords.encode import LazyLatents, encode_latents
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.release.publish import release_set
from latentry.pipeline.validation_report.validate import validate
from latentry.project.parsing import parse_spec
from latentry.resources import ComputeResource, StoreResource
from latentry.schemas import Candidate, Checkpoint, PreprocessedTensors, Published, Report
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.project import EncoderSpec, FindingName, LatentsSpec
from latentry.schemas.report import CheckName, Finding
from latentry.support.digests import digest_values


class ReleaseConfig(dg.Config):
    """Overrides of the project file's keys for one run."""

    version: str | None = Field(default=None, description="x.y.z. Chosen automatically if empty.")
    notes: str | None = Field(default=None, description="Release notes.")


def latent_assets(
    name: str, spec: LatentsSpec, sources: list[dg.AssetKey], encoder: EncoderSpec
) -> list[dg.AssetsDefinition]:
    candidate_in = {"candidate": dg.AssetIn(keys.latent_tfrecords(name))}

    @dg.asset(
        key=keys.latent_tfrecords(name),
        ins={
            "tensors": dg.AssetIn(keys.preprocessed_tensors(spec.images, spec.encoder)),
            "checkpoint": dg.AssetIn(keys.encoder_checkpoint(spec.encoder)),
        },
        deps=sources,  # Dagster propagates staleness only one hop
        group_name=keys.GROUP,
        kinds={"tfrecord"},
        code_version=LatentKey.code_version(spec),
        io_manager_key="tfrecord_io_manager",
    )
    def latent_tfrecords(
        config: ReleaseConfig,
        store: StoreResource,
        compute: ComputeResource,
        tensors: PreprocessedTensors,
        checkpoint: Checkpoint,
    ) -> dg.MaterializeResult[LazyLatents]:
        """The candidate set: a record for each image, with its id, latent, label and metadata."""
        for_run = parse_spec(LatentsSpec, dict(spec) | config.model_dump(exclude_none=True))
        latents = LatentSet.of(store.open(), name, for_run, checkpoint, encoder)
        lazy = encode_latents(compute.open(store), latents, tensors)
        version = dg.DataVersion(lazy.contents.fingerprint.content)
        return dg.MaterializeResult(value=lazy, data_version=version)

    @dg.asset(
        key=keys.validation_report(name),
        ins=candidate_in,
        group_name=keys.GROUP,
        kinds={"json"},
        code_version=digest_values(spec.validation),
        io_manager_key="manifest_io_manager",
    )
    def validation_report(
        store: StoreResource, candidate: Candidate
    ) -> dg.MaterializeResult[Report]:
        """Checks, statistics and figures, from reading the candidate's shards back."""
        report = validate(store.open(), candidate, spec, encoder)
        version = dg.DataVersion(digest_values(report.content, report.verdict))
        return dg.MaterializeResult(value=report, data_version=version)

    @dg.asset(
        key=keys.release(name),
        ins={**candidate_in, "report": dg.AssetIn(keys.validation_report(name))},
        group_name=keys.GROUP,
        kinds={"tfds"},
        code_version="1",
        io_manager_key="manifest_io_manager",
    )
    def release(
        store: StoreResource, candidate: Candidate, report: Report
    ) -> dg.MaterializeResult[Published]:
        """The validated set under its version, as a directory that stock TFDS opens."""
        published = release_set(store.open(), candidate, report)
        version = dg.DataVersion(published.metadata.version)
        return dg.MaterializeResult(value=published, data_version=version)

    return [latent_tfrecords, validation_report, release]


def report_checks(name: str) -> dg.AssetChecksDefinition:
    key = keys.validation_report(name)
    names = [*get_args(CheckName), *get_args(FindingName)]

    @dg.multi_asset_check(
        name=f"{name}__checks",
        specs=[dg.AssetCheckSpec(check, asset=key, blocking=True) for check in names],
        ins={"report": dg.AssetIn(key)},
    )
    def checks(report: Report) -> Iterator[dg.AssetCheckResult]:
        """The report's checks and findings. Only a failure of severity ERROR stops the job."""
        for check in filter(lambda check: check.name in names, report.checks):
            metadata: dict[str, Any] = {"summary": check.summary, "ids": list(check.ids[:100])}
            yield dg.AssetCheckResult(check_name=check.name, passed=check.passed, metadata=metadata)
        findings = {finding.name: finding for finding in report.findings}
        for finding in get_args(FindingName):
            yield _finding_result(finding, findings.get(finding))

    return checks


def _finding_result(name: str, finding: Finding | None) -> dg.AssetCheckResult:
    if not finding:
        metadata = {"summary": "Skipped: it was not measured for this set."}
        return dg.AssetCheckResult(check_name=name, passed=True, metadata=metadata)
    severity = dg.AssetCheckSeverity
    return dg.AssetCheckResult(
        check_name=name,
        passed=finding.status == "pass",
        severity=severity.ERROR if finding.status == "block" else severity.WARN,
        metadata={
            **finding.model_dump(include={"summary", "value", "threshold"}),
            "ids": [list(flag.ids) for flag in finding.flags[:100]],
        },
    )
