"""A tf.data generator of bare bfloat16 batches, saved as a record for each row."""

from collections.abc import Iterator

import tensorflow as tf

import latentry


def batches() -> Iterator[tf.Tensor]:
    for rows in (4, 4, 2):  # the last batch is short
        yield tf.cast(tf.random.stateless_normal((rows, 256, 128), seed=(rows, 0)), tf.bfloat16)


spec = tf.TensorSpec((None, 256, 128), tf.bfloat16)
dataset = tf.data.Dataset.from_generator(batches, output_signature=spec)

saved = latentry.save(
    dataset,
    name="image_latent",
    batched=True,
    description="Patch tokens from our own encoder.",
    version="1.0.0",
    notes="First release.",
)
print(saved, saved["train"].to_tf(batch_size=4).element_spec)
