"""`run --dry-run`: what a run would redo and why. Nothing is decoded, trained or published."""

from contextlib import suppress
from typing import NamedTuple

from latentry.compute.local import Compute
from latentry.dataset.index import IndexedRows
from latentry.encoders.backends import observe
from latentry.errors import DamagedError
from latentry.pipeline.latent_tfrecords.assemble import latent_bytes, lineage_of
from latentry.pipeline.latent_tfrecords.encode import LazyLatents, plan_latents
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import index_images, read_index
from latentry.pipeline.release.changes import Changes, differences, encoding_settings, row_changes
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.manifests import Candidate, ImageIndex, ImageNote, PreprocessedTensors
from latentry.schemas.project import EncoderSpec, Project
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.store.outputs import find_output
from latentry.store.releases import Release
from latentry.store.versions import next_version
from latentry.support.arrow_ops import first_of_each, having

_RECORD_OVERHEAD = 160  # framing, keys, an id and an index row


class Forecast(NamedTuple):
    name: str
    version: str
    up_to_date: bool
    reasons: list[str]
    images: int
    decode: int
    encode: int
    bytes: dict[str, int]


def forecast(project: Project, name: str) -> Forecast:
    store = Store.at(project.store)
    with running(store):
        lazy, reasons = _plan(store, project, name)
        index, placement = lazy.tensors.index, lazy.place()
        pixels = PixelSource(store, index.source, lazy.latents.key.recipe)
        encode = 0 if placement.existing else len(lazy.missing())
        unpacked = pixels.locate(first_of_each(lazy.contents.rows, "image"))["stored_in"].null_count
        decode = unpacked if index.source.keep_tensors else encode
        if not placement.existing:
            reasons += _changes(placement.previous, lazy) or [f"{name} has no release like this."]
    row_bytes = latent_bytes(lazy.latents) + _RECORD_OVERHEAD
    sizes = {
        "pixel cache": decode * pixels.image_bytes * index.source.keep_tensors,
        "latent cache": encode * row_bytes,
        "release": 0 if placement.existing else len(lazy.contents.rows) * row_bytes,
    }
    up_to_date = placement.existing is not None
    return Forecast(
        name, placement.version, up_to_date, reasons, index.count, decode, encode, sizes
    )


def refuse_taken_version(project: Project, name: str) -> None:
    """Before any training or decoding, wherever the outcome is already certain."""
    store, version = Store.at(project.store), project.latents[name].version
    releases = store.releases(name)
    if version is None or version not in (*releases.versions(), *releases.removed()):
        return
    with running(store):
        lazy, _ = _plan(store, project, name)
    if version in releases.usable():
        taken = releases.get(version).metadata
        # Only decoding tells whether the images that were rejected then still are.
        in_doubt = taken.lineage.images and taken.lineage.images.rejected
        if in_doubt and taken.fingerprint.key == lazy.latents.key.digest:
            return
    lazy.place()


def _plan(store: Store, project: Project, name: str) -> tuple[LazyLatents, list[str]]:
    spec = project.latents[name]
    index = index_images(store, spec.images, project.images[spec.images])
    encoder = project.encoders[spec.encoder]
    checkpoint, reasons = _checkpoint(store, spec.encoder, encoder)
    latents = LatentSet.of(store, name, spec, checkpoint, encoder)
    rejected = _rejected_before(store, name, index)
    tensors = PreprocessedTensors(
        index=index, recipe=checkpoint.recipe, kept=False, rejected=rejected
    )
    return plan_latents(Compute(), latents, tensors), reasons


def _checkpoint(store: Store, name: str, spec: EncoderSpec) -> tuple[Checkpoint, list[str]]:
    if isinstance(found := observe(store, name, spec).checkpoint(), Checkpoint):
        return found, []
    version = found.version or next_version(store.checkpoints(name).versions(), "major")
    reason = f"{name}@{version} would be {'trained' if spec.trained_on else 'imported'}."
    return found.draft.model_copy(update={"version": version}), [reason]


def _rejected_before(store: Store, name: str, index: ImageIndex) -> tuple[ImageNote, ...]:
    """Those images whose very bytes the last run could not decode."""
    last = find_output(store, [name, "latent_tfrecords"], Candidate)
    if not (last and last.tensors and last.tensors.rejected):
        return ()
    earlier = having(
        read_index(store, last.tensors.index), "id", [n.id for n in last.tensors.rejected]
    )
    ids = sorted(having(read_index(store, index), "image", earlier["image"])["id"].to_pylist())
    return tuple(ImageNote(id=each, reason="rejected before") for each in ids)


def _changes(previous: Release | None, lazy: LazyLatents) -> list[str]:
    if not previous or not previous.metadata.lineage.images:
        return []
    ids = {}
    with suppress(DamagedError):
        ids = row_changes(IndexedRows(previous).table, lazy.contents.rows)
    before, after = map(encoding_settings, (previous.metadata.lineage, lineage_of(lazy, None)))
    comparable = previous.metadata.fingerprint.key == lazy.latents.key.digest
    settings = differences(before, after)
    return Changes(
        old=previous.metadata.ref, new="", comparable=comparable, settings=settings, ids=ids
    ).sentences()
