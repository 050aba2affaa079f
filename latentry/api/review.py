"""`latentry review`: open a set's report, with a file to keep the decisions in."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from latentry.errors import SpecError
from latentry.images.pictures import image_bytes
from latentry.pipeline.raw_images import read_index
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.project.file import project_file
from latentry.project.loading import (
    declared_project,
    default_review_file,
    load_project,
    stored_set,
    stored_spec_bytes,
)
from latentry.schemas import ImageIndex, Recipe
from latentry.sources.review_file import read_decisions, write_decisions
from latentry.store.fs import Location, locate
from latentry.store.layout import Store
from latentry.store.outputs import find_output
from latentry.store.references import find_report
from latentry.support.arrow_ops import having
from latentry.support.messages import choices
from latentry.validation.report.page import DATA_FORMAT
from latentry.validation.report.review_server import Session


@contextmanager
def reviewing(
    name: str, chosen: str | None, file: Path | None, store_url: str | None
) -> Iterator[Session]:
    """Yield the session of a set. `chosen` is where to keep its first decisions."""
    project = load_project(file, store_url)
    if name not in project.latents:
        raise SpecError(
            f"There is no set {name} to review. {choices(name, project.latents, 'sets')}"
        )
    store, source = Store.at(project.store), project.latents[name].images
    spec, html = project.images[source], find_report(name, lambda: store)[1].read()
    index = find_output(store, [source, "raw_images"], ImageIndex)
    if not index or f'id="data">{{"format":{DATA_FORMAT},'.encode() not in html:
        raise SpecError(f"The report of {name} is too old to review. Run the set again first.")
    is_declared, path = name in declared_project(file, store_url).latents, project_file(file)
    default = (
        default_review_file(path.parent, source)
        if is_declared and path
        else default_review_file(Path.cwd(), name)
    )
    target = locate(spec.review or (not is_declared and chosen) or default)
    if chosen and locate(chosen) != target:
        way = (
            f"set review under images.{source}"
            if is_declared
            else f"use latentry update {name} --review"
        )
        raise SpecError(f"The decisions of {name} go to {target}. To change that, {way}.")
    images = SetImages(store, index, Recipe(size=1))
    digests = read_index(store, index, ["id", "image"])

    def picture(digest: str, side: int) -> bytes | None:
        ids = having(digests, "image", [digest])["id"][:1].to_pylist()
        pixels = next(iter(images.shown(images.rows(ids), side, np.asarray)), None)
        return None if pixels is None else image_bytes(Image.fromarray(pixels), "jpeg", quality=88)

    session = Session(html, target, spec.encoding, images.folder, picture)
    if spec.review:
        read_decisions(target, spec.encoding)
        yield session
        return
    is_new = not target.is_file()
    if is_new:
        write_decisions(target, [])
    else:
        read_decisions(target, spec.encoding)
    _remember(store, None if is_declared else name, target)
    try:
        yield session
    finally:  # only looking should leave no trace
        if is_new and not (target.is_file() and read_decisions(target, spec.encoding)):
            _remember(store, None if is_declared else name, None)
            target.remove()


def _remember(store: Store, name: str | None, review: Location | None) -> None:
    """Store the setting of a set that `encode` made. A project's sets find the file by name."""
    if name and (stored := stored_set(store, name)):
        update = {"review": review and review.url}
        images = {key: spec.model_copy(update=update) for key, spec in stored.images.items()}
        data = stored_spec_bytes(stored.model_copy(update={"images": images}), store)
        (store.specs / f"{name}.json").write(data)
