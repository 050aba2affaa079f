"""What `save` measures and checks without reading its rows back. The judge is numpy in float64."""

from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import latentry
from latentry.pipeline.release import saved_data
from support import flip_bit


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(129, 64, 4), (131, 3), (65, 300)])
def test_the_statistics_are_those_of_train(dtype, shape):
    train = np.random.default_rng(0).normal(np.arange(shape[-1]), 2, shape).astype(dtype)
    other = np.full((2, *shape[1:]), 1000, dtype)
    other[0] = np.nan
    stats = latentry.save(splits={"val": {"x": other}, "train": {"x": train}}, name="a").stats["x"]
    values = train.astype(np.float64).reshape(-1, shape[-1])
    np.testing.assert_allclose(stats.mean, values.mean(0), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(stats.std, values.std(0), rtol=1e-5)
    assert (stats.minimum, stats.maximum) == (values.min(), values.max())
    assert (stats.count, stats.not_finite) == (train.size, other[0].size)


def test_a_block_that_changes_before_it_is_measured(monkeypatch):
    """A lazy array, such as a wrapper of a file, may return one buffer for every slice."""

    class OneBuffer:
        shape, buffer = (3, 2), np.zeros((3, 2))

        def __getitem__(self, rows):
            values = np.arange(6.0).reshape(3, 2)[rows]
            self.buffer[: len(values)] = values
            return self.buffer[: len(values)]

    pool = SimpleNamespace(submit=lambda *call: SimpleNamespace(result=partial(*call)))
    monkeypatch.setattr("latentry.validation.while_writing.shared_pool", lambda *_: pool)
    schema = latentry.save({"x": np.zeros((1, 2))}, name="like").schema
    saved = latentry.save({"x": OneBuffer()}, name="a", schema=schema)
    assert saved["train"].to_numpy()["x"].ravel().tolist() == list(range(6))
    assert saved.stats["x"].mean == (2, 3)


@pytest.mark.parametrize("byte", [20, -8])
def test_a_shard_whose_end_was_not_written_is_not_released(monkeypatch, byte):
    write_splits = saved_data.write_splits

    def write_badly(typed, name, directory, measure):
        shards, index = write_splits(typed, name, directory, measure)
        flip_bit(directory.path / shards[0].name, byte)
        return shards, index

    monkeypatch.setattr(saved_data, "write_splits", write_badly)
    with pytest.raises(latentry.LatentryError, match="fails its checksum"):
        latentry.save({"x": np.ones((5, 4))}, name="a")
    with pytest.raises(latentry.SpecError, match="Unknown set"):
        latentry.load("a")
