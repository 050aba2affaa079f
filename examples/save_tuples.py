"""A tf.data.Dataset of (tokens, score) tuples, which comes back ready for `model.fit`."""

import keras
import numpy as np
import tensorflow as tf

import latentry

random = np.random.default_rng(0)
tokens, scores = random.integers(1000, size=(64, 100), dtype="int32"), random.random(64, "float32")

saved = latentry.save(tf.data.Dataset.from_tensor_slices((tokens, scores)), name="reviews")

layers = keras.layers
model = keras.Sequential(
    [layers.Embedding(1000, 8), layers.GlobalAveragePooling1D(), layers.Dense(1)]
)
model.compile("adam", "mse")
history = model.fit(saved["train"].to_tf(batch_size=16, shuffle=True), epochs=2, shuffle=False)
