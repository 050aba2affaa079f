"""Find the images that other sets of a run decode the same way, so that they are decoded once."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from latentry.errors import LatentryError
from latentry.pipeline.latent_tfrecords.encode import LazyLatents
from latentry.pipeline.plan import Plan
from latentry.pipeline.run import Run


def needed_by_others(run: Run, lazy: LazyLatents) -> pa.ChunkedArray:
    """Return the digests of the images that another set will want with this one's recipe."""
    project, names = run.together or (run.project, ())
    own, chunks = lazy.latents, []
    for name in names:
        if name != own.name and project.latents[name].images == own.spec.images:
            with suppress(LatentryError):  # its own run will say so
                other = Plan(replace(run, project=project.only(name)), name).undecoded
                key, is_alike = other.latents.key, other.pixels.key == lazy.pixels.key
                # A set with the same latent key reuses the latents, so it needs no pixels.
                if is_alike and key.has_plain_pixels and key.view_digest != own.key.view_digest:
                    chunks += other.missing()["image"].chunks
    run.forget_weights()
    return pa.chunked_array(chunks, pa.string())
