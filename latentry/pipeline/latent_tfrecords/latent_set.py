"""A set's key, schema, rows and fingerprint, which are all known before any latent is read."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.encoders.backends import backend_for
from latentry.encoders.batching import Encoder, Outputs
from latentry.encoders.casting import cast_outputs, stored_tensors
from latentry.encoders.loading import load_encoder
from latentry.encoders.probe import TOLERANCES
from latentry.errors import SpecError
from latentry.pipeline.raw_images import columns_digest, content_digest, metadata_features
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.features import ClassLabel, DictOf, Feature, Schema, Tensor, Text
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.manifests import ImageIndex, ImageNote
from latentry.schemas.project import EncoderSpec, LatentsSpec
from latentry.schemas.release import Fingerprint
from latentry.store.cache import Cache
from latentry.store.layout import Store
from latentry.support.arrow_ops import to_numpy, without
from latentry.support.digests import digest_values, id_hashes
from latentry.support.messages import choices
from latentry.tfrecord.shred import Columns


@dataclass(frozen=True)
class LatentSet:
    store: Store
    name: str
    spec: LatentsSpec
    key: LatentKey
    encoder: EncoderSpec

    @classmethod
    def of(
        cls,
        store: Store,
        name: str,
        spec: LatentsSpec,
        checkpoint: Checkpoint,
        encoder: EncoderSpec,
    ) -> Self:
        """Resolve the set's key, and refuse options that the encoder does not support."""
        backend = backend_for(checkpoint.kind)
        key = LatentKey.of(spec, checkpoint, backend.default_outputs(checkpoint))
        for output in key.output:
            if output not in checkpoint.outputs:
                raise SpecError(
                    f"The encoder {checkpoint.name} has no output {output!r}. "
                    + choices(output, checkpoint.outputs, "outputs")
                )
        if spec.precision not in backend.precisions(checkpoint):
            raise SpecError(
                f"The encoder {checkpoint.name} cannot compute in {spec.precision}, which needs an "
                "hf or mae encoder, or a PyTorch module. Remove precision."
            )
        return cls(store, name, spec, key, encoder)

    @property
    def parts(self) -> Cache:
        """The cache of encoded latents for this key.

        Its folder changes with each retraction, so that retracted rows are never reused.
        """
        retractions = self.store.retractions(self.key.digest)
        return Cache(self.store.cache / "latents" / f"{self.key.digest}-{retractions}", ".tfrecord")

    @property
    def tensors(self) -> dict[str, Tensor]:
        return stored_tensors(self.key)

    @property
    def feature(self) -> Feature:
        tensors = self.tensors
        return DictOf(fields=tensors) if len(tensors) > 1 else tensors[self.key.output[0]]

    @property
    def part_schema(self) -> Schema:
        return Schema(features={"latent": self.feature})

    @property
    def tolerance(self) -> float:
        """The relative error allowed between two encodings of one image."""
        computed = [self.key.checkpoint.outputs[name].dtype for name in self.key.output]
        dtypes = [self.key.precision, self.key.dtype, *computed]
        return self.spec.validation.tolerance or max(TOLERANCES.get(dtype, 0) for dtype in dtypes)

    def load_encoder(self) -> Encoder:
        return load_encoder(self.store, self.key, self.encoder, self.spec.batch_size)

    def cast(self, outputs: Outputs) -> Outputs:
        """Cast outputs to their stored types. Validation reports any overflow, with its id."""
        return cast_outputs(outputs, self.tensors)

    def column(self, outputs: Outputs) -> Any:
        """Return the `latent` column of a batch."""
        return Columns(outputs) if len(outputs) > 1 else outputs[self.key.output[0]]


@dataclass(frozen=True)
class Contents:
    rows: pa.Table  # rows of the image index, in shard order
    columns: dict[str, Feature]  # every column except the id and the latent
    fingerprint: Fingerprint


def plan_contents(
    latents: LatentSet, index: ImageIndex, table: pa.Table, rejected: tuple[ImageNote, ...]
) -> Contents:
    """Order the set's rows, without the rejected images, and compute its fingerprint."""
    rejected_ids = [note.id for note in rejected]
    rows = without(table, "id", rejected_ids)
    splits = to_numpy(pc.index_in(rows["split"], pa.array(list(index.splits))))
    # Sorting by a hash of the id shuffles the classes, in an order that earlier runs cannot affect.
    rows = rows.take(np.lexsort((id_hashes(rows["id"].to_pylist()), splits)))
    labels: dict[str, Feature] = {"label": ClassLabel(names=index.labels)} if index.labels else {}
    by_id = rows.select(["id", "image"]).sort_by("id")
    key, checkpoint = latents.key.digest, latents.key.checkpoint.ref
    axes = latents.key.channel_axes.items()
    content = digest_values(
        key, checkpoint, content_digest(rows), index.labels, rejected_ids, *axes
    )
    fingerprint = Fingerprint(key=key, rows=columns_digest(by_id, "id", "image"), content=content)
    return Contents(rows, {**labels, **metadata_features(table)}, fingerprint)


def record_features(latents: LatentSet, contents: Contents) -> dict[str, Feature]:
    return {"id": Text(), "latent": latents.feature, **contents.columns}
