"""Report what a run would do and why, without decoding, training or publishing."""

from contextlib import suppress
from typing import NamedTuple

from latentry.compute.local import Compute
from latentry.dataset.index import IndexedRows
from latentry.encoders.backend import Observation
from latentry.encoders.backends import observe
from latentry.errors import DamagedError
from latentry.pipeline.latent_tfrecords.assemble import lineage_of
from latentry.pipeline.latent_tfrecords.encode import LazyLatents, count_texts, plan_latents
from latentry.pipeline.latent_tfrecords.latent_set import LatentSet, latent_bytes, record_features
from latentry.pipeline.latent_tfrecords.shard_plan import plan_shards
from latentry.pipeline.preprocessed_tensors.decode import (
    images_to_pack,
    keeps_pixels,
    release_by,
    tensors_recipe,
)
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import index_images, read_index
from latentry.pipeline.release.changes import (
    COMPARED_COLUMNS,
    Changes,
    differences,
    encoding_settings,
    renumbering,
    row_changes,
)
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.features import Schema
from latentry.schemas.manifests import Candidate, ImageIndex, ImageNote, PreprocessedTensors
from latentry.schemas.project import Project
from latentry.sources.entries import LOCATOR
from latentry.store.layout import Store
from latentry.store.leases import running
from latentry.store.outputs import find_output
from latentry.store.releases import Release
from latentry.store.versions import next_version
from latentry.support.arrow_ops import having, without

_RECORD_OVERHEAD = 160  # bytes of framing, keys, an id and an index row


class RunPlan(NamedTuple):
    """What a run would do for one set. The fields are the keys of `run --dry-run --json`."""

    name: str
    version: str
    up_to_date: bool
    reasons: list[str]
    images: int
    decode: int
    encode: int
    bytes: dict[str, int]
    encode_texts: int

    @property
    def title(self) -> str:
        ref = f"{self.name}@{self.version}"
        return f"{ref} is up to date" if self.up_to_date else f"Would release {ref}"


def plan_run(project: Project, name: str) -> RunPlan:
    """Plan a run of one set, and estimate the work and disk space that it needs."""
    store = Store.at(project.store)
    with running(store):
        return describe_plan(_plan(store, project, name))


def plan_set(
    store: Store, project: Project, name: str, index: ImageIndex, *weights: Observation
) -> LazyLatents:
    """Work out the rows and the key that a run would give the set, from what was observed.

    `weights` has an observation for each of the set's encoders.
    """
    spec = project.latents[name]
    checkpoint, *text = (_planned_checkpoint(store, observed) for observed in weights)
    latents = LatentSet.of(store, name, spec, checkpoint, project.encoders[spec.encoder], *text)
    recipe = tensors_recipe(project, spec.images, spec.encoder, checkpoint.recipe).for_pixels()
    rejected = _rejected_before(store, name, index)
    tensors = PreprocessedTensors(index=index, recipe=recipe, kept=False, rejected=rejected)
    return plan_latents(Compute(), latents, tensors)


def _planned_checkpoint(store: Store, weights: Observation) -> Checkpoint:
    if isinstance(checkpoint := weights.checkpoint(), Checkpoint):
        return checkpoint
    taken = store.checkpoints(checkpoint.draft.name).versions()
    version = checkpoint.version or next_version(taken, "major")
    return checkpoint.draft.model_copy(update={"version": version})


