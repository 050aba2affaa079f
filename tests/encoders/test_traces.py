"""A traced function runs with the weights that its digest covers."""

from types import SimpleNamespace

import numpy as np
import pytest

from models import photos, stored
from support import encode, first_by_default


@pytest.mark.parametrize("library", first_by_default("tensorflow", "jax"))
@pytest.mark.parametrize("factor", [2, 1.00001])
def test_new_weights_never_get_the_latents_of_an_old_trace(library, factor):
    paths, module = photos(sizes=[(16, 16)] * 3), pytest.importorskip(library)
    weights = SimpleNamespace(scale=np.ones(1, "f"))
    traced = (module.jit if library == "jax" else module.function)(
        lambda x: x[:, 0, 0] * weights.scale
    )

    def encoder(images):
        return np.asarray(traced(images))

    first = stored(encode(encoder=encoder)[0], paths)
    weights.scale = weights.scale * np.float32(factor)
    second, _ = encode(encoder=encoder)
    assert second.version == "2.0.0"
    np.testing.assert_allclose(stored(second, paths), first * factor, rtol=1e-6)
    np.testing.assert_allclose(second.embed(paths, encoder=encoder), first * factor, rtol=1e-6)
