"""`latentry search`: find the rows that are most similar to an image, a text or a row."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from latentry.cli.options import (
    AsJson,
    ProjectFile,
    Ref,
    StoreUrl,
    option,
    optional,
    parse_conditions,
    store_opener,
)
from latentry.cli.terminal import print_result, stdout_to_stderr
from latentry.errors import SpecError
from latentry.support.messages import format_table
from latentry.support.progress import log


def search(
    ref: Ref,
    image: str | None = optional("Find images like this file.", "PATH"),
    text: str | None = optional("Find images that match this text, with CLIP or SigLIP.", "TEXT"),
    id_: str | None = optional("Find images like the row with this id.", "ID", "--id"),
    vector: Path | None = optional("Find images like the latent in this .npy file.", "FILE"),
    k: Annotated[int, option("The number of results. Default: 10.", "N", "-k")] = 10,
    split: str | None = optional("Search only this split.", "NAME"),
    where: list[str] | None = optional(
        "Search only rows with one of these values. Repeat for several columns.", "COLUMN=A,B"
    ),
    column: str | None = optional("What to compare, such as latent/cls.", "NAME"),
    exact: Annotated[
        bool, option("Score every row, even in a large set.", None, "--exact")
    ] = False,
    encoder: str | None = optional("Your own code, if it made the set.", "py:MODULE:FUNCTION"),
    html: Path | None = optional("Also write the results as a page of thumbnails.", "FILE"),
    store: StoreUrl = None,
    project: ProjectFile = None,
    as_json: AsJson = False,
) -> None:
    """Find the images that are most similar to an image, a text, a row or a vector.

    The first search of a release builds an index, which later ones reuse.
    """
    from latentry.dataset.latents import Latents
    from latentry.store.references import open_for_reading

    if sum(query is not None for query in (image, text, id_, vector)) != 1:
        raise SpecError("Pass exactly one of --image, --text, --id and --vector.")
    if html and html.suffix not in (".html", ".htm"):  # so that a slip overwrites no image
        raise SpecError(f"--html takes the name of an .html file, not {html}.")
    open_store = store_opener(store, project)
    release = open_for_reading(ref, open_store)
    latents = Latents(release, store=open_store().root.url if store or project else None)
    with stdout_to_stderr():
        hits = latents.search(
            image,
            text=text,
            id=id_,
            vector=_read_vector(vector) if vector else None,
            k=k,
            split=split,
            where=parse_conditions(where or []),
            column=column,
            exact=exact,
            encoder=encoder,
        )
    rows = [
        [f"{hit.score:.4f}", hit.split, hit.label or "-", hit.id or f"row {hit.position}"]
        for hit in hits
    ]
    table = format_table(["SCORE", "SPLIT", "LABEL", "ID"], rows) if hits else "No row matches."
    print_result(as_json, list(map(asdict, hits)), table)
    if html:
        from latentry.api.search_page import search_page

        query = next(str(given) for given in (image, text, id_, vector) if given is not None)
        filters = ({"split": [split]} if split else {}) | parse_conditions(where or [])
        html.parent.mkdir(parents=True, exist_ok=True)
        html.write_bytes(search_page(release, open_store, query, hits, image, id_, filters))
        log.info(f"Wrote {html}.")


def _read_vector(file: Path) -> object:
    import numpy as np

    try:
        return np.load(file, allow_pickle=False)
    except (ValueError, EOFError):
        raise SpecError(
            f"{file} is not a .npy file of numbers. Write it with numpy.save."
        ) from None
