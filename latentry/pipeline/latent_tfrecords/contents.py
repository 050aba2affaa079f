"""What a set will hold, worked out from the index before any latent is read."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.pipeline.latent_tfrecords.latent_set import LatentSet
from latentry.pipeline.raw_images import columns_digest, content_digest, metadata_features
from latentry.schemas.features import ClassLabel, Feature, Text
from latentry.schemas.manifests import ImageIndex, ImageNote
from latentry.schemas.release import Fingerprint
from latentry.store.parquet import without
from latentry.support.digests import digest_values, id_hashes
from latentry.tfrecord.shards import to_numpy


@dataclass(frozen=True)
class Contents:
    rows: pa.Table  # of the index, in the shards' order
    columns: dict[str, Feature]  # all but the id and the latent
    fingerprint: Fingerprint


def plan_contents(
    latents: LatentSet, index: ImageIndex, table: pa.Table, rejected: tuple[ImageNote, ...]
) -> Contents:
    rows = without(table, "id", [each.id for each in rejected])
    splits = to_numpy(pc.index_in(rows["split"], pa.array(list(index.splits))))
    # By a hash of the id: the same order whatever the history, and class folders get unsorted.
    rows = rows.take(np.lexsort((id_hashes(rows["id"].to_pylist()), splits)))
    labels: dict[str, Feature] = {"label": ClassLabel(names=index.labels)} if index.labels else {}
    by_id = rows.select(["id", "image"]).sort_by("id")
    fingerprint = Fingerprint(
        key=latents.key,
        rows=columns_digest(by_id, "id", "image"),
        content=digest_values(
            latents.key,
            latents.checkpoint.ref,
            content_digest(rows),
            index.labels,
            [each.id for each in rejected],
        ),
    )
    return Contents(rows, {**labels, **metadata_features(table)}, fingerprint)


def record_features(latents: LatentSet, contents: Contents) -> dict[str, Feature]:
    return {"id": Text(), "latent": latents.feature, **contents.columns}
