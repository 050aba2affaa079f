"""Train an MAE for the `encoder_checkpoint` asset."""

from typing import Any

import numpy as np
import pyarrow as pa

from latentry.encoders.backend import NewCheckpoint
from latentry.encoders.backends import backend_for, mae
from latentry.encoders.batching import Encoder, in_model_order
from latentry.encoders.devices import tensorflow_device
from latentry.encoders.mae import defaults
from latentry.encoders.mae.data import TrainingImages, measure_normalization
from latentry.encoders.probe import PROBE_FILE, probe_bytes, run_probe
from latentry.encoders.tf32 import tf32_allowed
from latentry.encoders.vit_backend import VitBackend, vit_model
from latentry.errors import SpecError
from latentry.images.decode import Pixels
from latentry.pipeline.encoder_checkpoint.commit import LOSS_CURVE, RECONSTRUCTIONS
from latentry.pipeline.encoder_checkpoint.held_out import (
    TRAINING_IMAGES,
    check_held_out,
    trainable_rows,
    training_images_bytes,
)
from latentry.pipeline.preprocessed_tensors.pixel_cache import PixelSource
from latentry.pipeline.raw_images import read_index
from latentry.schemas import Checkpoint, PreprocessedTensors, Recipe
from latentry.schemas.checkpoint import Training
from latentry.schemas.manifests import ImageIndex
from latentry.schemas.project import MaeSpec
from latentry.store.caches import Cache
from latentry.store.layout import Store
from latentry.support.arrow_ops import having, texts_at, without
from latentry.support.digests import digest_arrays, digest_values, id_hashes
from latentry.support.messages import counted, some
from latentry.support.progress import log

_REMEMBERED_IMAGES = 16
_HELD_OUT_IMAGES = 512
_HOLD_OUT_EVERY = 20  # hold out 1 image in 20 if train is the only split


def train_checkpoint(
    store: Store, name: str, spec: MaeSpec, tensors: PreprocessedTensors
) -> Checkpoint | NewCheckpoint:
    """Train an MAE, or return the stored checkpoint that was trained from the same spec."""
    spec_digest = mae.spec_digest(spec)
    if trained := store.checkpoints(name).reuse(spec_digest, spec):
        _warn_if_images_differ(store, trained, tensors.index)
        return trained
    recipe = mae.training_recipe(store, name, spec)
    parent, table = mae.find_parent(store, spec), read_index(store, tensors.index)
    check_held_out(store, parent, table)
    train_rows, held_out_rows = _train_and_held_out(tensors, table)
    pixels = PixelSource(store, tensors.index.source, recipe)
    train, held_out = _images(pixels, train_rows), _images(pixels, held_out_rows)

    from latentry.encoders.mae import figures
    from latentry.encoders.mae.model import Mae, decoder_architecture
    from latentry.encoders.mae.trainer import Trainer

    sample = train.sample(_HELD_OUT_IMAGES, recipe.size)
    if not (parent or spec.preprocess.normalize):
        normalize = measure_normalization(in_model_order(sample, recipe))
        recipe = recipe.model_copy(update={"normalize": normalize})
    device = tensorflow_device()
    encoder = mae.training_architecture(spec, recipe, parent, not device.is_cpu)
    decoder = decoder_architecture(encoder)
    settings = defaults.choose_settings(spec, encoder, decoder, train.count, not device.is_cpu)
    log.info(
        f"Training {name} on {counted(train.count, 'image')} for {settings.steps:,} steps: size "
        f"{recipe.size[0]}, patch {encoder.patch}, width {encoder.width}, depth {encoder.depth}."
    )
    device.announce("Training")
    model = Mae(encoder, settings)
    model.initialize_weights(settings.seed)
    if parent:
        _load_parent_weights(store, model, parent)
    eval_pixels = held_out.sample(_HELD_OUT_IMAGES, recipe.size) if held_out.count else None
    trainer = Trainer(model, settings, recipe, eval_pixels)
    attempt = name, spec_digest, encoder, settings, recipe, tensors.index.digest
    snapshot = Cache.TRAINING.file(store, *attempt)
    with tf32_allowed(settings.precision == "tf32"):
        history = trainer.train(train, snapshot)

    rows, shown = (held_out_rows, held_out) if held_out.count else (train_rows, train)
    pictured = shown.sample_rows(_HELD_OUT_IMAGES, recipe.size)
    training = Training(
        spec_digest=spec_digest,
        settings=settings,
        images=tensors.index.name,
        images_digest=tensors.index.digest,
        path=tensors.index.source.path,
        sample=sorted(table["image"].to_pylist())[:_REMEMBERED_IMAGES],
        pictured=texts_at(rows["image"], pictured[: figures.EXAMPLES]),
        train_images=train.count,
        held_out_images=0 if eval_pixels is None else len(eval_pixels),
        losses=history.losses,
        held_out_losses=history.held_out_losses,
        mean_image_loss=trainer.mean_image_loss(sample),
    )
    draft = Checkpoint(
        name=name,
        version="",
        digest=digest_values(digest_arrays(model.encoder.get_weights()), encoder, recipe),
        notes=spec.notes,
        kind="mae",
        origin=f"trained on {tensors.index.name}",
        recipe=recipe,
        outputs=encoder.outputs,
        architecture=encoder,
        training=training,
        parent=parent,
    )
    examples = (sample if eval_pixels is None else eval_pixels)[: figures.EXAMPLES]
    predicted = trainer.predict(examples)
    files = {
        PROBE_FILE: _probe(model.encoder, recipe),
        TRAINING_IMAGES: training_images_bytes(train_rows),
        LOSS_CURVE: figures.loss_curve(training),
        RECONSTRUCTIONS: figures.reconstructions(examples, predicted, encoder, recipe),
    }
    weights = {mae.ENCODER_WEIGHTS: model.encoder, mae.DECODER_WEIGHTS: model.decoder}
    return NewCheckpoint(
        draft, spec.version, files, keras_models=weights, leftovers=snapshot.location
    )


