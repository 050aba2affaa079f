"""Check a release against its images, by encoding a sample of them again."""

from collections.abc import Mapping
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from latentry.api.embed import Embedder
from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import stored_tensors
from latentry.encoders.probe import row_errors, tolerance_of
from latentry.errors import SpecError
from latentry.pipeline.raw_images import index_images, read_index
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.project.parsing import parse_spec
from latentry.schemas.base import Model
from latentry.schemas.project import ImagesSpec
from latentry.store.fs import locate
from latentry.store.layout import Store
from latentry.store.releases import Release
from latentry.support.arrow_ops import having, positions_in, texts_at, without
from latentry.support.messages import counted, some

_SAMPLE_ROWS = 64
# The keys of a source that decide which pixels a row has. The others give labels and splits.
_PIXEL_KEYS = {
    *("dataset", "layout", "shape", "channel_order", "value_range", "encoding"),
    *("boxes", "box_margin", "tiles", "tile_stride", "frames"),
}


class ImageCheck(Model):
    rows: int
    found: int  # the rows whose image the source has, byte for byte
    edited: list[str]  # ids that the source has with other content
    encoded: int
    mismatched: list[str]
    largest_error: float
    tolerance: float
    has_text: bool

    @property
    def ok(self) -> bool:
        return not (self.edited or self.mismatched)

    def __str__(self) -> str:
        lines = [f"The source has the images of {self.found:,} of its {counted(self.rows, 'row')}."]
        if self.edited:
            lines.append(f"It has other content for {len(self.edited):,}: {some(self.edited)}.")
        outcome = "their latents match"
        if self.mismatched:
            outcome = f"{len(self.mismatched):,} do not match: {some(self.mismatched)}"
        lines.append(
            f"Encoded {self.encoded:,} again, and {outcome}. The largest relative error is "
            f"{self.largest_error:.1e}, and {self.tolerance:g} is allowed."
        )
        unchecked = "labels, splits and text embeddings" if self.has_text else "labels and splits"
        return "\n".join([*lines, f"Not checked: {unchecked}."])


def check_images(
    release: Release, store: str | None, source: str, options: dict[str, Any], encoder: Any
) -> ImageCheck:
    """Encode a random sample of the release's rows from `source`, whatever their names there."""
    embedder, rows, metadata = Embedder(release, store), IndexedRows(release), release.metadata
    key, images = metadata.lineage.key, metadata.latent_columns["latent"].images
    assert key
    assert images
    with TemporaryDirectory() as folder:
        (scratch := Store.at(folder)).prepare()
        index = index_images(scratch, "images", _spec(images.source, source, options))
        present, own = read_index(scratch, index, ["id", "image"]), rows.columns(["id", "image"])
        places = positions_in(own["image"], present["image"])
        if not len(found := np.flatnonzero(places >= 0)):
            raise SpecError(
                f"{source} has none of the images of {metadata.ref}. They are recognised by their "
                "bytes, so pass the original files."
            )
        # Not seeded, so that whoever made the release cannot know which rows will be checked.
        chosen = np.sort(np.random.default_rng().permutation(found)[:_SAMPLE_ROWS])
        ids, views = texts_at(present["id"], places[chosen]), key.view_names
        frames = SetImages(scratch, index, key.recipe).views(
            [id_ for id_ in ids for _ in views], key, views * len(ids)
        )
    outputs = embedder.encode_frames(frames, encoder)
    tensors = {name: stored_tensors(metadata)[stored] for name, stored in key.record_keys.items()}
    columns = rows.read(chosen, [leaf for tensor in tensors.values() for leaf in tensor.leaves])
    errors = row_errors({name: tensor.rows(columns) for name, tensor in tensors.items()}, outputs)
    tolerance = tolerance_of(key)
    return ImageCheck(
        rows=metadata.rows,
        found=len(found),
        edited=_edited(own, present),
        encoded=len(chosen),
        mismatched=texts_at(own["id"], chosen[~(errors <= tolerance)]),
        largest_error=errors.max(),
        tolerance=tolerance,
        has_text=bool(metadata.text_columns),
    )


def _spec(recorded: Mapping[str, Any], source: str, options: dict[str, Any]) -> ImagesSpec:
    """Read the source as the release's was read, but without asking what its folders mean."""
    fields = {key: recorded[key] for key in _PIXEL_KEYS & recorded.keys()}
    if "boxes" in fields and "boxes" not in options:  # a release has only the file's name
        raise SpecError(f"The rows are boxes. Give the path of {fields['boxes']} with --boxes.")
    spec = parse_spec(ImagesSpec, {"path": source, "pattern": "**", **fields, **options})
    return spec.with_paths(lambda path: locate(path).url)


def _edited(own: pa.Table, present: pa.Table) -> list[str]:
    unknown = without(present, "image", own["image"])
    return sorted(having(unknown, "id", own["id"])["id"].to_pylist())
