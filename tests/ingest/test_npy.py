import numpy as np
import pytest

from latentry.ingest.npy import array_files
from latentry.store.fs import locate


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_slices_of_several_arrays_in_any_order(save):
    random = np.random.default_rng(0)
    arrays = dict(zip("abc", random.normal(size=(3, 500, 20)), strict=True))
    save("arrays.npz", **arrays)
    with array_files(locate("arrays.npz")) as files:
        for name, start in zip(
            random.choice(list(arrays), 60), random.integers(500, size=60), strict=True
        ):
            rows = slice(start, start + 3)
            np.testing.assert_array_equal(files[name][rows], arrays[name][rows])
