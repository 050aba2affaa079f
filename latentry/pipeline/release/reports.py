"""Finds the report that `latentry report` opens."""

from collections.abc import Callable

from latentry.pipeline.release.publish import REPORT_JSON, REPORT_PAGE
from latentry.project.parsing import parse_stored
from latentry.schemas.report import Report
from latentry.store.fs.location import Location
from latentry.store.layout import Store
from latentry.store.outputs import find_output
from latentry.store.references import is_path, resolve
from latentry.store.versions import split_ref


def find_report(ref: str, store: Callable[[], Store]) -> tuple[Report, Location]:
    """With its page. A set's name alone gives its last run's, if that was blocked."""
    if not is_path(ref) and split_ref(ref)[1] is None:
        last = find_output(store(), [ref, "validation_report"], Report)
        if last and last.verdict == "block":
            return last, store().last_report(ref)
    directory = resolve(ref, store, retracted_too=True).directory
    report = parse_stored(Report, (directory / REPORT_JSON).read(), directory / REPORT_JSON)
    return report, directory / REPORT_PAGE
