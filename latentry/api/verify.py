"""Check a release against its images, by encoding a sample of them again."""

from collections.abc import Mapping
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.api.embed import Embedder
from latentry.dataset.index import IndexedRows
from latentry.dataset.tensors import stored_tensors
from latentry.encoders.batching import Outputs
from latentry.encoders.probe import row_errors, tolerance_of
from latentry.errors import SpecError
from latentry.pipeline.raw_images import index_images, read_index
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.project.parsing import parse_spec
from latentry.schemas.base import Model
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.project import ImagesSpec
from latentry.store.fs import locate
from latentry.store.layout import Store
from latentry.store.releases import Release
from latentry.support.arrow_ops import left_join, positions_in, texts_at, without
from latentry.support.messages import counted, some
from latentry.tfrecord.spans import Ints

_SAMPLE_ROWS = 64
# The keys of a source that decide which pixels a row has. The others give labels and splits.
_PIXEL_KEYS = {
    *("dataset", "layout", "shape", "channel_order", "value_range", "encoding"),
    *("boxes", "box_margin", "tiles", "tile_stride", "frames"),
}


class ImageCheck(Model):
    found: int  # the rows whose image the source has, byte for byte
    missing: list[str]  # the ids of the other rows
    unknown: int  # the source's images that no row has
    edited: list[str]  # the rows whose name the source has, with other content
    encoded: int
    mismatched: list[str]
    largest_error: float
    tolerance: float
    not_checked: list[str]

    @property
    def problem(self) -> str | None:
        if not self.found:
            return (
                "The source has none of its images. They are recognised by their bytes, and by "
                "the flags that cut or convert them."
            )
        if self.mismatched:
            return f"Its latents do not match for {counted(len(self.mismatched), 'image')}."
        if self.edited:
            return f"The source has other content for {counted(len(self.edited), 'image')}."
        return None

    def __str__(self) -> str:
        rows = counted(self.found + len(self.missing), "row")
        lines = [f"The source has the images of {self.found:,} of its {rows}."]
        facts = {
            "missing": some(self.missing),
            "edited": some(self.edited),
            "not in the release": self.unknown and counted(self.unknown, "image"),
        }
        lines += (f"  {name}: {value}" for name, value in facts.items() if value)
        if self.encoded:
            wrong = f"{len(self.mismatched):,} do not match: {some(self.mismatched)}"
            lines.append(
                f"Encoded {self.encoded:,} again, and "
                f"{wrong if self.mismatched else 'their latents match'}. The largest relative "
                f"error is {self.largest_error:.1e}, and {self.tolerance:g} is allowed."
            )
        return "\n".join([*lines, f"Not checked: {', '.join(self.not_checked)}."])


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
        # Not seeded, so that whoever made the release cannot know which rows will be checked.
        found = np.random.default_rng().permutation(np.flatnonzero(places >= 0))
        chosen, errors = np.sort(found[:_SAMPLE_ROWS]), np.zeros(0)
        if len(chosen):
            ids, views = texts_at(present["id"], places[chosen]), key.view_names
            frames = SetImages(scratch, index, key.recipe).views(
                [id_ for id_ in ids for _ in views], key, views * len(ids)
            )
            errors = row_errors(_stored(rows, key, chosen), embedder.encode_frames(frames, encoder))
    missing = without(own, "image", present["image"])
    unknown = without(present, "image", own["image"])
    columns = {**metadata.latent_columns, **metadata.text_columns}
    return ImageCheck(
        found=len(found),
        missing=sorted(missing["id"].to_pylist()),
        unknown=len(unknown),
        edited=sorted({*_changed(own, present), *_replaced(missing, unknown)}),
        encoded=len(chosen),
        mismatched=texts_at(own["id"], chosen[~(errors <= tolerance_of(key))]),
        largest_error=errors.max(initial=0),
        tolerance=tolerance_of(key),
        not_checked=["labels", "splits", *(name for name in columns if name != "latent")],
    )


def _stored(rows: IndexedRows, key: LatentKey, chosen: Ints) -> Outputs:
    tensors = stored_tensors(rows.release.metadata)
    leaves = [leaf for name in key.record_keys.values() for leaf in tensors[name].leaves]
    columns = rows.read(chosen, leaves)
    return {output: tensors[name].rows(columns) for output, name in key.record_keys.items()}


def _spec(recorded: Mapping[str, Any], source: str, options: dict[str, Any]) -> ImagesSpec:
    """Read the source as the release's was read, but without asking what its folders mean."""
    fields = {key: recorded[key] for key in _PIXEL_KEYS & recorded.keys()}
    if "boxes" in fields and "boxes" not in options:  # a release has only the file's name
        raise SpecError(f"The rows are boxes. Give the path of {fields['boxes']} with --boxes.")
    spec = parse_spec(ImagesSpec, {"path": source, "pattern": "**", **fields, **options})
    return spec.with_paths(lambda path: locate(path).url)


def _changed(own: pa.Table, present: pa.Table) -> list[str]:
    """Return the ids that both have, with different content."""
    both = left_join(own, present.rename_columns(["id", "now"]), "id")
    return list(both.filter(pc.not_equal(both["image"], both["now"]))["id"].to_pylist())


def _replaced(missing: pa.Table, unknown: pa.Table) -> list[str]:
    """Return the missing rows that an unknown image is named like, in any folder."""
    names = {id_.rpartition("/")[2] for id_ in unknown["id"].to_pylist()}
    return [id_ for id_ in missing["id"].to_pylist() if id_.rpartition("/")[2] in names]
