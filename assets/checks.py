"""A set's asset checks: its report's results, and whether its release is held or was retracted."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

import dagster as dg

from latentry.pipeline.release.publish import failure_message
from latentry.resources import StoreResource
from latentry.resources.asset_metadata import report_link
from latentry.schemas import Candidate, Published, Report
from latentry.schemas.project import FindingName, ValidationSpec
from latentry.schemas.report import CheckName
from latentry.store.layout import Store
from latentry.store.outputs import latest_output, load_output
from latentry.support.progress import log

_NAMES: tuple[str, ...] = (*get_args(CheckName), *get_args(FindingName))

_KEPT, _NOT_HELD = "not_retracted", "not_held"
_MAX_IDS = 100


def report_checks(name: str, settings: ValidationSpec) -> dg.AssetChecksDefinition:
    records = dg.AssetKey([name, "latent_tfrecords"])
    report_key = dg.AssetKey([name, "validation_report"])
    blocking = {*get_args(CheckName), *settings.block}
    specs = [dg.AssetCheckSpec(n, asset=report_key, blocking=n in blocking) for n in _NAMES]
    # The report comes after the records, so the checks on those cannot block it.
    copy = "A result from `validation_report`, where the same check can block the release."
    specs += [
        dg.AssetCheckSpec(n, asset=records, additional_deps=[report_key], description=copy)
        for n in _NAMES
    ]

    @dg.multi_asset_check(name=f"{name}__checks", specs=specs, can_subset=True)
    def checks(
        context: dg.AssetCheckExecutionContext, store: StoreResource
    ) -> Iterator[dg.AssetCheckResult]:
        """The report's checks and findings. Only a failure of severity ERROR stops the job."""
        opened, run, selected = store.open(), context.run.run_id, context.selected_asset_check_keys
        report = latest_output(opened, report_key.path, Report, run)
        candidate = latest_output(opened, records.path, Candidate, run)
        if not (report and candidate and report.covers(candidate.metadata)):
            log.info(f"Skipped the checks: the candidate for {name} has not been validated yet.")
            return
        for result in check_results(report):
            if dg.AssetCheckKey(result["asset_key"], result["check_name"]) in selected:
                yield dg.AssetCheckResult(**result)
        if report.verdict == "block" and any(key.asset_key == report_key for key in selected):
            link = report_link(opened, name, report.digest)
            raise dg.Failure(failure_message(report), {"report": link}, allow_retries=False)

    return checks


def release_checks(name: str) -> dg.AssetChecksDefinition:
    key = dg.AssetKey([name, "release"])
    descriptions = {
        _KEPT: "Fails once this version has been retracted or removed.",
        _NOT_HELD: "Fails while a harmful change to the data waits to be accepted.",
    }
    specs = [dg.AssetCheckSpec(n, asset=key, description=text) for n, text in descriptions.items()]

    @dg.multi_asset_check(name=f"{name}__release__checks", specs=specs, can_subset=True)
    def checks(
        context: dg.AssetCheckExecutionContext, store: StoreResource
    ) -> Iterator[dg.AssetCheckResult]:
        opened, run = store.open(), context.run.run_id
        version = load_output(opened, key.path, Published, run).metadata.version
        report = latest_output(opened, [name, "validation_report"], Report, run)
        hold = hold_result(name, *((report.held, report.accepted) if report else ()))
        for result in (retraction_result(opened, name, version), hold):
            if dg.AssetCheckKey(key, result["check_name"]) in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(**result)

    return checks


def way_to_accept(name: str) -> str:
    return f"set accept: true in the launchpad of release, or use: latentry run {name} --accept"


def hold_result(
    name: str, held: Sequence[str] = (), accepted: Sequence[str] = (), **details: Any
) -> dict[str, Any]:
    summary = f"Accepted: {' '.join(accepted)}" if accepted else "Nothing is held."
    if held:
        summary = f"{' '.join(held)} To publish it as it is, {way_to_accept(name)}."
    result = _result("block" if held else "pass", summary, **details)
    return {"asset_key": dg.AssetKey([name, "release"]), "check_name": _NOT_HELD, **result}


def retraction_result(store: Store, name: str, version: str) -> dict[str, Any]:
    fate = store.releases(name).withdrawn().get(version)
    summary = f"{name}@{version} was {fate or 'not retracted.'}"
    result = _result("block" if fate else "pass", summary)
    return {"asset_key": dg.AssetKey([name, "release"]), "check_name": _KEPT, **result}


def check_results(report: Report) -> Iterator[dict[str, Any]]:
    """Yield the arguments of each result. Dagster shows a check with no result as skipped."""
    results = {
        check.name: _result(check.status, check.summary, ids=list(check.ids[:_MAX_IDS]))
        for check in report.checks
    }
    ran = {check.name for check in report.checks if not check.skipped}
    ran |= {finding.name for finding in report.findings}
    for finding in report.findings:
        ids = [list(flag.ids[:_MAX_IDS]) for flag in finding.flags[:_MAX_IDS]]
        figures = {"value": finding.value, "threshold": finding.threshold}
        results[finding.name] = _result(finding.status, finding.summary, ids=ids, **figures)
    results |= {name: _result("skipped", reason) for name, reason in report.skipped.items()}
    unmeasured = _result("skipped", "Skipped, because it was not measured for this set.")
    # In a run that fails, Dagster would show it as a check that crashed, so it warns instead.
    for name in (name for name in _NAMES if name in ran or report.verdict == "block"):
        for kind in ("validation_report", "latent_tfrecords"):
            key = dg.AssetKey([report.name, kind])
            yield {"asset_key": key, "check_name": name, **results.get(name, unmeasured)}


def _result(status: str, summary: str, **details: Any) -> dict[str, Any]:
    severity = dg.AssetCheckSeverity.ERROR if status == "block" else dg.AssetCheckSeverity.WARN
    metadata = {"summary": summary, **details}
    return {"passed": status == "pass", "severity": severity, "metadata": metadata}