def describe_plan(lazy: LazyLatents) -> RunPlan:
    store, name, key = lazy.latents.store, lazy.latents.name, lazy.latents.key
    index, placement = lazy.tensors.index, lazy.place()
    pixels = PixelSource(store, index.source, lazy.tensors.recipe)
    encode = 0 if placement.existing else len(lazy.missing())
    texts = 0 if placement.existing else count_texts(lazy.missing_texts())
    is_training = key.checkpoint.version not in store.checkpoints(key.checkpoint.name).versions()
    is_training &= lazy.latents.encoder.trained_on == index.name
    is_kept = keeps_pixels(index.source, lazy.tensors.recipe, is_training)
    if is_kept:
        rejected = [note.id for note in lazy.tensors.rejected]
        table = without(read_index(store, index, LOCATOR), "id", rejected)
        decode = len(images_to_pack(pixels, table, [release_by(store, name, key.checkpoint)])[0])
    else:
        decode = encode
    reasons = []
    for checkpoint in (key.checkpoint, *([key.text.checkpoint] if key.text else [])):
        if checkpoint.version not in store.checkpoints(checkpoint.name).versions():
            is_trained = lazy.latents.encoder.trained_on and not checkpoint.max_tokens
            reasons.append(f"{checkpoint.ref} would be {'trained' if is_trained else 'imported'}.")
    if lazy.latents.needs_calibration:
        reasons.append(f"{key.checkpoint.ref} would be calibrated for int8.")
    if not placement.existing:
        reasons += _changes(placement.previous, lazy) or [f"No release of {name} matches."]
        if repeat := store.releases(name).repeats_retraction(lazy.contents.fingerprint):
            reasons.append(repeat)
    row_bytes = latent_bytes(lazy.latents) + _RECORD_OVERHEAD
    sizes = {
        "pixel cache": decode * pixels.image_bytes if is_kept else 0,
        "latent cache": encode * row_bytes,
        "release": 0
        if placement.existing
        else _rows_to_write(lazy, placement.previous) * row_bytes,
    }
    version, up_to_date = placement.version, placement.existing is not None
    return RunPlan(name, version, up_to_date, reasons, index.count, decode, encode, sizes, texts)


def _rows_to_write(lazy: LazyLatents, previous: Release | None) -> int:
    schema = Schema(features=record_features(lazy.latents, lazy.contents))
    return len(plan_shards(lazy.latents, lazy.contents.rows, schema, previous).rows)


def refuse_taken_version(project: Project, name: str) -> None:
    """Raise if the set's requested version is taken, before any training or decoding.

    If the outcome depends on which images decode, the check is left to the run itself.
    """
    store, version = Store.at(project.store), project.latents[name].version
    releases = store.releases(name)
    if version is None or version not in (*releases.versions(), *releases.removed()):
        return
    with running(store):
        lazy = _plan(store, project, name)
    if version in releases.usable():
        taken = releases.get(version).metadata
        # Only decoding can tell whether that release's rejected images still fail.
        in_doubt = taken.lineage.images and taken.lineage.images.rejected
        if in_doubt and taken.fingerprint.key == lazy.latents.key.digest:
            return
    lazy.place()


def _plan(store: Store, project: Project, name: str) -> LazyLatents:
    spec = project.latents[name]
    index = index_images(store, spec.images, project.images[spec.images])
    weights = [observe(store, encoder, project.encoders[encoder]) for encoder in spec.encoders]
    return plan_set(store, project, name, index, *weights)


def _rejected_before(store: Store, name: str, index: ImageIndex) -> tuple[ImageNote, ...]:
    """Return the images that the last run could not decode and whose bytes have not changed."""
    last = find_output(store, [name, "latent_tfrecords"], Candidate)
    if not (last and last.tensors and last.tensors.rejected):
        return ()
    rejected_ids = [note.id for note in last.tensors.rejected]
    earlier = having(read_index(store, last.tensors.index), "id", rejected_ids)
    ids = sorted(having(read_index(store, index), "image", earlier["image"])["id"].to_pylist())
    return tuple(ImageNote(id=id_, reason="rejected before") for id_ in ids)


def _changes(previous: Release | None, lazy: LazyLatents) -> list[str]:
    """Describe how the planned set differs from the previous release."""
    if not previous or not previous.metadata.lineage.images:
        return []
    ids = {}
    with suppress(DamagedError):
        ids = row_changes(IndexedRows(previous).columns(COMPARED_COLUMNS), lazy.contents.rows)
    before, after = map(encoding_settings, (previous.metadata.lineage, lineage_of(lazy, None)))
    comparable = previous.metadata.fingerprint.key == lazy.latents.key.digest
    return Changes(
        old=previous.metadata.ref,
        new="",
        comparable=comparable,
        settings=differences(before, after),
        ids=ids,
        renumbering=renumbering(previous.metadata.classes, lazy.tensors.index.labels),
    ).sentences()
