"""A dict of float64 arrays that share their first axis. They come back as float64 batches."""

import numpy as np

import latentry

random = np.random.default_rng(0)
arrays = {"position": random.normal(size=(100, 2)), "sensors": random.normal(size=(100, 3, 5))}

saved = latentry.save(arrays, name="readings")
for batch in saved["train"].batches(64):
    print({name: (values.shape, values.dtype.name) for name, values in batch.items()})
