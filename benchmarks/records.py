"""Writing and reading records."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import latentry
from benchmarks.files import new_folder
from benchmarks.inputs import load_rows
from benchmarks.side import Work

BATCH = 256


def _tfds() -> Any:
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds


def save(folder: Path) -> Work:
    """With its digests, read-back, statistics, report and sync to disk."""
    rows = load_rows(folder)

    def work(count: int) -> Any:
        saved = latentry.save({"latent": rows[:count]}, name="rows", store=new_folder(folder))
        return lambda: saved["train"][0]["latent"].ravel()

    return work


def store_with_tfds(rows: Any, folder: Path) -> Callable[[], Any]:
    tfds, spec = _tfds(), rows.element_spec
    latent = tfds.features.Tensor(shape=spec.shape.as_list(), dtype=spec.dtype, encoding="bytes")
    builder = tfds.dataset_builders.store_as_tfds_dataset(
        name="rows",
        version="1.0.0",
        features=tfds.features.FeaturesDict({"latent": latent}),
        split_datasets={"train": rows.map(lambda row: {"latent": row})},
        data_dir=new_folder(folder),
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        disable_shuffling=True,
    )
    return lambda: next(iter(builder.as_dataset(split="train")))["latent"].numpy().ravel()


def tfds_write(folder: Path) -> Work:
    import tensorflow as tf

    rows = load_rows(folder)
    return lambda count: store_with_tfds(tf.data.Dataset.from_tensor_slices(rows[:count]), folder)


def example_loop(folder: Path) -> Work:
    import tensorflow as tf

    rows = load_rows(folder)

    def work(count: int) -> Any:
        with tf.io.TFRecordWriter(path := str(new_folder(folder) / "rows")) as writer:
            for row in rows[:count]:
                latent = tf.train.Feature(bytes_list=tf.train.BytesList(value=[row.tobytes()]))
                example = tf.train.Example(features=tf.train.Features(feature={"latent": latent}))
                writer.write(example.SerializeToString())

        def first() -> np.ndarray:
            read = tf.train.Example.FromString(next(iter(tf.data.TFRecordDataset(path))).numpy())
            return np.frombuffer(read.features.feature["latent"].bytes_list.value[0], rows.dtype)

        return first

    return work


def plain_file(folder: Path) -> Work:
    rows = load_rows(folder)

    def work(count: int) -> Any:
        with (path := new_folder(folder) / "rows").open("wb") as file:
            file.write(rows[:count].view(np.uint8).data)
            os.fsync(file.fileno())
        return lambda: np.fromfile(path, rows.dtype, rows[0].size)

    return work


def _reading(folder: Path, read: Callable[[latentry.Latents, int], Iterable[Any]]) -> Work:
    def work(count: int) -> Any:
        batches = iter(read(latentry.load("rows", store=folder / "store"), count))
        first = next(batches)
        deque(batches, maxlen=0)
        return lambda: np.asarray(first["latent"])[0].ravel()

    return work


def batches(folder: Path) -> Work:
    return _reading(folder, lambda latents, count: latents["train"][:count].batches(BATCH))


def to_tf(folder: Path) -> Work:
    return _reading(folder, lambda latents, count: latents["train"][:count].to_tf(BATCH))


def batch_then_parse(folder: Path) -> Work:
    import tensorflow as tf

    def read(latents: latentry.Latents, count: int) -> Any:
        tensor = latents.schema.columns["latent"]
        raw = tensor.dtype == "bfloat16"
        latent = (
            tf.io.FixedLenFeature((), tf.string)
            if raw
            else tf.io.FixedLenFeature(tensor.shape, tf.float32)
        )

        def parse(serialized: Any) -> Any:
            row = tf.io.parse_example(
                serialized, {"latent": latent, "label": tf.io.FixedLenFeature((), tf.int64)}
            )
            if raw:
                row["latent"] = tf.reshape(
                    tf.io.decode_raw(row["latent"], tf.bfloat16), (-1, *tensor.shape)
                )
            return row

        files = sorted(map(str, latents.path.glob("*.tfrecord-*")))
        records = tf.data.TFRecordDataset(files, buffer_size=4 << 20)
        batched = records.batch(BATCH).take(-(-count // BATCH))
        return batched.map(parse, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)

    return _reading(folder, read)


def tfds_as_dataset(folder: Path) -> Work:
    tfds = _tfds()

    def read(latents: latentry.Latents, count: int) -> Any:
        config = tfds.ReadConfig(try_autocache=False)
        builder = tfds.builder_from_directory(latents.path)
        return builder.as_dataset(split=f"train[:{count}]", batch_size=BATCH, read_config=config)

    return _reading(folder, read)
