"""How long it takes to recognise a Flax encoder as unchanged. It needs Flax."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np


def recognise(folder: Path, photos: Path, repeats: int) -> None:
    import jax
    from flax import linen, serialization

    import latentry
    from latentry.encoders.backends import observe
    from latentry.schemas import Checkpoint
    from latentry.schemas.project import FunctionSpec
    from latentry.store.layout import Store

    class Mlp(linen.Module):
        @linen.compact
        def __call__(self, images: Any) -> Any:
            hidden = images.reshape(len(images), -1) / 255
            for _ in range(96):
                hidden = linen.LayerNorm()(linen.Dense(512)(hidden))
            return hidden

    images = np.random.default_rng(0).integers(256, size=(8, 16, 16, 3), dtype=np.uint8)
    parameters, apply = Mlp().init(jax.random.key(0), images), jax.jit(Mlp().apply)

    def encoder(batch: Any) -> Any:
        return apply(parameters, batch)

    latentry.encode(images, name="a", encoder=encoder, size=16, store=folder, quiet=True)
    store, spec = Store.at(folder), FunctionSpec(function=encoder, preprocess={"size": 16})

    def ours() -> None:
        if not isinstance(observe(store, "a_encoder", spec).checkpoint(), Checkpoint):
            raise SystemExit("The encoder was not recognised.")

    def by_hand() -> None:
        hashlib.sha256(serialization.to_bytes(parameters)).digest()

    arrays = jax.tree.leaves(parameters)
    seconds, peer = _seconds(ours, repeats), _seconds(by_hand, repeats)
    print(f"  {sum(array.nbytes for array in arrays) / 1e6:.0f} MB in {len(arrays)} arrays")
    print(
        f"  recognised in {seconds:.2f} s; SHA-256 of to_bytes {peer:.2f} s; {peer / seconds:.2f}x"
    )


def _seconds(work: Callable[[], None], repeats: int) -> float:
    marks = [time.perf_counter()]
    for _ in range(repeats):
        work()
        marks.append(time.perf_counter())
    return float(median(np.diff(marks)))
