"""A Flax model as an encoder. It needs `pip install flax`.

    python examples/flax_encoder.py [PHOTOS]

Or name the function on the command line, with the file that holds its parameters:

    latentry encode PHOTOS --name vae --size 64 --normalize unit \\
        --encoder py:examples/flax_encoder.py:encode --weights params.msgpack
"""

import sys
from functools import cache
from pathlib import Path

import jax
import numpy as np
from flax import linen, serialization

import latentry

PARAMETERS = Path("params.msgpack")


class Vae(linen.Module):
    @linen.compact
    def __call__(self, images: jax.Array) -> dict[str, jax.Array]:
        hidden = linen.relu(linen.Conv(32, (4, 4), strides=4)(images))
        mean, log_variance = jax.numpy.split(linen.Conv(8, (2, 2), strides=2)(hidden), 2, axis=-1)
        return {"mean": mean, "log_variance": log_variance}


apply = jax.jit(Vae().apply)


@cache
def parameters() -> dict:
    return serialization.msgpack_restore(PARAMETERS.read_bytes())


def encode(images: np.ndarray) -> dict[str, jax.Array]:
    return apply(parameters(), images)


if __name__ == "__main__":
    if not PARAMETERS.exists():  # untrained ones stand in for yours
        untrained = Vae().init(jax.random.key(0), np.zeros((1, 64, 64, 3), "float32"))
        PARAMETERS.write_bytes(serialization.to_bytes(untrained))
    noise = np.random.default_rng(0).integers(256, size=(8, 64, 64, 3), dtype=np.uint8)
    source = sys.argv[1] if sys.argv[1:] else noise
    latents = latentry.encode(
        source, name="vae", encoder=encode, size=64, normalize="unit", weights=[PARAMETERS]
    )
    print(latents, latents.schema.columns["latent"])