def _warn_if_images_differ(store: Store, trained: Checkpoint, index: ImageIndex) -> None:
    """Warn if most of the images that a checkpoint was trained on are no longer in its source."""
    if not (training := trained.training) or training.images_digest == index.digest:
        return
    remaining = having(read_index(store, index), "image", training.sample)["image"].unique()
    if 2 * len(remaining) <= len(set(training.sample)):
        version = store.checkpoints(trained.name).next_version()
        log.warning(
            f"{trained.ref} was trained on {counted(training.train_images, 'image')} from "
            f"{training.path or training.images}, which differ from these, and is reused. To train "
            f"on these, set the encoder's version (--encoder-version) to {version}."
        )


def _train_and_held_out(tensors: PreprocessedTensors, table: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return the rows to train on, and those to measure the held-out loss on."""
    table = without(table, "id", [note.id for note in tensors.rejected])
    table = table.take(np.argsort(id_hashes(table["id"].to_pylist())))
    train, held_out = trainable_rows(table), without(table, "split", ["train"])
    if not len(train):
        raise SpecError(
            f"{tensors.index.name} has no train split to train on, "
            f"only {some(tensors.index.splits)}. Name one of its folders train."
        )
    if not len(held_out):
        count = min(len(train) // _HOLD_OUT_EVERY, _HELD_OUT_IMAGES)
        train, held_out = train.slice(count), train.slice(0, count)
    return train, held_out


def _images(pixels: PixelSource, rows: pa.Table) -> TrainingImages:
    located = pixels.locate(rows).combine_chunks()

    def read(numbers: Any) -> Pixels:
        decoded = pixels.read(located.take(numbers))
        return np.stack([image.pixels for image in decoded if image.pixels is not None])

    return TrainingImages(len(rows), read)


def _load_parent_weights(store: Store, model: Any, parent: Checkpoint) -> None:
    backend = backend_for(parent.kind)
    assert isinstance(backend, VitBackend)
    with store.checkpoints(parent.name).local(parent) as folder:
        backend.load_weights(model.encoder, folder)
        if mae.DECODER_WEIGHTS in parent.files:  # an imported ViT gets a new decoder
            model.decoder.load_weights(folder / mae.DECODER_WEIGHTS)


def _probe(trained: Any, recipe: Recipe) -> bytes:
    """Return the serialised probe outputs, computed in float32 whatever the training precision."""
    vit = type(trained)(trained.architecture)
    vit.set_weights(trained.get_weights())
    return probe_bytes(run_probe(Encoder(vit_model(vit, recipe, ["cls"]), recipe)))
