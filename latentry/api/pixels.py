"""Decode a release's images again from their source, since a release holds no pixels."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from latentry.errors import LatentryError
from latentry.images.decode import Pixels
from latentry.pipeline.raw_images import read_index
from latentry.pipeline.validation_report.set_images import SetImages
from latentry.schemas import ImageIndex
from latentry.store.outputs import find_output
from latentry.store.references import enclosing_stores
from latentry.store.releases import Release
from latentry.support.arrow_ops import positions_in, texts_at
from latentry.support.messages import counted
from latentry.support.threads import chunked


def encoded_pixels(release: Release, digests: pa.ChunkedArray) -> Iterator[Pixels]:
    """Return each view of each of these images, as the encoder was given it."""
    metadata, stores = release.metadata, enclosing_stores(release.location)
    key, source = metadata.lineage.key, metadata.latent_columns["latent"].images
    index = (
        find_output(stores[0], [source.name, "raw_images"], ImageIndex)
        if stores and source
        else None
    )
    if not (key and index):
        raise LatentryError(f"{metadata.ref} is not in a store that knows where its images are.")
    present = read_index(stores[0], index, ["id", "image"])
    if missing := int(((positions := positions_in(digests, present["image"])) < 0).sum()):
        raise LatentryError(
            f"The source no longer has {counted(missing, 'image')} of {metadata.ref}."
        )
    images, names = SetImages(stores[0], index, key.recipe), key.view_names

    def decode(ids: Sequence[str]) -> Iterator[Pixels]:
        frames = images.views([id_ for id_ in ids for _ in names], key, names * len(ids))
        return (frame.pixels[:, :: -1 if key.recipe.mirror else 1] for frame in frames)

    return (
        pixels for ids in chunked(texts_at(present["id"], positions), 256) for pixels in decode(ids)
    )
