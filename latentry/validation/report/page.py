"""Render report.html, a single file that needs no network and runs no scripts."""

from functools import cache
from pathlib import Path

import jinja2

from latentry.schemas import ReleaseMetadata, Report
from latentry.support.messages import byte_size, counted, printable

FLAGS_SHOWN = 12
REJECTED_SHOWN = 24


def render(report: Report, metadata: ReleaseMetadata) -> bytes:
    page = _template().render(
        report=report,
        pictures=report.pictures,
        set=metadata,
        lineage=metadata.lineage,
        flags_shown=FLAGS_SHOWN,
        rejected_shown=REJECTED_SHOWN,
    )
    return page.encode()


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        bytes=byte_size,
        counted=counted,
        percent=lambda share: f"{share:.1%}",
        figure=lambda value: "-" if value is None else f"{value:.4g}",
        words=lambda name: name.replace("_", " ").capitalize(),
    )
    return environment.get_template("report.html")
