"""`latentry compare`: which encoder is better, or how far apart sets of images are."""

from pathlib import Path
from typing import Annotated

import typer

from latentry.cli.options import AsJson, ProjectFile, StoreUrl, optional, store_opener
from latentry.cli.terminal import print_result
from latentry.support.progress import log


def compare(
    refs: Annotated[
        list[str], typer.Argument(metavar="REF...", help="SET, SET@X.Y.Z, or a release's path.")
    ],
    column: str | None = optional("What to compare, such as latent/cls.", "NAME"),
    html: Path | None = optional("Also write the result as a page with plots.", "FILE"),
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Compare encoders on the same images, or sets of images under one encoder.

    The first gives accuracy, size and speed. The second gives each set's Fréchet and kernel
    distances from the first set, its precision and recall, and the copies that they share.
    """
    from latentry.api.compare import compare_refs

    result = compare_refs(refs, store_opener(store, project), column, html)
    print_result(as_json, result.model_dump(mode="json"), str(result))
    if html:
        log.info(f"Wrote {html}.")
