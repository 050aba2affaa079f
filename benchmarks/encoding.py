"""From JPEG files to latents."""

import shutil
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import latentry
from benchmarks.decoding import tf_decoder
from benchmarks.files import REPOS, first_photos, new_folder
from benchmarks.records import store_with_tfds
from benchmarks.side import Work
from latentry.encoders.backends import backend_for
from latentry.encoders.runtimes import load_encoder
from latentry.images.decode import decode
from latentry.store.layout import Store


def whole_job(folder: Path, pick: Callable[[Any], Any] = np.asarray, **options: Any) -> Work:
    """Indexing, decoding, encoding, shards, validation, report and release, with empty caches."""
    store = new_folder(folder)
    if (trained := folder / ".latentry/checkpoints").exists():
        latentry.save([0], name="first", store=store)
        shutil.copytree(trained, store / "checkpoints")

    def work(count: int) -> Any:
        for name in ("cache", "releases"):
            shutil.rmtree(store / name, ignore_errors=True)
        photos = new_folder(folder)
        for file in map(Path, first_photos(folder, count)):
            (photos / file.name).hardlink_to(file)
        latents = latentry.encode(photos, name="race", store=store, **options)
        return lambda: pick(latents["train"].get("000000.jpg")["latent"]).ravel()

    return work


def mae(folder: Path) -> Work:
    return whole_job(
        folder, encoder="checkpoint:a_encoder@1.0.0", output="tokens", dtype="bfloat16"
    )


def _hub(repo: str, folder: Path) -> Work:
    return whole_job(folder, encoder=f"hf:{repo}")


resnet, siglip = (partial(_hub, REPOS[name]) for name in ("resnet", "siglip"))


def _vit(store: Path, name: str) -> tuple[Any, Any]:
    from latentry.encoders.vit import Vit

    checkpoints = Store.at(store).checkpoints(name)
    checkpoint = checkpoints.get(None)
    with checkpoints.local(checkpoint) as files:
        backend_for(checkpoint.kind).load_weights(vit := Vit(checkpoint.architecture), files)
    return vit, checkpoint.recipe


def forward(folder: Path) -> Work:
    """The model of the whole job's side alone, on pixels that are already in memory."""
    store = next(folder.glob("*/releases/race")).parent.parent
    key = latentry.load("race", store=store).lineage.key
    encoder = load_encoder(Store.at(store), key, None, None, "auto")
    pixels = decode(Path(first_photos(folder, 1)[0]).read_bytes(), key.recipe).pixels

    def work(count: int) -> Any:
        batches = encoder.stream([pixels] * count)
        first = next(batches)[key.output[0]][0]
        deque(batches, maxlen=0)
        return first.ravel

    return work


def _script(folder: Path, batch_size: int, xla: bool) -> Work:
    """tf.data, the same model, and TFDS's own writer."""
    import tensorflow as tf

    vit, recipe = _vit(folder / ".latentry", "a_encoder")
    mean, std = (np.float32(values) for _, values in recipe.normalize)

    @tf.function(jit_compile=xla)
    def encode(images: Any) -> Any:
        return tf.cast(vit.encode((images - mean) / std, ["tokens"])["tokens"], tf.bfloat16)

    def work(count: int) -> Any:
        images = tf_decoder(first_photos(folder, count), 128).batch(batch_size).prefetch(2)
        spec = tf.TensorSpec((None, 256, 128), tf.bfloat16)
        latents = tf.data.Dataset.from_generator(lambda: map(encode, images), output_signature=spec)
        return store_with_tfds(latents.unbatch().prefetch(batch_size), folder)

    return work


usual_script = partial(_script, batch_size=256, xla=False)
tuned_script = partial(_script, batch_size=4, xla=True)
