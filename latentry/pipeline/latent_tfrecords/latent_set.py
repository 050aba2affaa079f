"""What a set will hold, known before any latent is read: its key, schema, rows and fingerprint."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentry.encoders.backends import backend_for
from latentry.encoders.batching import Encoder, Outputs
from latentry.encoders.loading import load_encoder
from latentry.errors import LatentryError, SpecError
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
from latentry.tfrecord.leaves import numpy_dtype
from latentry.tfrecord.shred import Columns
from latentry.tfrecord.values import is_float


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
        key = LatentKey.of(spec, checkpoint, backend.default_outputs or checkpoint.outputs)
        for output in key.output:
            if output not in checkpoint.outputs:
                raise SpecError(
                    f"The encoder {checkpoint.name} has no output {output!r}. "
                    + choices(output, checkpoint.outputs, "outputs")
                )
        if spec.precision not in backend.precisions:
            raise SpecError(
                f"The encoder {checkpoint.name} cannot compute in {spec.precision}: "
                f"{backend.kind} encoders run as they were saved. Remove precision."
            )
        return cls(store, name, spec, key, encoder)

    @property
    def parts(self) -> Cache:
        """A retraction moves the cache, so that the rows behind it are never used again."""
        retractions = self.store.retractions(self.key.digest)
        return Cache(self.store.cache / "latents" / f"{self.key.digest}-{retractions}", ".tfrecord")

    @property
    def tensors(self) -> dict[str, Tensor]:
        """As stored. Integer outputs, such as a VQ-VAE's codes, keep their own type."""
        given = {name: self.key.checkpoint.outputs[name] for name in self.key.output}
        return {
            name: Tensor(dtype=self.key.dtype, shape=tensor.shape)
            if is_float(numpy_dtype(tensor.dtype))
            else tensor
            for name, tensor in given.items()
        }

    @property
    def feature(self) -> Feature:
        tensors = self.tensors
        return DictOf(fields=tensors) if len(tensors) > 1 else tensors[self.key.output[0]]

    @property
    def record_keys(self) -> dict[str, str]:
        """Each output's key in a record."""
        several = len(self.key.output) > 1
        return {name: f"latent/{name}" if several else "latent" for name in self.key.output}

    @property
    def part_schema(self) -> Schema:
        return Schema(features={"latent": self.feature})

    def load_encoder(self) -> Encoder:
        return load_encoder(self.store, self.key, self.encoder, self.spec.batch_size)

    def cast(self, outputs: Outputs) -> Outputs:
        """An overflow gives infinity, for which the validation then names the image."""
        cast = {}
        for name, tensor in self.tensors.items():
            if name not in outputs or outputs[name].shape[1:] != tensor.shape:
                found = {each: array.shape[1:] for each, array in outputs.items()}
                raise LatentryError(
                    f"The encoder gave {found}, but {name} had the shape {tensor.shape} on its "
                    "probe batch. Outputs must have one shape for all images and batch sizes."
                )
            with np.errstate(over="ignore"):
                cast[name] = outputs[name].astype(numpy_dtype(tensor.dtype), copy=False)
        return cast

    def column(self, outputs: Outputs) -> Any:
        """The `latent` column of a batch."""
        return Columns(outputs) if len(outputs) > 1 else outputs[self.key.output[0]]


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
        key=latents.key.digest,
        rows=columns_digest(by_id, "id", "image"),
        content=digest_values(
            latents.key.digest,
            latents.key.checkpoint.ref,
            content_digest(rows),
            index.labels,
            [each.id for each in rejected],
        ),
    )
    return Contents(rows, {**labels, **metadata_features(table)}, fingerprint)


def record_features(latents: LatentSet, contents: Contents) -> dict[str, Feature]:
    return {"id": Text(), "latent": latents.feature, **contents.columns}
